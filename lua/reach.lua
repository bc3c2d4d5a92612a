-- The tensors that a function can reach, through upvalues and tables.
local core = require "core"

---@class Reach
---@field keys table<Tensor, true> those that are a table's key
---@field held table<table|function, table<any, Tensor>> by holder, and by key or upvalue

---@param root table
---@param ignored table
---@return Reach
return function(root, ignored)
  local keys, held, seen = {}, {}, { [root] = true, [ignored] = true }
  local queue = { root } ---@type any[]
  ---@return boolean is_tensor
  local function visit(value)
    local kind = type(value)
    if (kind == "table" or kind == "function") and not seen[value] then
      queue[#queue + 1], seen[value] = value, true
    end
    return kind == "userdata" and core.is_tensor(value)
  end
  for _, holder in ipairs(queue) do
    for key, value in next, type(holder) == "function" and core.upvalues(holder) or holder do
      if visit(key) then
        keys[key] = true
      end
      if visit(value) then
        held[holder] = held[holder] or {}
        held[holder][key] = value
      end
    end
    visit(getmetatable(holder))
  end
  return { keys = keys, held = held }
end
