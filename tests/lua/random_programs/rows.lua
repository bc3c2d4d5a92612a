-- Gives the reference's tensors the methods that work along one dimension.
local cell = require "random_programs.cell"
local Tensor = require "random_programs.views"

-- The first `count` cells of the row along d that passes through `index`.
local function row_of(t, index, d, count)
  local row = {}
  for i = 1, count do row[i] = t:at(index, d, i) end
  return row
end

local function multiply(a, b) return a * b end

local function product(dtype, factors)
  local total = { value = 1, radius = 0 }
  for _, factor in ipairs(factors) do
    total = cell.new(dtype, cell.apply(multiply, total, factor))
  end
  return total
end

local function total_dtype(t) return cell.is_float(t.dtype) and t.dtype or "i64" end

for name, combine in pairs { cumsum = cell.sum, cumprod = product } do
  Tensor[name] = function(t, d)
    d = t:resolve(d)
    cell.require(#t.cells * t.shape[d] < 100000)
    return Tensor.build(total_dtype(t), t.shape, function(index)
      return combine(total_dtype(t), row_of(t, index, d, index[d]))
    end)
  end
end

function Tensor:prod(d)
  d = self:resolve(d)
  return Tensor.build(total_dtype(self), self:shape_with(d, 1), function(index)
    return product(total_dtype(self), row_of(self, index, d, self.shape[d]))
  end):squeeze(d)
end

function Tensor:topk(k, d, options)
  d = self:resolve(d)
  local orders = {} -- of each row
  local indices = Tensor.build("i64", self:shape_with(d, k), function(index)
    local key = table.concat(index, " ", 1, d - 1) .. "|" .. table.concat(index, " ", d + 1)
    if not orders[key] then
      local row, order = row_of(self, index, d, self.shape[d]), {}
      for i, each in ipairs(row) do
        cell.require(each.radius == 0)
        order[i] = i
      end
      table.sort(order, function(i, j)
        if row[i].value == row[j].value then return i < j end
        return (row[i].value > row[j].value) == options.largest
      end)
      orders[key] = order
    end
    return { value = orders[key][index[d]], radius = 0 }
  end)
  return self:gather(d, indices), indices
end

function Tensor:sort(d, options)
  local largest = options ~= nil and options.descending
  return self:topk(self.shape[self:resolve(d)], d, { largest = largest })
end

local function as_dtype(source, dtype)
  if type(source) ~= "number" then return source:to(dtype) end
  return Tensor.tensor({ source }, { dtype = dtype }):reshape {}
end

-- Updates `target`. `ids` and `source` have one shape, and are read first.
local function scatter(target, d, ids, source, adds)
  local terms = {} -- for each cell of the target
  Tensor.build("i64", ids.shape, function(index, i)
    local size, id = target.shape[d], ids.cells[i].value
    cell.require(id ~= 0 and math.abs(id) <= size)
    local to, from = target:at(index, d, id % (size + 1)), source:at(index)
    terms[to] = adds and (terms[to] or { to }) or {}
    table.insert(terms[to], { value = from.value, radius = from.radius })
    return from
  end)
  for to, list in pairs(terms) do
    local total = adds and cell.sum(target.dtype, list) or list[1]
    to.value, to.radius = total.value, total.radius
  end
  return target
end

local function scatter_slices(target, d, ids, source, adds)
  local shape = target:shape_with(d, #ids.cells)
  local spread = Tensor.build("i64", shape, function(index) return ids.cells[index[d]] end)
  return scatter(target, d, spread, as_dtype(source, target.dtype):expand(shape), adds)
end

function Tensor:index_add(d, ids, source)
  return scatter_slices(self:clone(), self:resolve(d), ids, source, true)
end

for name, adds in pairs { scatter = false, scatter_add = true } do
  Tensor[name] = function(t, d, ids, source)
    source = as_dtype(source, t.dtype)
    local is_alike = table.concat(source.shape, " ") == table.concat(ids.shape, " ")
    cell.require(#source.shape == 0 or is_alike)
    return scatter(t:clone(), t:resolve(d), ids, source:expand(ids.shape), adds)
  end
end

function Tensor:bincount(n)
  for _, id in ipairs(self.cells) do cell.require(id.value > 0) end
  local zeros = Tensor.build("i64", { n }, function() return { value = 0, radius = 0 } end)
  return scatter_slices(zeros, 1, self, 1, true)
end

function Tensor:__newindex(key, source)
  if type(key) ~= "table" then return rawset(self, key, source) end
  cell.require(self:is_writable())
  if key.dtype ~= "bool" then return scatter_slices(self, 1, key, source, false) end
  while #key.shape < #self.shape do key = key:unsqueeze(#key.shape + 1) end
  self:copy(key:where(as_dtype(source, self.dtype), self))
end
