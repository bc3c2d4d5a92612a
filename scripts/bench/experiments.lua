-- Measures the experiment machinery itself, on a GPU. docs/experiments.md has the figures.
--
--   time lunafuse experiments.lua twenty   compiles, checks and ranks twenty small kernels
--   lunafuse experiments.lua resolution    times kernels that spin for known times
--   lunafuse experiments.lua check         times a check of a large output
--   lunafuse experiments.lua writes        times in-place candidates in an experiment and bare
--   lunafuse experiments.lua memory        gives the peak memory of an experiment on a map
local lf = require "lunafuse"

local parts = {}

function parts.twenty()
  local builds = {}
  for _, p in ipairs(lf.grid { BLOCK = { 32, 64, 128, 256, 512 }, EACH = { 1, 2, 4, 8 } }) do
    builds[("%d threads, %d each"):format(p.BLOCK, p.EACH)] = function()
      local kernel = lf.kernel {
        name = "leaky",
        defines = p,
        source = [[
        __global__ void leaky(const float *x, float *y, int n) {
          for (int j = 0, i = blockIdx.x * BLOCK * EACH + threadIdx.x; j < EACH; j++, i += BLOCK)
            if (i < n) y[i] = x[i] > 0 ? x[i] : 0.25f * x[i];
        }]],
      }
      return function(x)
        local y, span = lf.empty { #x }, p.BLOCK * p.EACH
        kernel({ grid = (#x + span - 1) // span, block = p.BLOCK }, x, y, #x)
        return y
      end
    end
  end
  lf.experiment {
    name = "twenty variants",
    inputs = function()
      return lf.randn { 100000 }
    end,
    reference = function(x)
      return lf.leaky_relu(x, 0.25)
    end,
    builds = builds,
  }
end

function parts.resolution()
  local spin = lf.kernel {
    name = "spin",
    source = [[
    __global__ void spin(long long cycles) {
      for (long long start = clock64(); clock64() - start < cycles;) {}
    }]],
  }
  local function time(cycles, cold)
    return lf.bench(spin, { args = { { grid = 1, block = 1 }, cycles }, cold = cold })
  end
  local per_microsecond = 1e7 / time(10000000, false).seconds / 1e6
  for _, microseconds in ipairs { 0, 0.25, 0.5, 0.75, 1, 1.5, 10, 100 } do
    local cycles = math.floor(microseconds * per_microsecond)
    local hot, cold = time(cycles, false), time(cycles, true)
    print(
      ("spinning %6.2f us: hot %7.3f us (%.3f to %.3f), cold %7.3f us"):format(
        microseconds,
        1e6 * hot.seconds,
        1e6 * hot.low,
        1e6 * hot.high,
        1e6 * cold.seconds
      )
    )
  end
end

function parts.check()
  local actual = lf.randn { 1024, 8192 }
  local timing = lf.bench(lf.check, { args = { actual, actual:to "f64" }, host = true })
  print(("a check of 1024 x 8192 takes %.3f ms"):format(1e3 * timing.seconds))
end

---Prints a candidate's ranked time beside that of the same calls with nothing restored.
---@param name string
---@param reference function
---@param f function
---@param inputs function
local function beside_bare(name, reference, f, inputs)
  local loud = print
  rawset(_G, "print", function() end)
  local result =
    lf.experiment { name = name, inputs = inputs, reference = reference, candidates = { f = f } }
  rawset(_G, "print", loud)
  local row = result.rows[1]
  assert(row.verdict == "pass", row.reason)
  local bare = lf.bench(f, { args = { inputs() }, cold = row.timing == "cold" }).seconds
  local line = "%-24s %-4s ranked %9.2f us, bare %9.2f us: %+.1f%%"
  local excess = 100 * (row.seconds / bare - 1)
  print(line:format(name, row.timing, 1e6 * row.seconds, 1e6 * bare, excess))
end

local function adamw(p, gradient, m, v)
  m:copy(m * 0.9 + gradient * 0.1)
  v:copy(v * 0.999 + gradient * gradient * 0.001)
  p:copy(p * (1 - 1e-4) - m / (v:sqrt() + 1e-8) * 1e-2)
end

local function gemm(a, b, c)
  c:copy(a:matmul(b) * 1.5 + c * 0.5)
end

function parts.writes()
  local kernel = lf.kernel {
    name = "adamw",
    source = [[
    __global__ void adamw(float *p, const float *gradient, float *m, float *v) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      float g = gradient[i], mean = m[i] * 0.9f + g * 0.1f, square = v[i] * 0.999f + g * g * 0.001f;
      p[i] = p[i] * (1 - 1e-4f) - mean / (sqrtf(square) + 1e-8f) * 1e-2f;
      m[i] = mean, v[i] = square;
    }]],
  }
  local function by_kernel(p, ...)
    kernel({ grid = #p // 256, block = 256 }, p, ...)
  end
  for _, n in ipairs { 1 << 14, 1 << 18, 1 << 20, 1 << 24 } do
    local function inputs()
      return lf.randn { n }, lf.randn { n }, lf.randn { n }, lf.rand { n }
    end
    beside_bare("AdamW kernel " .. n, adamw, by_kernel, inputs)
    beside_bare("AdamW lf.fuse " .. n, adamw, lf.fuse(adamw), inputs)
  end
  for _, n in ipairs { 128, 512, 1024, 4096 } do
    beside_bare("C = aAB + bC " .. n, gemm, lf.fuse(gemm), function()
      return lf.randn { n, n }, lf.randn { n, n }, lf.randn { n, n }
    end)
  end
end

function parts.memory()
  local n = 1 << 24
  lf.experiment {
    name = "a map",
    inputs = function()
      return lf.randn { n }
    end,
    reference = lf.silu,
    candidates = { a = lf.silu, b = lf.silu },
  }
  print(("the peak is %.2f times the input"):format(lf.memory().peak / (4 * n)))
end

for _, name in ipairs(arg) do
  assert(parts[name], "the parts are twenty, resolution, check, writes and memory")()
end
