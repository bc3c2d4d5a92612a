-- How far one of the reference's outputs is from a constant, over the draws so far.
local core = require "core"
local text = require "report.text"
local tolerance = require "experiment.tolerance"

local NEARLY_ALL = 0.99

---@class Variety
---@field low number the constants that would pass are from here...
---@field high number ...to here
---@field repeated integer elements that have their draw's most common value
---@field count integer
local Variety = {}
Variety.__index = Variety

---@return Variety
function Variety.new()
  return setmetatable({ low = -math.huge, high = math.huge, repeated = 0, count = 0 }, Variety)
end

---A value that nearly all elements have is sure to be zero, an extreme or among a few samples.
---@type fun(expected: Tensor, dtype: DType, bounds: Bounds): Tensor, Tensor, Tensor
local measure = core.functions.fuse(function(expected, dtype, bounds)
  local flat = (bounds.rounds and expected:to(dtype) or expected):to("f64"):reshape { -1 }
  local allowance = tolerance.finite_size(flat) * bounds.rtol + bounds.atol
  local repeated, middle = flat:isnan():sum(), flat:select(1, #flat // 2 + 1)
  for _, value in ipairs { 0, flat:min(), flat:max(), flat:select(1, 1), middle } do
    repeated = repeated:maximum(flat:eq(value):sum())
  end
  return (flat - allowance):max(), (flat + allowance):min(), repeated
end)

---@param answer {expected: Tensor, dtype: DType} with at least one element
---@param bounds Bounds
function Variety:add(answer, bounds)
  local count = answer.expected:numel()
  local lows, highs, repeated = measure(answer.expected, answer.dtype, bounds)
  local low = lows:item() --[[@as number]]
  local high = highs:item() --[[@as number]]
  if low ~= low then -- NaN beside numbers is no constant
    low, high = math.huge, -math.huge
  end
  self.low, self.high = math.max(low, self.low), math.min(high, self.high)
  self.repeated = self.repeated + ((count > 1 or high == -math.huge) and repeated:item() or 0)
  self.count = self.count + count
end

---Why matching this output proves nothing, if so.
---@return string?
function Variety:weakness()
  if self.low <= self.high then
    return "a constant would match too; choose inputs that give varied outputs"
  elseif self.repeated >= NEARLY_ALL * self.count then
    local share = 100 * self.repeated / self.count
    return text.number("%.1f%% of the reference is one value; choose other inputs", share)
  end
end

return Variety
