-- Copies of a draw's inputs, for one candidate to do its worst with.
--
-- Whole storages are copied, so a copy has the strides, the misalignment and the overlaps of the
-- original, and a change anywhere in it is found, whatever the dtype and the values.
local arguments = require "arguments"
local core = require "core"

local lf = core.functions

local inputs = {}

---@class InputCopy
---@field values table packed, to be passed
---@field tensors Tensor[] those among the values, at any depth
---@field storages {original: Tensor, copy: Tensor, place: integer}[] as u8
---@field form string the same for inputs that differ only in their tensors' elements

---An object keeps its class, unless that is hidden or would finalize the copy too.
---@param value any
---@return boolean
local function can_be_copied(value)
  local class = getmetatable(value) or {}
  return type(value) == "table" and type(class) == "table" and not rawget(class, "__gc")
end

---Copies the tables among the values, and puts `change(t)` for each tensor.
---@param values table packed
---@param change fun(t: Tensor, place: integer): Tensor
---@return table packed
function inputs.map_tensors(values, change)
  local copies, place = {}, 0
  local function visit(value)
    if core.is_tensor(value) then
      return change(value, place)
    elseif not can_be_copied(value) then
      return value
    elseif not copies[value] then
      copies[value] = {}
      for key, member in next, value do
        copies[value][key] = visit(member)
      end
      setmetatable(copies[value], getmetatable(value))
    end
    return copies[value]
  end
  local mapped = { n = values.n }
  for i = 1, values.n do
    place = i
    mapped[i] = visit(values[i])
  end
  return mapped
end

---@param t Tensor
---@param storage integer its number among the inputs
---@param offset integer
---@return string
local function form_of(t, storage, offset)
  local parts = { t:dtype(), storage, #core.storage_bytes(t), offset }
  for d = 1, t:dim() do
    parts[#parts + 1] = t:size(d) .. ":" .. t:stride(d)
  end
  return table.concat(parts, " ")
end

---@param values table packed
---@param reused InputCopy? if it has the same form, its very tensors get the new elements
---@return InputCopy
function inputs.copy(values, reused)
  local storages, numbers, forms, count = {}, {}, {}, 0
  inputs.map_tensors(values, function(t, place)
    local identity, offset = core.locate(t)
    if not numbers[identity] then
      storages[#storages + 1] = { original = core.storage_bytes(t), place = place }
      numbers[identity] = #storages
    end
    forms[#forms + 1] = form_of(t, numbers[identity], offset)
    return t
  end)
  local copy = { storages = storages, tensors = {}, form = table.concat(forms, ", ") }
  reused = reused and reused.form == copy.form and reused or nil
  for i, storage in ipairs(storages) do
    storage.copy = reused and reused.storages[i].copy or storage.original:clone()
    if reused then
      storage.copy:copy(storage.original)
    end
  end
  copy.values = inputs.map_tensors(values, function(t)
    count = count + 1
    copy.tensors[count] = reused and reused.tensors[count]
      or core.view_over(t, storages[numbers[core.locate(t)]].copy)
    return copy.tensors[count]
  end)
  return copy
end

---A copy with other values, which stay in the domain of most functions: numbers keep their signs
---and shrink by up to half, and integers also keep their order.
---@param values table packed
---@param floats_only boolean
---@return table packed
function inputs.altered(values, floats_only)
  local copy = inputs.copy(values)
  for _, t in ipairs(copy.tensors) do
    for d = 1, t:dim() do -- an expanded view cannot be written to
      t = t:stride(d) == 0 and t:narrow(d, 1, math.min(t:size(d), 1)) or t
    end
    if arguments.is_float(t) then
      t:copy(t * (1 - lf.rand(t:shape(), { device = t:device() }) / 2))
    elseif not floats_only then
      t:copy(t:dtype() == "bool" and ~t or t - t // 2)
    end
  end
  return copy.values
end

---@type fun(a: Tensor, b: Tensor): boolean
local differ = lf.fuse(function(a, b)
  return a:ne(b):any()
end)

---@param copy InputCopy
---@return string? reason what was done to the inputs, if anything
function inputs.damage(copy)
  for _, t in ipairs(copy.tensors) do
    if not pcall(t.dim, t) then
      return "it frees an input"
    end
  end
  for _, storage in ipairs(copy.storages) do
    local name = "input " .. storage.place
    local breach = core.find_breach(storage.copy, name)
    if breach or differ(storage.copy, storage.original) then
      return breach or ("it changes " .. name)
    end
  end
end

return inputs
