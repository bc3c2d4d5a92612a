-- The reference's tensors, with their views, copies and writes. There are no strides: a tensor
-- lists its cells in row-major order, and a view lists some of the same cells again.
local cell = require "random_programs.cell"

local Tensor = {}
Tensor.__index = Tensor

local MAX_RANK, MAX_COUNT = 8, 5000

local function copied(list) return table.move(list, 1, #list, 1, {}) end

local function count_of(shape)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return count
end

function Tensor.require_small(shape)
  cell.require(#shape <= MAX_RANK and count_of(shape) <= MAX_COUNT)
end

-- Lists `element(index)` for each index of the shape, in row-major order.
local function tabulate(shape, element)
  Tensor.require_small(shape)
  local list, index = {}, {}
  for d = 1, #shape do index[d] = 1 end
  for i = 1, count_of(shape) do
    list[i] = element(index, i)
    local d = #shape
    while d > 0 and index[d] == shape[d] do index[d], d = 1, d - 1 end
    if d > 0 then index[d] = index[d] + 1 end
  end
  return list
end

local function view(dtype, shape, element)
  return setmetatable({ dtype = dtype, shape = shape, cells = tabulate(shape, element) }, Tensor)
end

-- A tensor with cells of its own.
function Tensor.build(dtype, shape, element)
  return view(dtype, shape, function(index, address)
    local from = element(index, address)
    return { value = from.value, radius = from.radius, address = address }
  end)
end

function Tensor.tensor(values, options)
  return Tensor.build(options.dtype, { #values }, function(_, i)
    return cell.cast({ value = values[i], radius = 0 }, options.dtype)
  end)
end

-- The cell at `index`, broadcasting; with `d` and `i`, at position i of dimension d instead.
function Tensor:at(index, d, i)
  local position, extra = 0, #index - #self.shape
  for dim, size in ipairs(self.shape) do
    position = position * size + (dim == d and i or size == 1 and 1 or index[dim + extra]) - 1
  end
  return self.cells[position + 1]
end

function Tensor:resolve(d)
  d = d < 0 and #self.shape + 1 + d or d
  cell.require(self.shape[d])
  return d
end

function Tensor:shape_with(d, size)
  local shape = copied(self.shape)
  shape[d] = size
  return shape
end

local function regrouped(t, shape)
  cell.require(count_of(shape) == #t.cells)
  return view(t.dtype, shape, function(_, i) return t.cells[i] end)
end

function Tensor:permute(order)
  local shape, source = {}, {}
  for d, from in ipairs(order) do shape[d] = self.shape[from] end
  return view(self.dtype, shape, function(index)
    for d, from in ipairs(order) do source[from] = index[d] end
    return self:at(source)
  end)
end

function Tensor:transpose(first, second)
  first, second = self:resolve(first), self:resolve(second)
  local order = {}
  for d = 1, #self.shape do order[d] = d == first and second or d == second and first or d end
  return self:permute(order)
end

function Tensor:t() return self:transpose(-2, -1) end

function Tensor:narrow(d, first, count)
  d = self:resolve(d)
  cell.require(first >= 1 and first <= self.shape[d] and first + count - 1 <= self.shape[d])
  return view(self.dtype, self:shape_with(d, count), function(index)
    return self:at(index, d, first + index[d] - 1)
  end)
end

function Tensor:squeeze(d)
  local shape = copied(self.shape)
  cell.require(table.remove(shape, self:resolve(d)) == 1)
  return regrouped(self, shape)
end

function Tensor:unsqueeze(d)
  local shape = copied(self.shape)
  table.insert(shape, d, 1)
  return regrouped(self, shape)
end

function Tensor:select(d, i) return self:narrow(d, i, 1):squeeze(d) end

function Tensor:expand(shape)
  local extra = #shape - #self.shape
  cell.require(extra >= 0)
  for d, size in ipairs(self.shape) do cell.require(size == 1 or size == shape[d + extra]) end
  return view(self.dtype, shape, function(index) return self:at(index) end)
end

function Tensor:clone()
  return Tensor.build(self.dtype, self.shape, function(_, i) return self.cells[i] end)
end

-- Whether some strides would reach these very cells.
local function has_strides(t)
  local step = 1
  for d = #t.shape, 1, -1 do
    for i = 1, #t.cells do
      if (i - 1) // step % t.shape[d] > 0 then
        local stride = t.cells[1 + step].address - t.cells[1].address
        if t.cells[i].address - t.cells[i - step].address ~= stride then return false end
      end
    end
    step = step * t.shape[d]
  end
  return true
end

function Tensor:reshape(shape)
  local result = regrouped(self, shape)
  return has_strides(result) and result or result:clone()
end

function Tensor:contiguous()
  for i, each in ipairs(self.cells) do
    if each.address ~= self.cells[1].address + i - 1 then return self:clone() end
  end
  return self
end

function Tensor:to(dtype)
  if dtype == self.dtype then return self end
  return Tensor.build(dtype, self.shape, function(_, i) return cell.cast(self.cells[i], dtype) end)
end

-- Reading a value gives Lua a copy of it.
Tensor.totable = Tensor.clone

function Tensor:is_writable()
  local seen = {}
  for _, each in ipairs(self.cells) do
    if seen[each] then return false end
    seen[each] = true
  end
  return true
end

-- All of the source is read before anything is written.
function Tensor:copy(source)
  cell.require(self:is_writable())
  local values = {}
  for i, from in ipairs(source:expand(self.shape).cells) do
    values[i] = cell.cast(from, self.dtype)
  end
  for i, to in ipairs(self.cells) do to.value, to.radius = values[i].value, values[i].radius end
end

function Tensor:fill(value)
  self:copy(Tensor.tensor({ value }, { dtype = self.dtype }):reshape {})
end

local function position_in(size, id)
  cell.require(id.value ~= 0 and math.abs(id.value) <= size)
  return id.value < 0 and size + 1 + id.value or id.value
end

function Tensor:index(d, ids)
  d = self:resolve(d)
  return Tensor.build(self.dtype, self:shape_with(d, #ids.cells), function(index)
    return self:at(index, d, position_in(self.shape[d], ids.cells[index[d]]))
  end)
end

function Tensor:gather(d, ids)
  d = self:resolve(d)
  return Tensor.build(self.dtype, ids.shape, function(index, i)
    return self:at(index, d, position_in(self.shape[d], ids.cells[i]))
  end)
end

local function triangle(sign)
  return function(t, diagonal)
    local row, column = t:resolve(-2), t:resolve(-1)
    return Tensor.build(t.dtype, t.shape, function(index, i)
      local kept = sign * (index[column] - index[row] - diagonal) >= 0
      return kept and t.cells[i] or { value = 0, radius = 0 }
    end)
  end
end

Tensor.triu, Tensor.tril = triangle(1), triangle(-1)

-- `source` gives the position along d that each of `size` positions takes, or nil for a zero.
local function rearranged(t, d, size, source)
  return Tensor.build(t.dtype, t:shape_with(d, size), function(index)
    local from = source(index[d])
    return from and t:at(index, d, from) or { value = 0, radius = 0 }
  end)
end

function Tensor:flip(d)
  d = self:resolve(d)
  return rearranged(self, d, self.shape[d], function(i) return self.shape[d] + 1 - i end)
end

function Tensor:roll(d, shift)
  d = self:resolve(d)
  local size = self.shape[d]
  return rearranged(self, d, size, function(i) return (i - 1 - shift) % size + 1 end)
end

function Tensor:pad(d, before, after, options)
  d = self:resolve(d)
  local size, mode = self.shape[d], options.mode
  cell.require(mode == "constant" or math.max(before, after) < size)
  return rearranged(self, d, before + size + after, function(place)
    local i = place - before
    if i >= 1 and i <= size then return i end
    if mode == "circular" then return (i - 1) % size + 1 end
    if mode == "replicate" then return i < 1 and 1 or size end
    if mode == "reflect" then return i < 1 and 2 - i or 2 * size - i end
  end)
end

function Tensor:unfold(d, size, step)
  d = self:resolve(d)
  local shape = self:shape_with(d, (self.shape[d] - size) // step + 1)
  shape[#shape + 1] = size
  return view(self.dtype, shape, function(index)
    local outer = { table.unpack(index, 1, #index - 1) }
    return self:at(outer, d, (index[d] - 1) * step + index[#index])
  end)
end

function Tensor.cat(pair, d)
  local a, b = table.unpack(pair)
  cell.require(#a.shape == #b.shape)
  d = a:resolve(d)
  for dim, size in ipairs(a.shape) do cell.require(dim == d or size == b.shape[dim]) end
  return Tensor.build(a.dtype, a:shape_with(d, a.shape[d] + b.shape[d]), function(index)
    return index[d] <= a.shape[d] and a:at(index) or b:at(index, d, index[d] - a.shape[d])
  end)
end

return Tensor
