-- Checks the table that describes an experiment or a tuning run.
local arguments = require "arguments"
local core = require "core"
local schema = require "report.schema"
local text = require "report.text"
local tolerance = require "experiment.tolerance"

local fail = arguments.fail

local description = {}

local LOWER_PRECISIONS = { tf32 = true, f16 = true, bf16 = true }
local COMMON_KEYS = {
  name = "string",
  cases = "table",
  inputs = "function",
  reference = "function",
  baseline = "string or table",
  rtol = "number",
  atol = "number",
  timeout = "number",
  expect = "table",
  previous = "string",
  max_slowdown = "number",
  cold = "boolean",
  flops = "function",
  prepare = "function",
  writes = "table",
  precision = "table",
}

---@param list table
---@param what string
---@param member string the Lua type of each
local function check_list(list, what, member)
  local count = 0
  for key, value in pairs(list) do
    count = count + 1
    if math.type(key) ~= "integer" or type(value) ~= member then
      fail(
        "%s must be a list of %ss, but has %s = %s",
        what,
        member,
        core.describe(key),
        core.describe(value)
      )
    end
  end
  if count == 0 or count ~= #list then
    fail("%s %s", what, count == 0 and "is empty" or "has a nil in it")
  end
end

---@param writes table
local function check_writes(writes)
  local seen = {}
  if next(writes) then
    check_list(writes, "writes", "number")
  end
  for _, place in ipairs(writes) do
    if not math.tointeger(place) or place < 1 or seen[place] then
      fail("writes must list inputs by their places, from 1 and each once, but has %s", place)
    end
    seen[place] = true
  end
end

---Checks all that does not depend on the candidates.
---@param spec any
---@param own_keys table<string, string> besides the common ones
---@param needed string[] those of them that must be there
function description.check(spec, own_keys, needed)
  for key, types in pairs(COMMON_KEYS) do
    own_keys[key] = types
  end
  spec = arguments.options(spec, own_keys)
  for _, key in ipairs { "name", "inputs", "reference", table.unpack(needed) } do
    if spec[key] == nil then
      fail("needs the key '%s'", key)
    end
  end
  check_list(spec.cases or { {} }, "cases", "table")
  check_writes(spec.writes or {})
  tolerance.check(spec)
  local timeout, max_slowdown = spec.timeout or 1, spec.max_slowdown or 1
  if timeout <= 0 or timeout ~= timeout then
    fail("timeout must be a positive number of seconds, not %s", core.describe(timeout))
  elseif max_slowdown < 1 or max_slowdown ~= max_slowdown then
    fail(
      "max_slowdown is a ratio of times, such as 1.1 for 10%% slower, not %s",
      core.describe(max_slowdown)
    )
  elseif spec.max_slowdown and not spec.previous then
    fail "max_slowdown needs the key 'previous', the report to compare with"
  end
end

---@param spec Setup
---@param candidates Candidate[]
---@return string[] baselines
function description.check_names(spec, candidates)
  local known = {}
  for _, candidate in ipairs(candidates) do
    known[candidate.name] = true
  end
  local baselines = type(spec.baseline) == "string" and { spec.baseline } or spec.baseline
  ---@cast baselines string[]?
  if baselines then
    check_list(baselines, "baseline", "string")
  end
  for _, name in ipairs(baselines or {}) do
    if not known[name] then
      fail("the baseline '%s' is not a candidate", name)
    end
  end
  for name, verdict in pairs(spec.expect or {}) do
    if not known[name] then
      fail("expect names %s, which is not a candidate", core.describe(name))
    elseif not schema.VERDICTS[verdict] then
      fail(
        "expect has %s; the verdicts are %s",
        core.describe(verdict),
        table.concat(text.sorted_keys(schema.VERDICTS), ", ")
      )
    end
  end
  for name, precision in pairs(spec.precision or {}) do
    if not known[name] then
      fail("precision names %s, which is not a candidate", core.describe(name))
    elseif not LOWER_PRECISIONS[precision] then
      fail("precision has %s; the choices are tf32, f16 and bf16", core.describe(precision))
    end
  end
  return baselines or {}
end

return description
