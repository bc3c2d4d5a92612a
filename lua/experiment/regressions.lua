-- Holds an experiment's times against those of an earlier report.
local arguments = require "arguments"
local campaign = require "experiment.campaign"
local history = require "report.history"
local standings = require "experiment.standings"
local text = require "report.text"

local fail = arguments.fail

local DEFAULT_MAX_SLOWDOWN = 1.1

---@class Regressions
---@field spec Setup
---@field earlier table<string, PastTime>
---@field is_own boolean? whether this run replaces the report
local Regressions = {}
Regressions.__index = Regressions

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
  self.earlier = report and history.times(report, is_own) or {}
  local found = is_own -- an experiment's first run has nothing to compare with
  for _, record in ipairs(report and report.experiments or {}) do
    found = found or record.name == text.valid(spec.name)
  end
  for _, time in pairs(self.earlier) do
    found = found or time.experiment == text.valid(spec.name)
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
  local key = history.key(text.valid(self.spec.name), row.case_text, text.valid(row.candidate))
  local before, path = self.earlier[key], self.spec.previous
  if not before then
    return
  elseif before.model ~= machine.model then
    fail("previous: %s was measured on %s, and this is %s", path, before.model, machine.model)
  elseif row.verdict ~= "pass" then
    row.previous_seconds = before.seconds
    return
  end
  standings.compare_with_previous(row, before, self.spec.max_slowdown or DEFAULT_MAX_SLOWDOWN)
  if row.verdict == "fail" and self.is_own then
    row.reason = row.reason .. ("\nTo accept the new times, delete %s."):format(path)
  end
end

return Regressions
