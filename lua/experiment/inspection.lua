-- --sanitize and --profile. For each row the host runs the script again under one of NVIDIA's
-- tools. That run takes the finished cases from the journal, calls the one candidate, and ends.
local Draws = require "experiment.draws"
local campaign = require "experiment.campaign"
local core = require "core"
local counters = require "report.counters"
local inputs = require "experiment.inputs"
local progress = require "experiment.progress"
local schema = require "report.schema"

local inspection = {}

local CALLED = "lunafuse: the candidate was called"
local MOST_LINES = 5

-- The padding keeps an overrun from landing in the next allocation. randn's kernel fills a few
-- values past a tensor, which the pool allows for.
local SANITIZER = "compute-sanitizer --padding 4096 --print-limit 1 --show-backtrace no "
  .. "--report-api-errors no --kernel-name-exclude kne=normal_values"
local PROFILER = "ncu --profile-from-start off --clock-control none --set full --launch-count 16 "
  .. "--csv --page raw --print-units base --force-overwrite --export"

---In the run under the tool: calls the candidate that was asked for, and does not return.
---@param contest Contest
---@param candidates Candidate[]
function inspection.serve(contest, candidates)
  local request = campaign.inspection_request() --[[@as table]]
  if request.case == contest.key then
    local f = candidates[request.row].f --[[@as function]]
    local values = Draws.new(contest.spec, contest.case, contest.seed):values()
    local function call()
      local copy = inputs.copy(values).values
      return function()
        f(table.unpack(copy, 1, copy.n))
      end
    end
    if request.tool == "sanitize" then
      core.allocate_exactly(request.device)
    else
      call()() -- so that what it does only once is not in the profile
    end
    core.profile(request.device, call())
    print(CALLED)
  end
  core.restart()
end

---@param contest Contest
---@param row Row
---@param request table
---@param command string
---@param last_word string?
---@return string output
local function run_under(contest, row, request, command, last_word)
  local words = {}
  for word in command:gmatch "%S+" do
    words[#words + 1] = word
  end
  words[#words + 1] = last_word
  request.case, request.device = contest.key, row.device
  progress.show(contest.title, "running " .. words[1] .. " on", row.candidate)
  return core.rerun(campaign.line(campaign.INSPECTION, request), table.unpack(words))
end

---@param output string of a run that went wrong
---@return string
local function trouble_in(output)
  return output:match "==ERROR== ([^\n]*)"
    or output:match "========= Error: ([^\n]*)"
    or output:match "\nlunafuse: ([^\n]*)"
    or output:match "([^\n]+)%s*$"
    or "it printed nothing"
end

---@param output string
---@return string? finding the first lines of compute-sanitizer's first error
local function first_finding(output)
  local lines = {}
  for line in output:gmatch "========= ?([^\n]*)" do
    if #lines == MOST_LINES or #lines > 0 and not line:find "^ +%S" then
      break
    end
    local is_finding = #lines > 0 or line:find "%S" and not line:find "^COMPUTE%-SANITIZER"
    lines[#lines + 1] = is_finding and line:match "^%s*(.*)" or nil
  end
  local count = tonumber(output:match "ERROR SUMMARY: (%d+) error") or 0
  local is_the_tools = #lines == 0 or lines[1]:find "^Error: "
  return count > 0 and not is_the_tools and table.concat(lines, "\n  ") or nil
end

---A row that could not be checked is no pass.
---@param contest Contest
---@param row Row
---@param number integer
local function sanitize(contest, row, number)
  local output = run_under(contest, row, { tool = "sanitize", row = number }, SANITIZER)
  local finding = first_finding(output)
  local is_clean = output:find(CALLED, 1, true) and output:find "ERROR SUMMARY: 0 "
  row.sanitized = is_clean and true or nil
  local is_standing = row.verdict == "pass" or row.verdict == "inconclusive"
  if finding then
    row.reason = (is_standing and "" or row.reason .. "\n") .. "compute-sanitizer: " .. finding
    row.verdict = is_standing and "fail" or row.verdict
  elseif is_standing and not row.sanitized then
    row.verdict, row.reason = "error", "not sanitized: " .. trouble_in(output)
  end
  if is_standing and not row.sanitized then
    for field in pairs(schema.read_times(row) or {}) do
      row[field] = nil
    end
  end
end

---@param contest Contest
---@param row Row
---@param number integer
---@param folder string
local function profile(contest, row, number, folder)
  local name = ("%s-%d-%s"):format(contest.key, number, row.candidate:sub(1, 60))
  local path = ("%s/%s.ncu-rep"):format(folder, name:gsub("[^%w_=.-]+", "-"))
  local request = { tool = "profile", row = number }
  local output = run_under(contest, row, request, PROFILER, (path:gsub("%%", "%%%%")))
  local kernels = counters.parse(output)
  if #kernels > 0 then
    row.profile = { report = path, kernels = kernels }
  else
    local launched_none = output:find(CALLED, 1, true) and not output:find "==ERROR=="
    local trouble = launched_none and "it launches no kernel" or trouble_in(output)
    row.reason = "not profiled: " .. trouble
  end
end

---Adds to a case's rows what the tools that were asked for find.
---@param contest Contest
---@param candidates Candidate[]
---@param rows Row[]
function inspection.add(contest, candidates, rows)
  local wanted = campaign.inspections()
  for number, row in ipairs(rows) do
    local may_hang = row.verdict == "error" and row.reason:find "timeout"
    if wanted.sanitize and candidates[number].f and row.verdict ~= "skipped" and not may_hang then
      sanitize(contest, row, number)
    end
    if wanted.profile_folder and row.verdict == "pass" then
      profile(contest, row, number, wanted.profile_folder)
    end
  end
end

return inspection
