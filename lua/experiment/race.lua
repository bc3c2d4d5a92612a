-- Times a case's candidates against each other.
local Rotation = require "experiment.rotation"
local Stopwatch = require "experiment.stopwatch"
local core = require "core"
local inputs = require "experiment.inputs"
local text = require "report.text"

local race = {}

local TIME_BUDGET = 0.05
-- The cold time of a case that moves less is mostly the timer's own.
local LEAST_COLD_BYTES = 8 << 20
-- A GPU that is kept busy reaches its power limit and lowers its clock, sooner or later as it is
-- warmer or cooler. So it rests between samples.
local REST_FACTOR, LONGEST_REST = 3, 0.05

---Candidates take turns, and each round starts with another, so that drift in the clocks and the
---wake of one candidate fall on all alike.
---@param contest Contest
---@param temperature Temperature
---@param budget number
---@param wanted fun(stopwatch: Stopwatch): boolean
local function sample_in_turns(contest, temperature, budget, wanted)
  local round, unsettled = 0, true
  while unsettled and not contest.lost do
    round, unsettled = round + 1, false
    contest:each_standing("timing", function(entrant)
      local stopwatch = entrant.stopwatch
      if stopwatch and wanted(stopwatch) and not stopwatch:is_settled(temperature, budget) then
        unsettled = true
        local started = core.clock()
        entrant:supervised(function()
          stopwatch:sample(temperature)
        end)
        if contest.device ~= "cpu" and not stopwatch:is_quick() then
          core.rest(math.min(REST_FACTOR * (core.clock() - started), LONGEST_REST))
        end
      end
    end, round)
  end
end

---@param stopwatch Stopwatch
---@param temperature Temperature
---@return table the fields of a row that hold times
local function times_of(stopwatch, temperature)
  local timing = stopwatch:timing(temperature)
  local times = { seconds = timing.seconds, low = timing.low, high = timing.high }
  times.samples, times.timing, times.repaired = timing.samples, temperature, timing.repaired
  for name, samples in pairs(stopwatch.samples) do
    times[name .. "_seconds"] = #samples > 0 and stopwatch:timing(name).seconds or nil
  end
  return times
end

---@param entrant Entrant
---@param draw Draw
---@param copy InputCopy
---@param rotation Rotation?
---@return string? reason
local function warm_up(entrant, draw, copy, rotation)
  entrant.stopwatch = entrant:supervised(function()
    local options = { warm = true, rotation = rotation }
    return Stopwatch.new(entrant.f, copy.values, entrant.device, options)
  end)
  local returned = entrant:supervised(function()
    return select(2, entrant.stopwatch:measure "hot")
  end)
  local reason = draw.is_random and inputs.damage(copy, draw.written)
    or not draw.is_random and entrant:verdict_on(returned, copy, draw)
  return reason and "while it is timed, " .. reason or nil
end

---All share one copy, so that it lies at the same addresses for each. If one of them breaks it, the
---others start again on a new one.
---@param contest Contest
---@param draw Draw
---@param temperature Temperature
---@return InputCopy
local function warm_up_all(contest, draw, temperature)
  local copy, is_broken = contest:guarded_copy(draw.inputs), false
  local rotation = Rotation.new(copy, draw.written, contest.device)
  local model = core.describe_machine(contest.device).model
  local form = table.concat({ model, text.case(contest.case), temperature, copy.form }, " ")
  contest:each_standing("warming up", function(entrant)
    entrant.times = contest.store and contest.store.find(entrant, form)
    is_broken = is_broken or inputs.breakage(copy) ~= nil
    if not (entrant.times or is_broken) then
      return warm_up(entrant, draw, inputs.copy(draw.inputs, copy), rotation)
    end
  end)
  if contest:goes_on() and inputs.breakage(copy) then
    return warm_up_all(contest, draw, temperature)
  end
  return copy
end

---Gives each candidate that stands its `times`.
---@param contest Contest
---@param draw Draw
---@return InputCopy timed_on
function race.run(contest, draw)
  local on_gpu, wanted = contest.device ~= "cpu", contest.spec.cold
  local cold = on_gpu and (wanted or wanted == nil and draw.bytes >= LEAST_COLD_BYTES)
  local temperature = cold and "cold" or "hot"
  local copy = warm_up_all(contest, draw, temperature)
  sample_in_turns(contest, temperature, TIME_BUDGET, function()
    return true
  end)
  if on_gpu then
    sample_in_turns(contest, cold and "hot" or "cold", 0, function(stopwatch)
      return not stopwatch:is_long()
    end)
  end
  contest:each_standing("timing", function(entrant)
    local stopwatch = entrant.stopwatch
    local times = stopwatch and times_of(stopwatch, temperature) or entrant.times --[[@as table]]
    if contest.store and stopwatch then
      contest.store.add(entrant, times_of(stopwatch, temperature))
    end
    times.kept = not stopwatch or nil
    times.flops, times.bytes = contest.flops or draw.flops, draw.bytes
    times.dtype = draw.answers[1].dtype
    entrant.times, entrant.is_gated = times, stopwatch ~= nil and stopwatch.gated
    entrant.stopwatch = nil -- which holds memory
    copy = contest:guarded_copy(draw.inputs, copy)
    local work = entrant:time_once(copy, draw.seed).work
    entrant.lessened_work = work < entrant.work and work or nil
  end)
  return copy
end

return race
