-- The steps that a function is cut into, as a printable list.
local core = require "core"

local Steps = {}

---@param steps ExplainedStep[]
---@return string
function Steps.__tostring(steps)
  local lines = {}
  for i, step in ipairs(steps) do
    lines[#lines + 1] = ("step %d: %s, %s"):format(i, step.kind, step.shape)
    lines[#lines + 1] = "  computes: " .. step.operations
    lines[#lines + 1] = "  kernel:   " .. step.kernel
    lines[#lines + 1] = "  ends as:  " .. step.reason
  end
  return #lines > 0 and table.concat(lines, "\n") or "no steps"
end

return {
  ---@param f function
  ---@param ... any
  ---@return ExplainedStep[]
  explain = function(f, ...)
    return setmetatable(core.explain(core.functions.fuse(f), ...), Steps)
  end,
}
