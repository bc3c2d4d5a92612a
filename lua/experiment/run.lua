-- Checks and times each candidate on each case.
local arguments = require "arguments"
local core = require "core"
local leaderboard = require "experiment.leaderboard"
local timing = require "experiment.bench"
local verdict = require "experiment.verdict"

---@class Experiment
---@field name string
---@field cases table[]?
---@field inputs fun(case: table): ...
---@field reference function run with the float inputs widened to f64
---@field candidates table<string, function>
---@field baseline string?
---@field rtol number?
---@field atol number?
---@field expect table<string, Verdict>?

---@class Row
---@field case table
---@field candidate string
---@field verdict Verdict
---@field reason string?
---@field seconds number?
---@field speedup number?
---@field max_diff number?

local KEYS = {
  name = "string", cases = "table", inputs = "function", reference = "function",
  candidates = "table", baseline = "string", rtol = "number", atol = "number", expect = "table",
}

---@param spec Experiment
---@return string[] names of the candidates, sorted
local function check_spec(spec)
  spec = arguments.options(spec, KEYS)
  for _, key in ipairs { "name", "inputs", "reference", "candidates" } do
    if spec[key] == nil then
      arguments.fail("needs the key '%s'", key)
    end
  end
  local names = {}
  for name, candidate in pairs(spec.candidates) do
    if type(name) ~= "string" or type(candidate) ~= "function" then
      arguments.fail("candidates must map names to functions, not %s to %s", core.describe(name), core.describe(candidate))
    end
    names[#names + 1] = name
  end
  if spec.baseline and not spec.candidates[spec.baseline] then
    arguments.fail("the baseline '%s' is not a candidate", spec.baseline)
  end
  table.sort(names)
  return names
end

---@param spec Experiment
---@param case table
---@param names string[]
---@return Row[]
local function run_case(spec, case, names)
  local findings, rows, baseline = verdict.judge(spec, case, names), {}, nil
  for i, name in ipairs(names) do
    local finding = findings[name]
    local row = { case = case, candidate = name, verdict = finding.verdict, reason = finding.reason }
    row.max_diff = finding.verdict ~= "error" and finding.max_diff or nil
    if row.verdict == "pass" then
      row.seconds = timing.bench(spec.candidates[name], { args = verdict.inputs(spec, case, 0) }).seconds
    end
    rows[i], baseline = row, name == spec.baseline and row.seconds or baseline
  end
  for _, row in ipairs(rows) do
    row.speedup = baseline and row.seconds and baseline / row.seconds
  end
  return rows
end

---@param spec Experiment
---@return {ok: boolean, rows: Row[]}
local function experiment(spec)
  local names, rows = check_spec(spec), {}
  local device = core.functions.device()
  print(("%s on %s (%s)"):format(spec.name, device, core.device_model(device)))
  for _, case in ipairs(spec.cases or { {} }) do
    local case_rows = run_case(spec, case, names)
    print(leaderboard.format(leaderboard.case_text(case), case_rows) .. "\n")
    table.move(case_rows, 1, #case_rows, #rows + 1, rows)
  end
  local ok = #rows > 0
  for _, row in ipairs(rows) do
    ok = ok and (row.verdict == "pass" or row.verdict == (spec.expect or {})[row.candidate])
  end
  if not ok then
    core.count_failed_experiment()
  end
  return { ok = ok, rows = rows }
end

return { experiment = experiment }
