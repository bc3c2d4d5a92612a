-- lf.experiment: takes a description, holds a contest on each case, and reports.
local arguments = require "arguments"
local campaign = require "experiment.campaign"
local contest = require "experiment.contest"
local core = require "core"
local description = require "experiment.description"
local format = require "report.format"
local progress = require "experiment.progress"
local standings = require "experiment.standings"
local terminal = require "report.terminal"
local text = require "report.text"

local fail = arguments.fail

local run = {}

local DEFAULT_MAX_SLOWDOWN = 1.1

---@param spec Setup
---@return table<string, {row: Row, model: string}> by the case's text and the candidate's name
local function previous_rows(spec)
  if not spec.previous then
    return {}
  end
  local report, problem = campaign.read_report(spec.previous)
  local rows, found = {}, false
  for _, record in ipairs((report or fail("previous: %s", problem)).experiments) do
    local matches = record.name == text.valid(spec.name)
    found = found or matches
    for _, row in ipairs(matches and record.rows or {}) do
      rows[row.case_text .. "\0" .. row.candidate] = row.verdict ~= "inconclusive"
        and row.seconds
        and { row = row, model = record.machines[row.machine].model }
    end
  end
  if not found then
    fail("previous: %s has no results of an experiment named '%s'", spec.previous, spec.name)
  end
  return rows
end

---@class Plan an experiment whose description has been checked
---@field spec Setup
---@field candidates Candidate[]
---@field tuning {store: TimingStore, conclude: fun(record: Record)}?

---@param plan Plan
---@param record Record
---@param previous table<string, {row: Row, model: string}>
---@param rows Row[] of one case
local function score(plan, record, previous, rows)
  for _, row in ipairs(rows) do
    local before = previous[row.case_text .. "\0" .. text.valid(row.candidate)]
    local machine = record.machines[row.machine]
    if row.seconds then
      standings.add_rates(row, machine)
    end
    if before and before.model ~= machine.model then
      fail(
        "previous: %s was measured on %s, and this is %s",
        plan.spec.previous,
        before.model,
        machine.model
      )
    elseif before and row.verdict == "pass" then
      standings.compare_with_previous(
        row,
        before.row,
        plan.spec.max_slowdown or DEFAULT_MAX_SLOWDOWN
      )
    end
    -- Tuning is expected to try configurations that do not compile or launch.
    local expected = (plan.spec.expect or {})[row.candidate] or plan.tuning and "error"
    row.expected = row.verdict ~= "pass" and row.verdict == expected or nil
  end
  standings.rank(rows)
  standings.add_speedups(rows, record.baselines)
end

---@param record Record
---@param device string
---@return integer its place among the record's machines, to which it is added if need be
local function machine_number(record, device)
  local machines, place = record.machines, 1
  while machines[place] and machines[place].device ~= device do
    place = place + 1
  end
  machines[place] = machines[place] or core.describe_machine(device)
  return place
end

---@param spec Setup
---@param case table
---@return number?
local function count_flops(spec, case)
  local flops = spec.flops and spec.flops(case)
  if flops and not (type(flops) == "number" and flops >= 0) then
    fail("flops must return a number of operations, not %s", core.describe(flops))
  end
  return flops
end

---@param plan Plan
---@param record Record
---@param seed integer
local function run_cases(plan, record, seed)
  local spec, key = plan.spec, campaign.next_key()
  local previous = previous_rows(spec)
  for index, case in ipairs(spec.cases or { {} }) do
    -- Every shard needs the outcome of tuning, so each does all of it.
    if plan.tuning or campaign.takes_next_case() then
      local case_key, case_text = key .. "/" .. index, text.case(case)
      local rows = campaign.recall(case_key)
      if not rows then
        rows = contest.hold({
          spec = spec,
          case = case,
          key = case_key,
          device = core.functions.device(),
          seed = seed,
          flops = count_flops(spec, case),
          title = ("%s, case %d of %d"):format(spec.name, index, record.case_count),
          store = plan.tuning and plan.tuning.store,
          entrants = {},
        }, plan.candidates)
        campaign.keep(case_key, rows)
      end
      local machine = machine_number(record, rows[1].device)
      for i, row in ipairs(rows) do
        row.candidate, row.case, row.machine = plan.candidates[i].name, case, machine
        row.case_text, row.case_index = case_text, index
      end
      score(plan, record, previous, rows)
      progress.clear()
      local heading = #record.rows == 0 and terminal.heading(record) .. "\n" or ""
      print(heading .. terminal.leaderboard(record, rows, core.wants_colour()))
      table.move(rows, 1, #rows, #record.rows + 1, record.rows)
    end
  end
end

---@param plan Plan
---@return Result
function run.carry_out(plan)
  local spec = plan.spec
  local record = {
    name = spec.name,
    kind = plan.tuning and "tuning" or "experiment",
    rows = {},
    baselines = description.check_names(spec, plan.candidates),
    case_count = #(spec.cases or { {} }),
    machines = {},
  }
  -- The script's random numbers go on as if there had been no experiment, which also makes them the
  -- same in every shard and after a restart.
  local seed, offset = core.swap_random_state()
  local _ <close> = setmetatable({}, {
    __close = function()
      core.swap_random_state(seed, offset)
      progress.clear()
    end,
  })
  run_cases(plan, record, seed)
  record.ok = format.is_ok(record, campaign.is_partial() and not plan.tuning)
  if plan.tuning then
    plan.tuning.conclude(record)
  end
  print(terminal.conclusion(record, core.wants_colour()))
  campaign.add(record)
  return { ok = record.ok, rows = record.rows }
end

---@param spec Experiment
---@return Result
function run.experiment(spec)
  description.check(spec, { candidates = "table" }, { "candidates" })
  local candidates = {}
  for name, f in pairs(spec.candidates) do
    if type(name) ~= "string" or type(f) ~= "function" then
      fail(
        "candidates must map names to functions, not %s to %s",
        core.describe(name),
        core.describe(f)
      )
    end
    candidates[#candidates + 1] = { name = name, f = f }
  end
  if #candidates == 0 then
    fail "candidates is empty"
  end
  table.sort(candidates, function(a, b)
    return a.name < b.name
  end)
  local result = run.carry_out { spec = spec, candidates = candidates }
  return result
end

return run
