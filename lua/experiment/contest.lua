-- One case: checks the candidates, times those that pass, and checks them again.
local Draws = require "experiment.draws"
local Entrant = require "experiment.entrant"
local Stopwatch = require "experiment.stopwatch"
local campaign = require "experiment.campaign"
local core = require "core"
local inputs = require "experiment.inputs"
local progress = require "experiment.progress"
local text = require "report.text"

local DRAWS, TIME_BUDGET = 3, 0.05
-- The cold time of a case that moves less is mostly the timer's own.
local LEAST_COLD_BYTES = 8 << 20
-- A GPU that is kept busy reaches its power limit and lowers its clock, sooner or later as it is
-- warmer or cooler. So it rests between samples.
local REST_FACTOR, LONGEST_REST = 3, 0.05

---@class Candidate
---@field name string
---@field f function?
---@field problem string? why there is no function

---@class TimingStore keeps times from one run to the next
---@field find fun(entrant: Entrant, form: string): table?
---@field add fun(entrant: Entrant, times: table)

---@class Contest
---@field spec Setup
---@field case table
---@field title string for the progress line
---@field key string its place in the script's journal
---@field device string the default one, until the inputs say otherwise
---@field seed integer
---@field flops number? as the script counts them
---@field store TimingStore?
---@field entrants Entrant[]
---@field lost boolean?
local Contest = {}
Contest.__index = Contest

---A lost device fails every wait.
---@return boolean
function Contest:notice_loss()
  self.lost = not core.supervise(0, 0, "", function() end)
  return self.lost
end

---@param stage string
---@param activity fun(entrant: Entrant): string?, Verdict?
---@param first integer? the entrant to start with
function Contest:each_standing(stage, activity, first)
  local count = #self.entrants
  for i = 1, count do
    local entrant = self.entrants[(i + (first or 1) - 2) % count + 1]
    if entrant.row.verdict == "pass" and not self.lost then
      progress.show(self.title, stage, entrant.row.candidate)
      entrant:attempt(activity)
      if entrant.row.verdict == "error" and self:notice_loss() then
        campaign.restart_without(entrant.key, entrant.row.reason)
      end
    end
  end
end

---@return boolean
function Contest:goes_on()
  for _, entrant in ipairs(self.entrants) do
    if entrant.row.verdict == "pass" then
      return not self.lost
    end
  end
  return false
end

---@param draw Draw
---@return InputCopy
function Contest:guarded_copy(draw)
  local copy
  core.observe(self.device, function()
    copy = inputs.copy(draw.inputs)
  end)
  return copy
end

---Candidates take turns, and each round starts with another, so that drift in the clocks and the
---wake of one candidate fall on all alike.
---@param temperature Temperature
---@param budget number
---@param wanted fun(stopwatch: Stopwatch): boolean
function Contest:sample_in_turns(temperature, budget, wanted)
  local round, unsettled = 0, true
  while unsettled and not self.lost do
    round, unsettled = round + 1, false
    self:each_standing("timing", function(entrant)
      local stopwatch = entrant.stopwatch
      if stopwatch and wanted(stopwatch) and not stopwatch:is_settled(temperature, budget) then
        unsettled = true
        local started = core.clock()
        entrant:supervised(function()
          stopwatch:sample(temperature)
        end)
        if self.device ~= "cpu" and not stopwatch:is_quick() then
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
  times.samples, times.timing = timing.samples, temperature
  for name, samples in pairs(stopwatch.samples) do
    times[name .. "_seconds"] = #samples > 0 and stopwatch:timing(name).seconds or nil
  end
  return times
end

---@param draw Draw
---@return Temperature
function Contest:temperature(draw)
  local cold = self.spec.cold or (self.spec.cold == nil and draw.bytes >= LEAST_COLD_BYTES)
  return cold and self.device ~= "cpu" and "cold" or "hot"
end

---@param timed Draw
---@param fresh Draw for the last check
function Contest:time(timed, fresh)
  local temperature, kept = self:temperature(timed), {}
  local first_copy, model = self:guarded_copy(timed), core.describe_machine(self.device).model
  local form = table.concat({ model, text.case(self.case), temperature, first_copy.form }, " ")
  local shared = first_copy ---@type InputCopy?
  self:each_standing("warming up", function(entrant)
    kept[entrant] = self.store and self.store.find(entrant, form)
    -- All share one copy, so that it lies at the same addresses for each, until one harms it.
    local copy = shared or self:guarded_copy(timed)
    entrant.timed_on = copy
    if kept[entrant] then
      return nil
    end
    shared = nil
    entrant.stopwatch = entrant:supervised(function()
      return Stopwatch.new(entrant.f, copy.values, self.device, { warm = true })
    end)
    local outputs = entrant:supervised(function()
      return select(2, entrant.stopwatch:measure "hot")
    end)
    local damage = inputs.damage(copy)
    shared = not damage and copy or nil
    local reason = damage or not timed.is_random and entrant:judge_outputs(outputs, timed)
    return reason and "while it is timed, " .. reason or nil
  end)

  self:sample_in_turns(temperature, TIME_BUDGET, function()
    return true
  end)
  if self.device ~= "cpu" then
    self:sample_in_turns(temperature == "hot" and "cold" or "hot", 0, function(stopwatch)
      return not stopwatch:is_long() -- the cache makes no difference to a long call
    end)
  end
  self:each_standing("checking again", function(entrant)
    return entrant:check_again(fresh, timed)
  end)

  self:each_standing("ranking", function(entrant)
    local times = kept[entrant] or times_of(entrant.stopwatch, temperature)
    for key, value in pairs(times) do
      entrant.row[key] = value
    end
    entrant.row.kept = kept[entrant] and true
    entrant.row.flops = self.flops or timed.flops
    entrant.row.bytes, entrant.row.dtype = timed.bytes, timed.answers[1].dtype
    if self.store then
      self.store.add(entrant, times)
    end
  end)
end

function Contest:run()
  local draws, draw = Draws.new(self.spec, self.case, self.seed), nil
  for _ = 1, DRAWS do
    if not self:goes_on() then
      return
    end
    progress.show(self.title, "running", "the reference")
    draw = draws:next(draw)
    self.device = draw.device
    self:each_standing("checking", function(entrant)
      entrant.device = self.device
      return entrant:check(draw, self:guarded_copy(draw))
    end)
  end
  ---@cast draw Draw
  local weakness = draws:weakness(draw)
  local fresh = not weakness and self:goes_on() and draws:next_unlike(draw)
  if fresh then
    return self:time(draw, fresh)
  end
  self:each_standing("checking", function()
    return weakness or "the answer never changes, so a stored one would match too", "inconclusive"
  end)
end

---@param contest Contest with no entrants yet
---@param candidates Candidate[]
---@return Row[]
local function hold(contest, candidates)
  setmetatable(contest, Contest)
  local rows = {}
  contest.entrants = {}
  for i, candidate in ipairs(candidates) do
    rows[i] = { candidate = candidate.name, verdict = "pass" }
    local entrant = Entrant.new {
      f = candidate.f,
      row = rows[i],
      spec = contest.spec,
      device = contest.device,
      key = contest.key .. "/" .. i,
    }
    local problem = candidate.problem or campaign.recall(entrant.key)
    if problem then
      entrant:retire("error", problem)
    end
    contest.entrants[i] = entrant
  end
  if not contest:notice_loss() then
    contest:run()
  end
  for _, entrant in ipairs(contest.entrants) do
    entrant.row.device = contest.device
    if entrant.row.verdict == "pass" and not entrant.row.seconds then
      entrant:retire("error", "not run: the device was lost to an earlier candidate")
    end
  end
  return rows
end

return { hold = hold }
