-- Random small shapes, strides and alignments, which on a GPU share the dynamic kernels.
local lf = require "lunafuse"
local lu = require "luaunit"
local reference = require "matmul_reference"

local function size_up_to(most)
  local size = math.floor((most + 1) ^ math.random())
  return math.random(2) == 1 and size or (size + 7) // 8 * 8
end

-- Whole numbers from -4 to 4, in a random layout. The memory around them holds NaN.
local function scattered(shape, dtype)
  local order, stored = {}, {}
  for d = 1, #shape do
    table.insert(order, math.random(3) == 1 and math.random(d) or d, d)
  end
  local margin, gap = ({ 0, 0, 8, 3 })[math.random(4)], math.random(8) == 1 and 2 or 1
  local back = {}
  for place, d in ipairs(order) do
    stored[place], back[d] = shape[d], place
  end
  local length = stored[#shape]
  stored[#shape], stored[#shape + 1] = length + 2 * margin, gap
  local t = lf.full(stored, 0 / 0, { dtype = dtype }):select(-1, 1)
  t = t:narrow(-1, margin + 1, length):permute(back)
  return t:copy(lf.randint(shape, -4, 4))
end

local tests = {}

for _, dtype in ipairs { "f32", "f64", "bf16", "f16" } do
  tests["test_products_" .. dtype] = function()
    math.randomseed(1)
    local biased = lf.fuse(function(a, b, bias)
      return a:matmul(b) + bias
    end)
    for _ = 1, 150 do
      local m, k, n = size_up_to(150), size_up_to(1500), size_up_to(300)
      local batches = math.random(3) == 1 and { size_up_to(3), size_up_to(3) } or { 1, 1 }
      local a = scattered({ batches[1], batches[2], m, k }, dtype)
      local b, bias = scattered({ batches[2], k, n }, dtype), scattered({ m, n }, dtype)
      local exact, sizes = reference.product(a, b)
      local label = ("%d x %d x %d: %s"):format(m, k, n, reference.kernel_of(biased, a, b, bias))
      reference.assert_close(biased(a, b, bias), exact + reference.widen(bias), sizes + 4, label)
    end
  end
end

local function random_shape()
  local shape = {}
  for d = 1, math.random(7) == 1 and 7 or math.random(3) do
    shape[d] = d == 1 and size_up_to(2000) or math.random(d == 2 and 12 or 3)
  end
  table.insert(shape, math.random(#shape), table.remove(shape, 1))
  return shape
end

-- In row-major order.
local function elements(t)
  return t:reshape({ -1 }):totable()
end

local mixed = lf.fuse(function(x, y, z)
  return x * y + z
end)
local summarized = lf.fuse(function(x, d)
  local largest = x:max(d, { keepdim = true })
  return (x - largest):sum(d), x:argmin(d), x - largest
end)

for _, dtype in ipairs { "f32", "f64", "bf16" } do
  tests["test_maps_" .. dtype] = function()
    math.randomseed(2)
    for _ = 1, 60 do
      local shape = random_shape()
      local narrower = { table.unpack(shape) }
      narrower[math.random(#shape)] = 1
      local x, y, z = scattered(shape, dtype), scattered(narrower, dtype), scattered(shape, "f32")
      local xs, ys, expected = elements(x), elements(y:expand(shape)), elements(z)
      for i = 1, #xs do
        expected[i] = xs[i] * ys[i] + expected[i]
      end
      lu.assertEquals(elements(mixed(x, y, z)), expected, table.concat(shape, " x "))
      lu.assertEquals(elements(x:copy(mixed(x, y, z))), expected, table.concat(shape, " x "))
    end
  end

  tests["test_reductions_" .. dtype] = function()
    math.randomseed(3)
    for _ = 1, 60 do
      local shape = random_shape()
      local x, d = scattered(shape, dtype), math.random(#shape)
      local sums, places, shifted = {}, {}, {}
      local function rows_of(t)
        return t:unsqueeze(-1):transpose(d, -1):reshape({ -1, shape[d] }):totable()
      end
      for r, row in ipairs(rows_of(x)) do
        local largest = math.max(table.unpack(row))
        sums[r], places[r], shifted[r] = 0, 1, {}
        for i, value in ipairs(row) do
          shifted[r][i], sums[r] = value - largest, sums[r] + value - largest
          places[r] = value < row[places[r]] and i or places[r]
        end
      end
      local label = ("%s along %d"):format(table.concat(shape, " x "), d)
      local actual = { summarized(x, d) }
      lu.assertEquals(elements(actual[1]), elements(lf.tensor(sums):to(dtype)), label)
      lu.assertEquals(elements(actual[2]), places, label)
      lu.assertEquals(rows_of(actual[3]), shifted, label)
    end
  end
end

return tests
