-- A case's inputs, drawn several times, with the reference's answers to them.
local arguments = require "arguments"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"

local lf = core.functions

local NEARLY_ALL = 0.99
-- An output with fewer elements may be near zero by chance, so other draws help to set its scale.
local FEW_ELEMENTS, SCALE_DRAWS = 16, 5
local BYTES = { bool = 1, u8 = 1, f16 = 2, bf16 = 2, i32 = 4, f32 = 4, i64 = 8, f64 = 8 }

---@class Answer one of the reference's outputs
---@field expected Tensor
---@field dtype DType that a candidate should give
---@field scale number

---@class Draw
---@field inputs table packed; only copies are passed to anyone
---@field device string of the first tensor among them
---@field answers Answer[]
---@field seed integer for the reference and each candidate
---@field is_random boolean whether the reference draws random numbers
---@field flops number of the reference's matmuls
---@field bytes integer of the inputs and outputs

---@class Variety how far one output is from a constant, over the draws so far
---@field low number the constants that would pass are from here...
---@field high number ...to here
---@field repeated integer elements that have their draw's most common value
---@field count integer

---@class Draws
---@field spec Setup
---@field case table
---@field seed integer
---@field made integer
---@field least_scales number[]?
---@field varieties Variety[]
local Draws = {}
Draws.__index = Draws

---@param spec Setup
---@param case table
---@param seed integer
---@return Draws
function Draws.new(spec, case, seed)
  return setmetatable({ spec = spec, case = case, seed = seed, made = 0, varieties = {} }, Draws)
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

---@return Draw
function Draws:make()
  core.swap_random_state(self:next_seed(), 0)
  local draw = { inputs = table.pack(self.spec.inputs(self.case)), answers = {}, bytes = 0 }
  local narrow
  local widened = inputs.map_tensors(draw.inputs, function(t)
    draw.device = draw.device or t:device()
    draw.bytes = draw.bytes + t:numel() * BYTES[t:dtype()]
    if arguments.is_float(t) then
      narrow = core.promote(narrow or t:dtype(), t:dtype())
    end
    return arguments.is_float(t) and t:dtype() ~= "f64" and t:to "f64" or t:clone()
  end)

  draw.seed = self:next_seed()
  core.swap_random_state(draw.seed, 0)
  local flops = core.product_flops()
  local results = run_reference(self.spec.reference, widened)
  draw.flops = core.product_flops() - flops
  draw.is_random = select(2, core.swap_random_state()) ~= 0

  for i = 1, math.max(results.n, 1) do
    arguments.tensor(results[i], "each result of the reference")
    local expected = results[i]:clone() -- it might be memory that a candidate writes to
    local dtype = expected:dtype() == "f64" and narrow or expected:dtype()
    draw.answers[i] = { expected = expected, dtype = dtype, scale = comparison.scale(expected) }
    draw.device = draw.device or expected:device()
    draw.bytes = draw.bytes + expected:numel() * BYTES[dtype]
  end
  return draw
end

---@param draw Draw
---@return number[]
function Draws:typical_scales(draw)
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
    end
  end
  return typical
end

---A value that nearly all elements have is sure to be zero, an extreme or among a few samples.
---@type fun(expected: Tensor, dtype: DType, bounds: Bounds): Tensor, Tensor, Tensor
local measure_variety = lf.fuse(function(expected, dtype, bounds)
  local flat = (bounds.rounds and expected:to(dtype) or expected):to("f64"):reshape { -1 }
  local allowance = comparison.finite_size(flat) * bounds.rtol + bounds.atol
  local repeated, middle = flat:isnan():sum(), flat:select(1, #flat // 2 + 1)
  for _, value in ipairs { 0, flat:min(), flat:max(), flat:select(1, 1), middle } do
    repeated = repeated:maximum(flat:eq(value):sum())
  end
  return (flat - allowance):max(), (flat + allowance):min(), repeated
end)

---@param variety Variety
---@param answer Answer
function Draws:add_variety(variety, answer)
  local count = answer.expected:numel()
  if count == 0 then
    return
  end
  local bounds = comparison.bounds(self.spec, answer.dtype, answer.scale)
  local low, high, repeated = measure_variety(answer.expected, answer.dtype, bounds)
  local most, least =
    low:item(), --[[@as number]]
    high:item() --[[@as number]]
  if most ~= most then -- NaN beside numbers is no constant
    most, least = math.huge, -math.huge
  end
  variety.low, variety.high = math.max(most, variety.low), math.min(least, variety.high)
  variety.repeated = variety.repeated
    + ((count > 1 or least == -math.huge) and repeated:item() or 0)
  variety.count = variety.count + count
end

---@return Draw
function Draws:next()
  local draw = self:make()
  self.least_scales = self.least_scales or self:typical_scales(draw)
  for i, answer in ipairs(draw.answers) do
    answer.scale = math.max(answer.scale, self.least_scales[i] or 0)
    self.varieties[i] = self.varieties[i]
      or { low = -math.huge, high = math.huge, repeated = 0, count = 0 }
    self:add_variety(self.varieties[i], answer)
  end
  return draw
end

---Why matching the draws so far proves nothing, if so.
---@return string?
function Draws:weakness()
  local reason
  for _, variety in ipairs(self.varieties) do
    if variety.low <= variety.high then
      reason = "a constant would match too; choose inputs that give varied outputs"
    elseif variety.repeated >= NEARLY_ALL * variety.count then
      local share = 100 * variety.repeated / variety.count
      reason = ("%.1f%% of the reference is one value; choose other inputs"):format(share)
    else
      return nil
    end
  end
  return reason
end

return Draws
