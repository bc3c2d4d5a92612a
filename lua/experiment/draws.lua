-- A case's inputs, drawn several times, with the reference's answers to them.
local Variety = require "experiment.variety"
local arguments = require "arguments"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local tolerance = require "experiment.tolerance"

local lf = core.functions

-- An output with fewer elements may be near zero by chance, so other draws help to set its scale.
local FEW_ELEMENTS, SCALE_DRAWS = 16, 5
local DTYPES = core.dtypes()

---@class Answer one of the reference's outputs
---@field expected Tensor
---@field dtype DType that a candidate should give
---@field scale number
---@field sensitivity fun(rtol: number): Tensor? how far rounding may move each element

---@class Draw
---@field inputs table packed; only copies are passed to anyone
---@field device string of the first tensor among them
---@field answers Answer[]
---@field seed integer for the reference and each candidate
---@field is_random boolean whether the reference draws random numbers
---@field flops number of the reference's matmuls
---@field bytes integer of the inputs and outputs
---@field altered_from Draw? if the inputs are not as the script gave them

---@class Draws
---@field spec Setup
---@field case table
---@field seed integer
---@field made integer
---@field least_scales table<integer, number> of the outputs with few elements
---@field varieties table<integer, Variety> of the outputs, but not of empty ones
local Draws = {}
Draws.__index = Draws

---@param spec Setup
---@param case table
---@param seed integer
---@return Draws
function Draws.new(spec, case, seed)
  local self =
    { spec = spec, case = case, seed = seed, made = 0, least_scales = {}, varieties = {} }
  return setmetatable(self, Draws)
end

---@return integer
function Draws:next_seed()
  self.made = self.made + 1
  return self.seed + self.made * 0x9e3779b97f4a7c15
end

---@param reference function
---@param widened table packed
---@return table packed
local function run_reference(reference, widened)
  local results = table.pack(pcall(reference, table.unpack(widened, 1, widened.n)))
  if results[1] then
    return table.pack(table.unpack(results, 2, results.n))
  end
  local problem = results[2]
  if type(problem) == "string" and problem:find "dtypes differ.*f64" then
    problem = problem
      .. "\nThe reference gets its float inputs widened to f64: "
      .. "return every tensor that it uses from inputs."
  end
  error(problem, 0)
end

---How far an output moves when the reference gets `change(t)` for each float input.
---@param draw Draw
---@param output integer
---@param change fun(t: Tensor): Tensor
---@return Tensor? distance unless the reference refuses such inputs
function Draws:movement(draw, output, change)
  core.swap_random_state(~draw.seed, 0)
  local changed = inputs.map_tensors(draw.inputs, function(t)
    return arguments.is_float(t) and change(t) or t:clone()
  end)
  core.swap_random_state(draw.seed, 0)
  local ran, distance = pcall(function()
    local moved = run_reference(self.spec.reference, changed)[output]
    local expected = draw.answers[output].expected
    local difference = (moved:to "f64" - expected:to "f64"):abs()
    return lf.where(difference:isnan(), math.huge, difference):expand(expected:shape())
  end)
  return ran and distance or nil
end

---What rounding does to each element: that of the inputs, to about `rtol`, and the reference's own
---when they are not widened.
---@param draw Draw
---@param output integer
---@param rtol number
---@return Tensor?
function Draws:sensitivity(draw, output, rtol)
  local shaken = self:movement(draw, output, function(t)
    return t:to "f64" * (lf.randn(t:shape(), { dtype = "f64", device = t:device() }) * rtol + 1)
  end)
  local narrow = shaken and self:movement(draw, output, lf.clone)
  return narrow and narrow + shaken or shaken
end

---@param values table packed inputs
---@return Draw
function Draws:answer(values)
  local draw = { inputs = values, answers = {}, bytes = 0, seed = self:next_seed() }
  local narrow
  local widened = inputs.map_tensors(values, function(t)
    draw.device = draw.device or t:device()
    draw.bytes = draw.bytes + t:numel() * DTYPES[t:dtype()].bytes
    if arguments.is_float(t) then
      narrow = core.promote(narrow or t:dtype(), t:dtype())
    end
    return arguments.is_float(t) and t:dtype() ~= "f64" and t:to "f64" or t:clone()
  end)

  core.swap_random_state(draw.seed, 0)
  local flops = core.product_flops()
  local results = run_reference(self.spec.reference, widened)
  draw.flops = core.product_flops() - flops
  draw.is_random = select(2, core.swap_random_state()) ~= 0

  for i = 1, math.max(results.n, 1) do
    arguments.tensor(results[i], "each result of the reference")
    local expected, distances = results[i]:clone(), {} -- a candidate might write to the original
    local dtype = expected:dtype() == "f64" and narrow or expected:dtype()
    draw.answers[i] = {
      expected = expected,
      dtype = dtype,
      scale = math.max(tolerance.scale(expected), self.least_scales[i] or 0),
      sensitivity = function(rtol)
        distances[rtol] = distances[rtol] or self:sensitivity(draw, i, rtol)
        return distances[rtol]
      end,
    }
    draw.device = draw.device or expected:device()
    draw.bytes = draw.bytes + expected:numel() * DTYPES[dtype].bytes
  end
  return draw
end

---@return Draw
function Draws:make()
  core.swap_random_state(self:next_seed(), 0)
  return self:answer(table.pack(self.spec.inputs(self.case)))
end

---Gives outputs with few elements, in this draw and later ones, at least their typical scale.
---@param draw Draw
function Draws:raise_chance_scales(draw)
  local typical, others = {}, {}
  for i, answer in ipairs(draw.answers) do
    if arguments.is_float(answer.expected) and answer.expected:numel() < FEW_ELEMENTS then
      local scales = {}
      for j = 1, SCALE_DRAWS do
        others[j] = others[j] or self:make().answers
        scales[j] = others[j][i] and others[j][i].scale or 0
      end
      table.sort(scales)
      typical[i] = scales[SCALE_DRAWS // 2 + 1]
      answer.scale = math.max(answer.scale, typical[i])
    end
  end
  self.least_scales = typical
end

---Whether an old answer would be wrong for a new draw.
---@param old Answer?
---@param new Answer with at least one element
---@return boolean
function Draws:outdates(old, new)
  local bounds = tolerance.bounds(self.spec, new.dtype, new.scale)
  return not old
    or old.expected:numel() == 0
    or comparison.differs(old.expected:to(new.dtype), new.expected, bounds)
end

---@param last Draw?
---@return Draw
function Draws:next(last)
  local draw = self:make()
  if not last then
    self:raise_chance_scales(draw)
  end
  for i, answer in ipairs(draw.answers) do
    if answer.expected:numel() > 0 then
      local variety = self.varieties[i] or Variety.new()
      variety:add(answer, tolerance.bounds(self.spec, answer.dtype, answer.scale))
      variety.changes = variety.changes or last and self:outdates(last.answers[i], answer)
      self.varieties[i] = variety
    end
  end
  return draw
end

---Why matching the draws so far proves nothing, if so.
---@param last Draw
---@return string?
function Draws:weakness(last)
  if not next(self.varieties) then
    return "the outputs are empty, so a constant would match too"
  end
  for i = 1, #last.answers do
    local reason = self.varieties[i] and self.varieties[i]:weakness()
    if reason then
      return (#last.answers > 1 and ("output %d: "):format(i) or "") .. reason
    end
  end
end

---Whether each output that has been the same in every draw is different in the second of these.
---@param old Draw
---@param new Draw
---@return boolean
function Draws:all_change(old, new)
  for i, variety in pairs(self.varieties) do
    local answer = new.answers[i]
    if not (variety.changes or answer and self:outdates(old.answers[i], answer)) then
      return false
    end
  end
  return true
end

---A draw on which no stored answer is right. Where the script's inputs never change, they are
---altered: the floats first, as integers are often indices or sizes.
---@param last Draw
---@return Draw? draw unless there is none
function Draws:next_unlike(last)
  local draw = self:next(last)
  if self:all_change(last, draw) then
    return draw
  end
  for _, floats_only in ipairs { true, false } do
    local ran, altered = pcall(function()
      core.swap_random_state(self:next_seed(), 0)
      return self:answer(inputs.altered(last.inputs, floats_only))
    end)
    if ran and self:all_change(last, altered) then
      altered.altered_from = last
      return altered
    end
  end
end

return Draws
