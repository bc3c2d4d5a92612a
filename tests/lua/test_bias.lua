-- Seeded families of 16-bit implementations: the honest ones all pass, and the broken ones, whose
-- errors are small but have a direction, all fail. BIAS_SEEDS=N tries N seeds.
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local SEEDS, KEEP, WIDTH = tonumber(os.getenv "BIAS_SEEDS") or 1, { keepdim = true }, 4096

---A style is how an implementation sums along rows, and what it does to an intermediate value.
local function honest_styles(dtype)
  local function exact(t)
    return t
  end
  local function rounded(t)
    return t:to(dtype):to "f32"
  end
  local function plain_sum(t)
    return t:sum(2, KEEP)
  end
  return {
    f32 = { sum = plain_sum, round = exact },
    rounded = { sum = plain_sum, round = rounded },
    ["strided, with rounded partial sums"] = {
      sum = function(t)
        return plain_sum(rounded(t:reshape({ #t, -1, 256 }):sum(2)))
      end,
      round = rounded,
    },
    ["a tree of rounded sums"] = {
      sum = function(t)
        t = t:reshape({ #t, 32, -1 }):sum(3)
        for _, half in ipairs { 16, 8, 4, 2, 1 } do
          t = rounded(t:narrow(2, 1, half) + t:narrow(2, half + 1, half))
        end
        return t
      end,
      round = exact,
    },
  }
end

local function missing(count)
  return {
    sum = function(t)
      return t:narrow(2, 1, WIDTH - count):sum(2, KEEP)
    end,
    round = lf.clone,
  }
end

local WHOLE = missing(0)

---Each has the fewest elements whose loss from a sum must show, in bf16 and in f16.
local TASKS = {
  rms_norm = {
    missed = { bf16 = 128, f16 = 32 },
    f = function(s, x, w)
      local scale = s.round((s.round(s.sum(s.round(x * x))) / WIDTH + 1e-6):rsqrt())
      return s.round(x * scale) * w
    end,
  },
  layer_norm = {
    missed = { bf16 = 128, f16 = 32 },
    f = function(s, x, w)
      local centred = s.round(x - s.round(s.sum(x) / WIDTH))
      return s.round(centred * s.round((s.sum(centred * centred) / WIDTH + 1e-5):rsqrt())) * w
    end,
  },
  softmax = {
    missed = { bf16 = 32, f16 = 32 },
    f = function(s, x)
      local weights = s.round((x - x:max(2, KEEP)):exp())
      return weights * s.round(1 / s.round(s.sum(weights)))
    end,
  },
  gated_silu = {
    f = function(s, x, w)
      return s.round(x * s.round(x:sigmoid())) * w
    end,
  },
  quick_gelu = {
    f = function(s, x)
      return x * s.round(s.round(x * s.round(lf.tensor({ 1.702 }):to(x:dtype()))):sigmoid())
    end,
  },
  product = {
    f = function(s, x, w)
      local columns = w:reshape({ 32, 1, -1 }):expand({ 32, 32, 128 }):reshape { 32, -1 }
      local terms = x:unsqueeze(2) * columns
      return s.sum(s.round(terms):reshape { -1, WIDTH }):reshape { #x, 32 } / 64
    end,
    rows = 16,
  },
}

local function check_family(task, dtype, rows)
  local function candidate(style, change)
    return function(x, w)
      local y = task.f(style, x:to "f32", w:to "f32")
      return (change and change(y) or y):to(dtype)
    end
  end
  local entries = {}
  for name, style in pairs(honest_styles(dtype)) do
    entries[name] = { candidate(style), "pass" }
  end
  for _, factor in ipairs { 0.99, 1.01, 1.025 } do
    entries["scaled by " .. factor] = {
      candidate(WHOLE, function(y)
        return y * factor
      end),
      "fail",
    }
  end
  entries.shifted = {
    candidate(WHOLE, function(y)
      return y + (y * y):mean():sqrt() * 0.025
    end),
    "fail",
  }
  entries["a dropped warp"] = task.missed and { candidate(missing(task.missed[dtype])), "fail" }
  experiments.expect_verdicts(entries, {
    inputs = function()
      return lf.randn({ rows, WIDTH }, { dtype = dtype }), lf.randn({ WIDTH }, { dtype = dtype })
    end,
    reference = function(x, w)
      return task.f(WHOLE, x, w)
    end,
  })
end

local tests = {}

for name, task in pairs(TASKS) do
  for _, dtype in ipairs { "bf16", "f16" } do
    tests[("test_%s_in_%s"):format(name, dtype)] = function()
      for seed = 1, SEEDS do
        lf.seed(seed)
        check_family(task, dtype, task.rows or 8)
      end
    end
  end
end

function tests.test_the_bias_that_the_reference_itself_has_in_16_bits_is_allowed()
  local function stepwise(x) -- each of these constants rounds down by a third of a percent
    for _ = 1, 3 do
      x = x * lf.tensor({ 1.0035 }, { dtype = x:dtype() })
    end
    return x * 2
  end
  experiments.expect_verdicts({ stepwise = { stepwise, "pass" } }, {
    inputs = function()
      return lf.randn({ WIDTH }, { dtype = "bf16" })
    end,
    reference = stepwise,
  })
end

function tests.test_compare_sees_a_bias_unless_a_tolerance_is_given()
  local expected = lf.randn({ WIDTH }, { dtype = "f64" })
  local ok, stats = lf.compare((expected * 0.99):to "bf16", expected)
  lu.assertFalse(ok)
  lu.assertStrContains(stats.reason, "too small on average")
  lu.assertTrue((lf.compare(expected:to "bf16", expected)))
  lu.assertTrue((lf.compare((expected * 0.99):to "bf16", expected, { rtol = 3e-2 })))
end

return tests
