-- Holds an experiment's times against those of an earlier report.
local arguments = require "arguments"
local campaign = require "experiment.campaign"
local standings = require "experiment.standings"
local text = require "report.text"

local fail = arguments.fail

local DEFAULT_MAX_SLOWDOWN = 1.1

---@class Regressions
---@field spec Setup
---@field earlier table<string, {times: table, model: string}> by case and candidate
---@field is_own boolean? whether this run replaces the report
local Regressions = {}
Regressions.__index = Regressions

---@param row Row
---@return string
local function key_of(row)
  return row.case_text .. "\0" .. text.valid(row.candidate)
end

---A report that each run replaces would otherwise make a slow row its own baseline. So there a row
---that did not pass hands on the time that it was held to.
---@param row Row
---@param is_own boolean
---@return table? times
local function times_to_beat(row, is_own)
  if is_own and row.verdict ~= "pass" then
    return row.previous_seconds and { seconds = row.previous_seconds }
  end
  return row.verdict ~= "inconclusive" and row.seconds and row or nil
end

---@param spec Setup
---@return Regressions
function Regressions.new(spec)
  local self = setmetatable({ spec = spec, earlier = {} }, Regressions)
  if not spec.previous then
    return self
  end
  local report, problem, is_own = campaign.read_previous(spec.previous)
  if problem then
    fail("previous: %s", problem)
  end
  local found = not report -- the first run has nothing to compare with
  for _, record in ipairs(report and report.experiments or {}) do
    local matches = record.name == text.valid(spec.name)
    found = found or matches
    for _, row in ipairs(matches and record.rows or {}) do
      local times = times_to_beat(row, is_own)
      self.earlier[key_of(row)] = times
        and { times = times, model = record.machines[row.machine].model }
    end
  end
  if not found then
    fail("previous: %s has no results of an experiment named '%s'", spec.previous, spec.name)
  end
  self.is_own = is_own
  return self
end

---@param row Row
---@param machine Machine that it ran on
function Regressions:judge(row, machine)
  local before, path = self.earlier[key_of(row)], self.spec.previous
  if not before then
    return
  elseif before.model ~= machine.model then
    fail("previous: %s was measured on %s, and this is %s", path, before.model, machine.model)
  elseif row.verdict ~= "pass" then
    row.previous_seconds = before.times.seconds
    return
  end
  standings.compare_with_previous(row, before.times, self.spec.max_slowdown or DEFAULT_MAX_SLOWDOWN)
  if row.verdict == "fail" and self.is_own then
    row.reason = row.reason .. ("\nTo accept the new times, delete %s."):format(path)
  end
end

return Regressions
