-- After the timing: gives the tensors that were timed new values, to find answers that were kept.
local core = require "core"
local inputs = require "experiment.inputs"
local text = require "report.text"

local recheck = {}

-- A cache that host code or a kernel looks up shows only in the time. Slow calls may be noise, so a
-- candidate fails only if it is this much slower on new values in nearly all of many trials.
local CACHE_FACTOR, CACHE_SLACK, TRIALS, MOST_MISSES = 1.5, 20e-6, 16, 2
-- Bit n tells whether trial n starts with the new values. A busy machine stalls calls in a rhythm,
-- so the order has none.
local TRIAL_ORDER = 0x6996

---A draw on which no kept answer is right, in the tensors of `copy`. Where the script's inputs
---never change, they are altered: the floats first, as integers are often indices or sizes.
---@param contest Contest
---@param copy InputCopy
---@param doubts table<Evidence, string>
---@return Draw? draw unless there is none
local function unlike_the_others(contest, copy, doubts)
  local function unchanged_for(draw)
    local list = {}
    for _, evidence in ipairs(contest.evidence) do
      list[#list + 1] = not doubts[evidence] and not evidence:is_outdated_by(draw) and evidence
        or nil
    end
    return list
  end
  local draws = contest.draws
  local draw = draws:answer_in_place(copy) ---@type Draw?
  local unchanged = unchanged_for(draw)
  for _, floats_only in ipairs { true, false } do
    if #unchanged > 0 then
      draw = nil
      pcall(function()
        core.swap_random_state(draws:next_seed(), 0)
        inputs.alter(copy, floats_only)
        draw = draws:answer_in_place(copy)
        draw.stale, unchanged = unchanged[1]:samples(), unchanged_for(draw)
      end)
    end
  end
  for _, evidence in ipairs(unchanged) do
    doubts[evidence] = "the answer never changes, so a stored one would match too"
  end
  return draw
end

---@param first TimedCall on new values
---@param again TimedCall on the same
---@return boolean
local function is_faster_again(first, again)
  return first.seconds > CACHE_FACTOR * again.seconds + CACHE_SLACK
end

---@class Recheck
---@field contest Contest
---@field copy InputCopy the tensors that were timed
---@field draw Draw
---@field decoy table? packed: other inputs than the draw's
local Recheck = {}
Recheck.__index = Recheck

---@param values table packed
---@return InputCopy
function Recheck:fill(values)
  self.copy = self.contest:guarded_copy(values, self.copy)
  return self.copy
end

---@param entrant Entrant
---@return TimedCall call, string? reason, Verdict?
function Recheck:judge_timed_call(entrant)
  local call = entrant:time_once(self:fill(self.draw.inputs), self.draw.seed)
  local reason, verdict = entrant:verdict_on(call.returned, self.copy, self.draw)
  call.returned = nil
  return call, reason, verdict
end

---@param entrant Entrant
---@param values table packed
---@return TimedCall
function Recheck:time_on(entrant, values)
  local call = entrant:time_once(self:fill(values), self.draw.seed)
  call.returned = nil
  return call
end

---Inputs that no candidate has seen. Only the script's own are sure to be safe for a kernel.
---@return table packed
function Recheck:unseen_values()
  inputs.forget_originals(self.copy)
  self.decoy = nil
  local values = self.contest.draws:values()
  if not self.draw.stale then
    return values
  end
  local altered = inputs.copy(values)
  inputs.alter(altered, true)
  return altered.values
end

---Both kinds of call come second after a draw, so that they differ in nothing else.
---@param entrant Entrant
---@param is_new boolean whether it has yet to see the values that it is timed on
---@return TimedCall
function Recheck:time_after_a_draw(entrant, is_new)
  local values = self:unseen_values()
  self:time_on(entrant, is_new and self.draw.inputs or values)
  return self:time_on(entrant, values)
end

---@param entrant Entrant that was faster on values that it had seen
---@return string? reason
function Recheck:confirm_cache(entrant)
  local misses, reason = 0, nil
  for trial = 0, TRIALS - 1 do
    local starts_new = TRIAL_ORDER >> trial & 1 == 1
    local first = self:time_after_a_draw(entrant, starts_new)
    local second = self:time_after_a_draw(entrant, not starts_new)
    local new, seen = starts_new and first or second, starts_new and second or first
    if is_faster_again(new, seen) then
      local words = "it keeps answers: it takes %s on new inputs, and %s on ones that it has seen"
      reason = words:format(text.duration(new.seconds), text.duration(seen.seconds))
    elseif misses == MOST_MISSES then
      return nil
    else
      misses = misses + 1
    end
  end
  return reason
end

---An answer kept for the tensors is now wrong, and one kept for the values shows as a second call
---that does less.
---@param entrant Entrant
---@return string? reason, Verdict?
function Recheck:check(entrant)
  local first, reason, verdict = self:judge_timed_call(entrant)
  local again
  if not reason then
    again, reason, verdict = self:judge_timed_call(entrant)
  end
  if not reason then
    reason, verdict = entrant:check(self.draw, self:fill(self.draw.inputs))
  end
  if reason then
    return reason, verdict
  elseif math.min(again.work, entrant.lessened_work or again.work) < first.work then
    return "it does less work on inputs that it has seen before, so its time means nothing"
  elseif again.work < entrant.work then
    return "it does less work when it is timed than when it is checked"
  end
  return entrant.judge:direction(self.draw)
    or is_faster_again(first, again) and self:confirm_cache(entrant)
    or nil
end

---@param contest Contest
---@param timed_on InputCopy
---@param doubts table<Evidence, string> why a match proves nothing; it may add to them
function recheck.run(contest, timed_on, doubts)
  inputs.forget_originals(timed_on)
  local self = setmetatable({ contest = contest, copy = timed_on }, Recheck)
  local draw = unlike_the_others(contest, self:fill(contest.draws:values()), doubts)
  if not draw then
    return
  end
  self.draw = draw
  contest:each_standing("checking again", function(entrant)
    local reason, verdict = self:check(entrant)
    if verdict == "inconclusive" then
      entrant.judge.doubt = "after timing, " .. reason
    elseif reason then
      return "after timing, " .. reason
    end
    -- Other values come last, so that the next candidate does not find its answer left in memory.
    if entrant ~= contest.entrants[#contest.entrants] then
      self.decoy = self.decoy or contest.draws:values()
      self:time_on(entrant, self.decoy)
    end
  end)
end

return recheck
