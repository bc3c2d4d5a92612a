-- Enough of the library's API, in plain Lua and f64, to run the random programs in its place.
-- Broadcasting and promotion follow PyTorch.
local cell = require "random_programs.cell"
local Tensor = require "random_programs.views"

local KEEP = { keepdim = true }
local ORDER = { bool = 1, u8 = 2, i32 = 3, i64 = 4, f16 = 5, bf16 = 5, f32 = 6, f64 = 7 }

local function promoted(a, b)
  if a and b and a ~= b and ORDER[a] == ORDER[b] then return "f32" end
  return (not b or a and ORDER[a] > ORDER[b]) and a or b
end

local function category(dtype) return cell.is_float(dtype) and 2 or dtype == "bool" and 0 or 1 end

-- Tensors outrank 0-d tensors, and those numbers, unless the latter are of a higher category.
local function common_dtype(operands)
  local by_rank, result = {}, nil
  for _, operand in ipairs(operands) do
    local rank = operand.is_number and 3 or #operand.shape == 0 and 2 or 1
    by_rank[rank] = promoted(by_rank[rank], operand.dtype)
  end
  for rank = 1, 3 do
    local dtype = by_rank[rank]
    if dtype and (not result or category(dtype) > category(result)) then result = dtype end
  end
  return result
end

local function common_shape(operands)
  local rank, shape = 0, {}
  for _, operand in ipairs(operands) do rank = math.max(rank, #operand.shape) end
  for d = 1, rank do
    shape[d] = 1
    for _, operand in ipairs(operands) do
      local size = operand.shape[d - rank + #operand.shape] or 1
      cell.require(size == 1 or shape[d] == 1 or size == shape[d])
      if size ~= 1 then shape[d] = size end
    end
  end
  return shape
end

local function as_tensor(operand)
  if type(operand) ~= "number" then return operand end
  local dtype = math.type(operand) == "integer" and "i64" or "f32"
  local t = Tensor.build(dtype, {}, function() return { value = operand, radius = 0 } end)
  t.is_number = true
  return t
end

-- Traits: `float` turns integers into f32, `approximate` is never exact, `jumps` needs exact
-- inputs, `test` gives bool, `any_dtype` also takes bool, and `selects` starts with a condition.
local function elementwise(f, traits)
  return function(...)
    local operands = { ... }
    for i, operand in ipairs(operands) do operands[i] = as_tensor(operand) end
    local dtype = common_dtype { table.unpack(operands, traits.selects and 2 or 1) }
    if traits.float and not cell.is_float(dtype) then dtype = "f32" end
    cell.require(dtype ~= "bool" or traits.any_dtype)
    local result, cells = traits.test and "bool" or dtype, {}
    return Tensor.build(result, common_shape(operands), function(index)
      for i, operand in ipairs(operands) do
        cells[i] = cell.promote(operand:at(index), dtype)
        cell.require(cells[i].radius == 0 or not traits.jumps)
      end
      local value, radius = cell.apply(f, table.unpack(cells))
      return cell.new(result, value, radius, traits.approximate)
    end)
  end
end

local PLAIN, SMOOTH, JUMPS = {}, { float = true, approximate = true }, { jumps = true }
local ANY, TEST = { any_dtype = true }, { any_dtype = true, jumps = true, test = true }

local function divisor(value)
  cell.require(math.abs(value) > 1e-3)
  return value
end

local function sigmoid(a) return 1 / (1 + math.exp(-a)) end

for name, definition in pairs {
  __add = { function(a, b) return a + b end, PLAIN },
  __sub = { function(a, b) return a - b end, PLAIN },
  __mul = { function(a, b) return a * b end, PLAIN },
  __div = { function(a, b) return a / divisor(b) end, { float = true } },
  __idiv = { function(a, b) return a // divisor(b) end, JUMPS },
  __mod = { function(a, b) return a % divisor(b) end, JUMPS },
  __unm = { function(a) return -a end, PLAIN },
  __band = { function(a, b) return a & b end, ANY },
  __bor = { function(a, b) return a | b end, ANY },
  abs = { math.abs, PLAIN },
  relu = { function(a) return math.max(a, 0) end, PLAIN },
  floor = { math.floor, JUMPS },
  minimum = { function(a, b) return math.min(a, b) end, ANY },
  maximum = { function(a, b) return math.max(a, b) end, ANY },
  where = { function(a, b, c) return a ~= 0 and b or c end, { any_dtype = true, selects = true } },
  eq = { function(a, b) return a == b and 1 or 0 end, TEST },
  lt = { function(a, b) return a < b and 1 or 0 end, TEST },
  ge = { function(a, b) return a >= b and 1 or 0 end, TEST },
  exp = { math.exp, SMOOTH },
  log = { function(a) return math.log(a) end, SMOOTH },
  sqrt = { math.sqrt, SMOOTH },
  sin = { math.sin, SMOOTH },
  sigmoid = { sigmoid, SMOOTH },
  tanh = { function(a) return 2 * sigmoid(2 * a) - 1 end, SMOOTH },
} do
  Tensor[name] = elementwise(table.unpack(definition))
end

-- `combine` turns a row's cells into one; `dtype_of` gives its type from the input's.
local function reduction(combine, dtype_of)
  return function(t, d, options)
    if not d then return reduction(combine, dtype_of)(t:reshape { #t.cells }, 1) end
    d = t:resolve(d)
    local dtype = dtype_of and dtype_of(t.dtype) or t.dtype
    local result = Tensor.build(dtype, t:shape_with(d, 1), function(index)
      local row = {}
      for i = 1, t.shape[d] do row[i] = t:at(index, d, i) end
      return combine(row, dtype)
    end)
    cell.require(t.shape[d] > 0 or #result.cells > 0)
    return options and options.keepdim and result or result:squeeze(d)
  end
end

-- The first of the greatest cells, or with a sign of -1 the least, and the row's widest radius.
local function extreme(row, sign)
  cell.require(#row > 0)
  local best, radius = 1, 0
  for i, each in ipairs(row) do
    if sign * each.value > sign * row[best].value then best = i end
    radius = math.max(radius, each.radius)
  end
  return best, radius
end

for name, sign in pairs { max = 1, min = -1 } do
  Tensor[name] = reduction(function(row)
    local best, radius = extreme(row, sign)
    return { value = row[best].value, radius = radius }
  end)
  Tensor["arg" .. name] = reduction(function(row)
    local best, radius = extreme(row, sign)
    cell.require(radius == 0)
    return { value = best, radius = 0 }
  end, function() return "i64" end)
end

Tensor.sum = reduction(function(row, dtype) return cell.sum(dtype, row) end,
  function(dtype) return cell.is_float(dtype) and dtype or "i64" end)

function Tensor:any(d, options) return self:to "bool":max(d, options) end

function Tensor:all(d, options) return self:to "bool":min(d, options) end

-- The rest is for floats only, and is never exact: there are several honest ways to compute each.
local inexact = elementwise(function(a) return a end, SMOOTH)

local function row_length(t, d)
  cell.require(cell.is_float(t.dtype))
  return d and t.shape[t:resolve(d)] or #t.cells
end

function Tensor:mean(d, options) return inexact(self:sum(d, options) / row_length(self, d)) end

function Tensor:var(d, options)
  local deviation = self - self:mean(d, KEEP)
  return (deviation * deviation):sum(d, options) / (row_length(self, d) - 1)
end

function Tensor:logsumexp(d, options)
  cell.require(row_length(self, d) > 0)
  return (self - self:max(d, KEEP)):exp():sum(d, options):log() + self:max(d, options)
end

function Tensor:log_softmax(d) return self - self:logsumexp(d, KEEP) end

function Tensor:softmax(d) return self:log_softmax(d):exp() end

function Tensor:rms_norm(_, options)
  return self / ((self * self):mean(-1, KEEP) + options.eps):sqrt()
end

function Tensor:layer_norm(_, _, options)
  return (self - self:mean(-1, KEEP)):rms_norm(nil, options)
end

local function multiply(a, b) return a * b end

function Tensor.matmul(a, b)
  cell.require(a.dtype == b.dtype and cell.is_float(a.dtype) and #a.shape > 0 and #b.shape > 0)
  if #a.shape == 1 then return a:unsqueeze(1):matmul(b):squeeze(#b.shape == 1 and 1 or -2) end
  if #b.shape == 1 then return a:matmul(b:unsqueeze(2)):squeeze(-1) end
  local a_inner, b_inner = a:resolve(-1), b:resolve(-2)
  cell.require(a.shape[a_inner] == b.shape[b_inner])
  local shape = common_shape {
    { shape = a:shape_with(a_inner, 1) },
    { shape = b:shape_with(b_inner, 1) },
  }
  return Tensor.build(a.dtype, shape, function(index)
    local terms = {}
    for k = 1, a.shape[a_inner] do
      local value, radius = cell.apply(multiply, a:at(index, a_inner, k), b:at(index, b_inner, k))
      terms[k] = { value = value, radius = radius }
    end
    return cell.sum(a.dtype, terms)
  end)
end

function Tensor:linear(weight, bias) return self:matmul(weight:t()) + bias end

function Tensor.sync() end

require "random_programs.rows"

return Tensor
