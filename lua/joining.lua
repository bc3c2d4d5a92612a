-- cat and stack. Inside a fused function each part is computed straight into its place.
local arguments = require "arguments"
local core = require "core"

local joining = {}

---@param list Tensor[]
---@param surplus any
local function check_list(list, surplus)
  if surplus ~= nil then
    arguments.fail("takes at most 2 arguments, but argument 3 is %s", core.describe(surplus))
  end
  if type(list) ~= "table" or #list == 0 then
    arguments.fail("needs a list of one or more tensors, not %s", core.describe(list))
  end
  for i = 1, #list do
    arguments.tensor(list[i], "entry " .. i)
  end
end

---The shape of the parts when joined, and their common dtype.
---@param list Tensor[]
---@param d integer
---@return integer[], DType
local function joined_form(list, d)
  local shape, dtype = list[1]:shape(), list[1]:dtype()
  shape[d] = 0
  for i, part in ipairs(list) do
    local sizes = part:shape()
    local fits = #sizes == #shape
    for dim = 1, #shape do
      fits = fits and (dim == d or sizes[dim] == shape[dim])
    end
    if not fits then
      local first, other = arguments.shape_text(list[1]), arguments.shape_text(part)
      arguments.fail(
        "entry %d is %s and entry 1 is %s; only dimension %d may differ",
        i,
        other,
        first,
        d
      )
    end
    shape[d], dtype = shape[d] + sizes[d], core.promote(dtype, part:dtype())
  end
  return shape, dtype
end

local join = core.functions.fuse(function(list, d)
  list[1]:size(d)
  d = d < 0 and d + list[1]:dim() + 1 or d
  local shape, dtype = joined_form(list, d)
  local result = core.functions.empty(shape, { dtype = dtype, device = list[1]:device() })
  local first = 1
  for _, part in ipairs(list) do
    result:narrow(d, first, part:size(d)):copy(part)
    first = first + part:size(d)
  end
  return result
end)

---@param list Tensor[]
---@param d? integer
---@param surplus? nil
---@return Tensor
function joining.cat(list, d, surplus)
  check_list(list, surplus)
  return join(list, d or 1)
end

---@param list Tensor[]
---@param d? integer
---@param surplus? nil
---@return Tensor
function joining.stack(list, d, surplus)
  check_list(list, surplus)
  local parts = {}
  for i, part in ipairs(list) do
    if not arguments.same_shape(part, list[1]) then
      local first, other = arguments.shape_text(list[1]), arguments.shape_text(part)
      arguments.fail("entry %d is %s and entry 1 is %s; they must be alike", i, other, first)
    end
    parts[i] = part:unsqueeze(d or 1)
  end
  local result = join(parts, d or 1)
  for _, part in ipairs(parts) do
    part:free()
  end
  return result
end

return joining
