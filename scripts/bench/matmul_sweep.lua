-- Draws shapes and layouts from a seed, checks each product, times it beside cuBLAS with the L2
-- cache flushed, and lists the worst first.
--
--   lunafuse scripts/bench/matmul_sweep.lua SEED [DTYPE [KIND [COUNT]]]
--
-- KIND is one of
--   large     sizes from 700 to 9500, with a fifth of the shapes having at most 64 rows (default)
--   small     sizes from 1 to 700
--   batched   100 to 5000 matrices with sizes up to 128
--   gelu      aligned sizes from 4096 to 9500, with a bias and GELU in our time but not in cuBLAS's
-- Sizes are log-uniform. Half of the shapes of the first three kinds are rounded to be aligned.
local lf = require "lunafuse"

---@class Shape
---@field batches integer
---@field m integer
---@field k integer
---@field n integer

---@param low integer
---@param high integer
---@return integer
local function log_uniform(low, high)
  return math.floor(low * ((high + 1) / low) ^ math.random())
end

---@param low integer
---@param high integer
---@param unit integer what the sizes are multiples of
---@return Shape
local function draw_shape(low, high, unit)
  local function size()
    return math.max(log_uniform(low, high) // unit, 1) * unit
  end
  return { batches = 1, m = size(), k = size(), n = size() }
end

---@type table<string, fun(number: integer, unit: integer): Shape>
local KINDS = {
  large = function(number, unit)
    local shape = draw_shape(700, 9500, unit)
    if number % 5 == 0 then
      shape.m = log_uniform(1, 64)
    end
    return shape
  end,
  small = function(_, unit)
    return draw_shape(1, 700, unit)
  end,
  batched = function(_, unit)
    local shape = draw_shape(1, 128, unit)
    shape.batches = log_uniform(100, 5000)
    return shape
  end,
  gelu = function()
    return draw_shape(4096, 9500, 128)
  end,
}

local seed, dtype, kind = math.tointeger(tonumber(arg[1])), arg[2] or "f32", arg[3] or "large"
local count = math.tointeger(tonumber(arg[4] or 50))
if not (seed and KINDS[kind] and count and count > 0) then
  io.stderr:write("usage: matmul_sweep.lua SEED [DTYPE [large|small|batched|gelu [COUNT]]]\n")
  os.exit(2)
end

---@param batches integer
---@param rows integer
---@param columns integer
---@return Tensor matrices, string layout
local function draw_matrices(batches, rows, columns)
  if math.random() < 0.5 then
    return lf.randn({ batches, rows, columns }, { dtype = dtype }), "N"
  end
  return lf.randn({ batches, columns, rows }, { dtype = dtype }):transpose(), "T"
end

---@param a Tensor
---@param b Tensor
---@return Tensor
local function by_cublas(a, b)
  return lf.matmul(a, b, { engine = "cublas" })
end

---@param product Tensor
---@param bias Tensor
---@return Tensor
local function finish(product, bias)
  return kind == "gelu" and lf.gelu(product + bias) or product
end

local ours = lf.fuse(function(a, b, bias)
  return finish(lf.matmul(a, b), bias)
end)

-- The two take turns, so that neither always runs on the warmer GPU.
---@param inputs Tensor[]
---@return number ours, number cublas
local function time_both(inputs)
  local options, seconds = { args = inputs, cold = true, budget = 0 }, { 0, 0 }
  for _, turn in ipairs { 1, 2, 2, 1 } do
    seconds[turn] = seconds[turn] + lf.bench(turn == 1 and ours or by_cublas, options).seconds / 2
  end
  return seconds[1], seconds[2]
end

---@param shape Shape
---@return { ratio: number, right: boolean, line: string }
local function measure(shape)
  local a, a_layout = draw_matrices(shape.batches, shape.m, shape.k)
  local b, b_layout = draw_matrices(shape.batches, shape.k, shape.n)
  local bias = lf.randn({ shape.n }, { dtype = dtype })
  local seconds, cublas_seconds = time_both { a, b, bias }
  local exact = finish(by_cublas(a:to("f64"), b:to("f64")), bias:to("f64"))
  local right = lf.compare(ours(a, b, bias), exact)
  local ratio = cublas_seconds / seconds
  local name = ("%d x %d x %d %s%s"):format(shape.m, shape.k, shape.n, a_layout, b_layout)
  local line = ("%5.2f  %-5s  %-28s %9.1f %9.1f  %s"):format(
    ratio,
    right and "right" or "WRONG",
    shape.batches > 1 and shape.batches .. " of " .. name or name,
    seconds * 1e6,
    cublas_seconds * 1e6,
    lf.explain(ours, a, b, bias)[1].kernel
  )
  return { ratio = ratio, right = right, line = line }
end

math.randomseed(seed)
lf.seed(seed)
local rows, log_sum, all_right = {}, 0, true
for i = 1, count do
  rows[i] = measure(KINDS[kind](i, i % 2 == 0 and 8 or 1))
  log_sum, all_right = log_sum + math.log(rows[i].ratio), all_right and rows[i].right
end
table.sort(rows, function(x, y)
  return (x.right and x.ratio or 0) < (y.right and y.ratio or 0)
end)

print(("%5s  %-5s  %-28s %9s %9s  kernel"):format("ratio", "", "m x k x n", "ours, us", "cuBLAS"))
for _, row in ipairs(rows) do
  print(row.line)
end
local summary = "%s, %s, seed %d: geometric mean %.2f, worst %.2f, of %d shapes"
print(summary:format(dtype, kind, seed, math.exp(log_sum / count), rows[1].ratio, count))
if not all_right then
  error("some products are wrong")
end
