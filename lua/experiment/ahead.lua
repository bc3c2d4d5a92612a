-- The checker needs some twenty kernels for a case, and reads the result of each before it asks for
-- the next. So they would compile one by one. These go through its steps without running them,
-- which starts all the compiles at once. A step that is missed here is only compiled later.
local Variety = require "experiment.variety"
local bias = require "experiment.bias"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local tolerance = require "experiment.tolerance"

local lf = core.functions

local ahead = {}

---@param t Tensor that says where the work would run
---@param f function
local function compile(t, f)
  if t:device() ~= "cpu" and t:numel() > 0 then
    core.compile_ahead(f)
    collectgarbage()
  end
end

---@param values table packed inputs
---@param visit fun(t: Tensor) what is done with each around the reference's run
function ahead.of_inputs(values, visit)
  for _, input in ipairs((inputs.list(values))) do
    compile(input.tensor, function()
      visit(input.tensor)
    end)
    compile(input.tensor, function()
      inputs.damage(inputs.copy { input.tensor, n = 1 }, {})
    end)
  end
end

---@param given Tolerance
---@param result Tensor of the reference
---@param dtype DType that a candidate should give
function ahead.of_answer(given, result, dtype)
  local bounds = tolerance.bounds(given, dtype, 1)
  local where = { dtype = dtype, device = result:device() }
  compile(result, function()
    result:clone():free()
    local expected = result:contiguous()
    local sample = comparison.sample(expected)
    tolerance.scale(expected)
    Variety.new():add({ expected = expected, dtype = dtype }, bounds)
    local actual = lf.empty(expected:shape(), where)
    comparison.within(actual, expected, bounds)
    if bounds.bias then
      bias.sums(actual, expected, 1)
    end
    comparison.differs(sample:to(dtype), sample, bounds)
    if expected:dtype() == "f64" and dtype ~= "f64" then -- as it is kept after timing
      comparison.within(actual, expected:to "f32", bounds)
    end
  end)
end

return ahead
