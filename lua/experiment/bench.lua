-- Times a function on its device.
local arguments = require "arguments"
local core = require "core"

local timing = {}

-- A pair of GPU events reads about 5 us around nothing, so quicker calls are timed in a loop.
local SHORTEST_SINGLE_CALL, LOOP_SECONDS = 40e-6, 2e-3
local FEWEST_SAMPLES, MOST_SAMPLES, DEFAULT_BUDGET = 5, 50, 0.1

---@class Timing
---@field seconds number the median time of a call
---@field low number the lower quartile
---@field high number the upper quartile
---@field cold boolean whether each call was timed alone, with the GPU's L2 cache flushed

---@class BenchOptions
---@field args any[]?
---@field cold boolean? false times calls back to back; by default only very quick ones are
---@field budget number? seconds to spend, roughly

---@param values any[]
---@return string
local function device_of(values)
  for _, value in ipairs(values) do
    if core.is_tensor(value) then
      return value:device()
    end
  end
  return core.functions.device()
end

---@param f function
---@param options? BenchOptions
---@return Timing
function timing.bench(f, options)
  if type(f) ~= "function" then
    arguments.fail("argument 1 must be a function, not %s", core.describe(f))
  end
  options = arguments.options(options, { args = "table", cold = "boolean", budget = "number" })
  local args = options.args or {}
  local device, count = device_of(args), args["n"] or #args

  local function loop(calls, ...)
    for _ = 1, calls do
      f(...)
    end
  end
  local function time(cold, calls)
    if cold or calls == 1 then
      collectgarbage() -- so that the last results' memory is free to be used again
    end
    return core.time(device, cold, loop, calls, table.unpack(args, 1, count)) / calls
  end

  time(false, 1) -- compiles, and fills the memory pool
  local estimate = math.max(time(false, 1), 1e-7)
  local cold = options.cold
  if cold == nil then
    cold = estimate > SHORTEST_SINGLE_CALL
  end
  local calls = cold and 1 or math.ceil(LOOP_SECONDS / estimate)
  local samples, spent = {}, 0
  while #samples < FEWEST_SAMPLES or (spent < (options.budget or DEFAULT_BUDGET) and (options.budget or #samples < MOST_SAMPLES)) do
    samples[#samples + 1] = time(cold, calls)
    spent = spent + math.max(samples[#samples] * calls, 100e-6)
  end
  table.sort(samples)
  local function quantile(share)
    return samples[math.floor(share * (#samples - 1) + 1.5)]
  end
  return { seconds = quantile(0.5), low = quantile(0.25), high = quantile(0.75), cold = cold }
end

return timing
