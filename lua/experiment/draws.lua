-- A case's inputs, drawn several times, with the reference's answers to them.
--
-- An answer in f64 is large, so the caller lets go of each draw before it asks for the next.
local arguments = require "arguments"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local prepare = require "experiment.prepare"
local reference = require "experiment.reference"

-- An output with fewer elements may be near zero by chance, so other draws help to set its scale.
local FEW_ELEMENTS, SCALE_DRAWS = 16, 5

---@class Draws
---@field spec Setup
---@field case table
---@field seed integer
---@field made integer
---@field changed table<string, boolean> the inputs that the reference has been seen to write
---@field least_scales table<string, number>? of the outputs with few elements
local Draws = {}
Draws.__index = Draws

---@param spec Setup
---@param case table
---@param seed integer
---@return Draws
function Draws.new(spec, case, seed)
  return setmetatable({ spec = spec, case = case, seed = seed, made = 0, changed = {} }, Draws)
end

---@return integer
function Draws:next_seed()
  self.made = self.made + 1
  return self.seed + self.made * 0x9e3779b97f4a7c15
end

---New inputs from the script. Its lf.empty is full of NaN, and so cannot hold an earlier answer.
---@return table packed
function Draws:values()
  local values
  collectgarbage()
  prepare(self.spec, self:next_seed())
  core.observe(core.functions.device(), function()
    values = table.pack(self.spec.inputs(self.case))
  end)
  return values
end

---@param values table packed
---@return Draw
function Draws:answer(values)
  collectgarbage()
  local draw = reference.answer(self.spec, values, self:next_seed(), self.changed)
  for _, answer in ipairs(self.least_scales and draw.answers or {}) do
    answer.scale = math.max(answer.scale, self.least_scales[answer.name] or 0)
  end
  return draw
end

---@return table<string, number> the scale of each output in a new draw
function Draws:scales()
  local scales = {}
  for _, answer in ipairs(self:answer(self:values()).answers) do
    scales[answer.name] = answer.scale
  end
  return scales
end

---@param draw Draw
---@return string[] the names of its float outputs with few elements
local function small_outputs(draw)
  local names = {}
  for _, answer in ipairs(draw.answers) do
    local is_small = arguments.is_float(answer.expected) and answer.expected:numel() < FEW_ELEMENTS
    names[#names + 1] = is_small and answer.name or nil
  end
  return names
end

---Gives outputs with few elements, in later draws, at least their typical scale.
---@param names string[]
function Draws:raise_chance_scales(names)
  local others, typical = {}, {}
  for _, name in ipairs(names) do
    local scales = {}
    for j = 1, SCALE_DRAWS do
      others[j] = others[j] or self:scales()
      scales[j] = others[j][name] or 0
    end
    table.sort(scales)
    typical[name] = scales[SCALE_DRAWS // 2 + 1]
  end
  self.least_scales = typical
end

---@return Draw
function Draws:next()
  local draw = self:answer(self:values()) ---@type Draw?
  ---@cast draw Draw
  if self.least_scales then
    return draw
  end
  local names = small_outputs(draw)
  if #names == 0 then
    self.least_scales = {}
    return draw
  end
  draw = nil -- luacheck: ignore 311
  self:raise_chance_scales(names)
  return self:next()
end

---The draw for the values that a copy holds. While the reference runs there is no other copy of
---them, and afterwards its answers take no more memory than the default tolerance needs.
---@param copy InputCopy
---@return Draw
function Draws:answer_in_place(copy)
  inputs.forget_originals(copy)
  local draw = self:answer(copy.values)
  for _, answer in ipairs(not (self.spec.rtol or self.spec.atol) and draw.answers or {}) do
    local is_large = answer.expected:numel() >= comparison.MANY_ELEMENTS
    if is_large and answer.is_widened and answer.dtype ~= "f64" then
      answer.expected, answer.is_rounded = answer.expected:to "f32", true
    end
  end
  collectgarbage()
  draw.inputs = inputs.copy(copy.values).values
  return draw
end

return Draws
