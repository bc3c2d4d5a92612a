-- Times one function on its device, a sample at a time.
local arguments = require "arguments"
local core = require "core"
local record_and_run = require("capture").record_and_run

local lf = core.functions

-- A pair of GPU events reads microseconds around nothing, so a hot sample is a run of calls.
local SAMPLE_SECONDS, MOST_CALLS = 1e-3, 200
-- Launches in a stream are more than a microsecond apart, so quick calls run as a CUDA graph. A
-- function may keep each call's results, so the memory of a run is bounded.
local QUICK_CALL, MOST_BYTES_A_CALL, MOST_BYTES = 40e-6, 4 << 20, 128 << 20
-- To a longer call the cache makes no difference.
local LONG_CALL = 2e-3
local FEWEST_SAMPLES, FEWEST_SLOW_SAMPLES, SLOW_SAMPLE, MOST_SAMPLES = 9, 3, 0.02, 500
-- A sum that is repaired on its own costs hundreds of times what it first did.
local NOTABLE_REPAIR = 1e-4
local NOISE_TARGET, DEFAULT_BUDGET = 0.004, 0.1

---@alias Temperature "cold"|"hot"

---@class Stopwatch
---@field f function
---@field args table packed
---@field device string
---@field estimate number seconds
---@field repaired number?
---@field gated boolean
---@field calls integer in a hot sample
---@field rotation Rotation? of the arguments, if the function writes to them
---@field recordings table<integer, {recording: Capture, results: table}> by their count of calls
---@field samples table<Temperature, number[]> in order of size
---@field spent table<Temperature, number> seconds on the host's clock
local Stopwatch = {}
Stopwatch.__index = Stopwatch

---@param calls integer
---@param f function
---@param ... any
---@return any ... the last call's results
local function repeat_call(calls, f, ...)
  for _ = 2, calls do
    f(...)
  end
  return f(...)
end

---Behind the gate the host's time does not count, so each call's results can be freed for the next.
---@param calls integer
---@param f function
---@param ... any
---@return any ... the last call's results
local function repeat_and_collect(calls, f, ...)
  for _ = 2, calls do
    f(...)
    collectgarbage "step"
  end
  return f(...)
end

---@param calls integer
---@return function run that makes so many calls
---@return any ... its arguments
function Stopwatch:run_of(calls)
  if self.rotation then
    return self.rotation.call, self.rotation, calls, self.f
  end
  local run = self.gated and repeat_and_collect or repeat_call
  return run, calls, self.f, table.unpack(self.args, 1, self.args.n)
end

---@param cold boolean
---@param calls integer
---@return number seconds, table results of the last call, packed
function Stopwatch:time_calls(cold, calls)
  if self.rotation then
    self.rotation:restore(calls)
  end
  local recorded = not cold and self.recordings[calls]
  if recorded then
    return core.time(self.device, false, true, core.replay, recorded.recording), recorded.results
  end
  local all = table.pack(core.time(self.device, cold, self.gated, self:run_of(calls)))
  return all[1], table.pack(table.unpack(all, 2, all.n))
end

---@return number seconds
function Stopwatch:time_one_call()
  collectgarbage() -- so that earlier results' memory is free to be used again
  return math.max(self:time_calls(false, 1), 1e-7)
end

---A function that reads a value cannot be recorded. It waits for the GPU anyway, and is timed as
---it is.
---@param calls integer
---@return {recording: Capture, results: table}?
function Stopwatch:record(calls)
  if self.rotation then
    self.rotation:restore(calls)
  end
  local finished, recording, results = pcall(record_and_run, self:run_of(calls))
  return finished and recording and { recording = recording, results = results } or nil
end

---@return integer how many calls are timed together
function Stopwatch:run_length()
  return self.rotation and math.min(self.calls, #self.rotation.sets) or self.calls
end

function Stopwatch:record_if_small()
  collectgarbage()
  local live = lf.memory().live
  local single = self:record(1)
  local bytes = math.max(lf.memory().live - live, 1)
  if single and bytes <= MOST_BYTES_A_CALL then
    self.calls = math.min(self.calls, MOST_BYTES // bytes)
    self.recordings[1] = self.rotation and single
    self.recordings[self:run_length()] = self:record(self:run_length())
  end
end

---@param device string
---@param repaired integer the device's totals before a call
---@param guarded integer
---@return number? share of the call's f32 matmul work that was done twice, if it is notable
local function repaired_share(device, repaired, guarded)
  local now_repaired, now_guarded = core.repairs(device)
  local share = (now_repaired - repaired) / (now_guarded - guarded)
  return share >= NOTABLE_REPAIR and share or nil
end

---@class StopwatchOptions
---@field warm boolean? the function has been called before, so its kernels are compiled
---@field host boolean? count the time that the host takes to launch
---@field only_cold boolean?
---@field rotation Rotation?

---@param f function
---@param args table packed
---@param device string
---@param options StopwatchOptions
---@return Stopwatch
function Stopwatch.new(f, args, device, options)
  local on_gpu = device ~= "cpu"
  local self = setmetatable({
    f = f,
    args = args,
    device = device,
    gated = on_gpu and not options.host,
    rotation = options.rotation,
    recordings = {},
    samples = { cold = {}, hot = {} },
    spent = { cold = 0, hot = 0 },
  }, Stopwatch)
  if not options.warm then
    core.time(device, false, false, f, table.unpack(args, 1, args.n))
  end
  local repaired, guarded = core.repairs(device)
  self.estimate = self:time_one_call()
  self.repaired = repaired_share(device, repaired, guarded)
  if self.estimate < SLOW_SAMPLE then -- one stall must not decide how it is timed
    self.estimate = math.min(self.estimate, self:time_one_call())
  end
  self.calls = math.min(math.ceil(SAMPLE_SECONDS / self.estimate), MOST_CALLS)
  if self.gated and self:is_quick() and not options.only_cold then
    self:record_if_small()
  end
  return self
end

---@return boolean
function Stopwatch:is_quick()
  return self.estimate < QUICK_CALL
end

---@return boolean
function Stopwatch:is_long()
  return self.estimate >= LONG_CALL
end

---A sample in several runs, with the arguments restored between them. In so short a run a GPU's
---timer would count for too much, so a run of one call is timed too, and taken off.
---@return number seconds a call
---@return table results of the last call, packed
function Stopwatch:measure_in_runs()
  local length, total, calls = self:run_length(), 0, 0
  local lead = self.device ~= "cpu" and length > 1 and 1 or 0
  while true do
    local first = lead == 1 and self:time_calls(false, 1) or 0
    local seconds, results = self:time_calls(false, length)
    total, calls = total + seconds - first, calls + length - lead
    if calls >= self.calls then
      return math.max(total / calls, 1e-9), results
    end
  end
end

---@param temperature Temperature
---@return number seconds a call
---@return table results of the last call, packed
function Stopwatch:measure(temperature)
  local cold = temperature == "cold"
  if cold or not next(self.recordings) then
    collectgarbage()
  end
  if self.rotation and not cold then
    return self:measure_in_runs()
  end
  local calls = cold and 1 or self.calls
  local seconds, results = self:time_calls(cold, calls)
  return seconds / calls, results
end

---@param temperature Temperature
function Stopwatch:sample(temperature)
  local started, samples = core.clock(), self.samples[temperature]
  samples[#samples + 1] = self:measure(temperature)
  table.sort(samples)
  self.spent[temperature] = self.spent[temperature] + core.clock() - started
end

---@param temperature Temperature
---@return Timing
function Stopwatch:timing(temperature)
  local samples = self.samples[temperature]
  local function quantile(share)
    local place = 1 + share * (#samples - 1)
    local below, above = samples[math.floor(place)], samples[math.ceil(place)]
    return math.min(below + (above - below) * (place % 1), above)
  end
  return {
    seconds = quantile(0.5),
    low = quantile(0.25),
    high = quantile(0.75),
    samples = #samples,
    cold = temperature == "cold",
    repaired = self.repaired,
  }
end

---Whether the median is known well enough, or the budget is spent.
---@param temperature Temperature
---@param budget number? seconds
---@return boolean
function Stopwatch:is_settled(temperature, budget)
  local count = #self.samples[temperature]
  if count < (self.estimate < SLOW_SAMPLE and FEWEST_SAMPLES or FEWEST_SLOW_SAMPLES) then
    return false
  end
  local timing = self:timing(temperature)
  local standard_error = 0.93 * (timing.high - timing.low) / math.sqrt(count) -- of a median
  return standard_error <= NOISE_TARGET * timing.seconds
    or self.spent[temperature] >= (budget or DEFAULT_BUDGET)
    or count >= MOST_SAMPLES
end

---@param f function
---@param options? BenchOptions
---@return Timing
function Stopwatch.bench(f, options)
  if type(f) ~= "function" then
    arguments.fail("argument 1 must be a function, not %s", core.describe(f))
  end
  options = arguments.options(
    options,
    { args = "table", cold = "boolean", host = "boolean", budget = "number" }
  )
  local given = options.args or {}
  local args = table.pack(table.unpack(given, 1, given["n"] or #given))
  local device = arguments.device_among(table.unpack(args, 1, args.n))
  local stopwatch =
    Stopwatch.new(f, args, device, { host = options.host, only_cold = options.cold })
  local cold = options.cold
    or (options.cold == nil and not options.host and not stopwatch:is_quick())
  local temperature = cold and device ~= "cpu" and "cold" or "hot"
  repeat
    stopwatch:sample(temperature)
  until stopwatch:is_settled(temperature, options.budget)
  return stopwatch:timing(temperature)
end

return Stopwatch
