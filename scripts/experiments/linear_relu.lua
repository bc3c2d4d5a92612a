-- y = relu((x W^T + b - 2) * 1.5): level 2, task 9 of KernelBench, at its first size, a middle one
-- and its present one. lf.fuse and the vendor's library meet the kernels in linear_relu/.
--
--   lunafuse linear_relu.lua [all]
--
-- Most of those kernels are very slow at the present size, so only `all` runs them there.
local lf = require "lunafuse"

local FOLDER = arg[0]:gsub("%.lua$", "/")
local C_TYPES = { f32 = "float", f64 = "double" }

---A host may set this global to more candidates, which become the baselines.
---@type { name: string, run: function }[]
local PEERS = rawget(_G, "PEERS") or {}

local function model(x, w, b, options)
  return lf.relu((lf.linear(x, w, b, options) - 2) * 1.5)
end

---With the task's own inputs the answer is nearly always all zeros, which proves nothing. A bias
---near 2 makes about half of the outputs positive.
local function inputs(c)
  local as = { dtype = c.dtype }
  local w = lf.randn({ c.n, c.k }, as) / math.sqrt(c.k)
  return lf.randn({ c.m, c.k }, as), w, lf.randn({ c.n }, as) * 0.1 + 2
end

---@param ... integer[] m, k and n
---@return table[]
local function in_both_dtypes(...)
  local cases = {}
  for _, size in ipairs { ... } do
    for _, dtype in ipairs { "f32", "f64" } do
      cases[#cases + 1] = { m = size[1], k = size[2], n = size[3], dtype = dtype }
    end
  end
  return cases
end

---@param file string in the folder, without its ending
---@param shape_for fun(m: integer, n: integer): LaunchShape
---@param defines table?
---@return function candidate
local function own(file, shape_for, defines)
  local kernels = {}
  return function(x, w, b)
    local m, k, n, dtype = x:size(1), x:size(2), w:size(1), x:dtype()
    local name = ("linear_relu<%s>"):format(C_TYPES[dtype])
    kernels[dtype] = kernels[dtype]
      or lf.kernel { file = FOLDER .. file .. ".cu", name = name, defines = defines }
    local y = lf.empty({ m, n }, { dtype = dtype })
    kernels[dtype](shape_for(m, n), x, w, b, y, m, k, n)
    return y
  end
end

---@param threads integer for each output
---@param most_blocks integer?
local function flat(threads, most_blocks)
  return function(m, n)
    return {
      grid = math.min((m * n * threads + 255) // 256, most_blocks or math.huge),
      block = 256,
    }
  end
end

---@param rows integer
---@param columns integer
local function tiles(rows, columns)
  return function(m, n)
    local grid = { (m + rows - 1) // rows, (n + columns - 1) // columns }
    return { grid = grid, block = { columns, rows } }
  end
end

local function block_of(p)
  return own("tuned_block", tiles(p.ROWS, p.COLUMNS), p)
end

local on_cpu = lf.device() == "cpu"
local SMALL, MIDDLE = { 128, 10, 5 }, { 512, 512, 512 }
local LARGE = on_cpu and { 256, 2048, 2048 } or { 1024, 8192, 8192 }

local best_block = not on_cpu
  and lf.tune {
    name = "linear_relu, block size",
    cases = { in_both_dtypes(MIDDLE)[1] },
    inputs = inputs,
    reference = model,
    params = { ROWS = { 4, 16, 32 }, COLUMNS = { 2, 8, 32 } },
    build = block_of,
  }

local CUBLAS, vendor = { engine = "cublas" }, on_cpu and "BLAS" or "cuBLAS"
local function with_vendor(x, w, b)
  return model(x, w, b, CUBLAS)
end

---@param name string
---@param cases table[]
---@param slow_ones table<string, function>
local function contest(name, cases, slow_ones)
  local candidates = {
    [vendor] = with_vendor,
    [vendor .. " fused"] = lf.fuse(with_vendor),
    ["lf.fuse"] = lf.fuse(model),
    ["tiles, coalesced"] = own("coalesced", tiles(16, 16)),
    ["tiles, double-buffered"] = own("double_buffered", tiles(16, 16)),
  }
  for candidate, f in pairs(slow_ones) do
    candidates[candidate] = f
  end
  local baseline = #PEERS > 0 and {} or { vendor, vendor .. " fused" }
  for i, peer in ipairs(PEERS) do
    candidates[peer.name], baseline[i] = peer.run, peer.name
  end
  lf.experiment {
    name = name,
    cases = cases,
    inputs = inputs,
    reference = model,
    candidates = candidates,
    baseline = baseline,
  }
end

-- The task's own inputs: x in [0, 1), and nn.Linear's initial weights. Writing zeros matches the
-- reference, and is still no pass.
lf.experiment {
  name = "linear_relu, with the task's own inputs",
  cases = { in_both_dtypes(LARGE)[1] },
  inputs = function(c)
    local function initial(shape)
      return (lf.rand(shape) * 2 - 1) / math.sqrt(c.k)
    end
    return lf.rand { c.m, c.k }, initial { c.n, c.k }, initial { c.n }
  end,
  reference = model,
  candidates = { ["lf.fuse"] = lf.fuse(model), ["writes zeros"] = own("zeros", flat(1)) },
  expect = { ["lf.fuse"] = "inconclusive", ["writes zeros"] = "inconclusive" },
}

local slow_ones = {
  ["thread an output"] = own("naive", flat(1)),
  ["unrolled loop"] = own("unrolled", flat(1)),
  ["grid-stride loop"] = own("grid_stride", flat(1, 1024)),
  ["tiles, published"] = own("tiled", tiles(16, 16)),
  ["warp reduction"] = own("warp_reduction", flat(32)),
  ["branch-free epilogue"] = own("branch_free", flat(1)),
  ["tuned block size"] = block_of(best_block or { ROWS = 16, COLUMNS = 16 }),
}
contest("linear_relu", in_both_dtypes(SMALL, MIDDLE), slow_ones)
contest("linear_relu, large", in_both_dtypes(LARGE), arg[1] == "all" and slow_ones or {})
