-- The stored form of results, which docs/reports.md describes. Every later release must read each
-- version that was ever written: fields may be added, but none may change its meaning.
local core = require "core"
local schema = require "report.schema"
local text = require "report.text"

local format = {}

local NAME, VERSION, DEEPEST = "lunafuse-report", 1, 12
local OBJECT = {} -- as a metatable, tells the encoder that an empty table is no list

---@class Record one experiment's results
---@field name string
---@field kind "experiment"|"tuning"
---@field ok boolean?
---@field baselines string[]
---@field case_count integer
---@field machines Machine[]
---@field rows Row[] by case, then in the candidates' order
---@field sources table<string, string>? of the kernels and the candidates, when stored
---@field best string? the configuration that tuning chose

---@class Report
---@field created string
---@field ok boolean
---@field shard {index: integer, count: integer}
---@field experiments Record[]
---@field carried PastTime[]? if the report is its own `previous`: the times that this run left out

---A copy that JSON can hold.
---@param value any
---@param depth integer?
---@return any
function format.plain(value, depth)
  if type(value) == "number" or type(value) == "boolean" then
    return value
  elseif type(value) ~= "table" or depth == DEEPEST then
    return text.value(value, math.maxinteger)
  end
  local copy, count = {}, 0
  for _ in pairs(value) do
    count = count + 1
  end
  for key, member in pairs(value) do
    local in_list = count == #value and math.type(key) == "integer"
    copy[in_list and key or text.value(key)] = format.plain(member, (depth or 0) + 1)
  end
  return copy
end

---@param record Record
---@return Row[][]
function format.by_case(record)
  local cases = {}
  for i, row in ipairs(record.rows) do
    if i == 1 or row.case_index ~= record.rows[i - 1].case_index then
      cases[#cases + 1] = {}
    end
    table.insert(cases[#cases], row)
  end
  return cases
end

---The candidates in order, with the geometric mean of the times of those that passed every case.
---@param record Record
---@return {name: string, seconds: number?}[]
function format.trials(record)
  local trials, cases = {}, format.by_case(record)
  for place, rows in ipairs(cases) do
    for i, row in ipairs(rows) do
      trials[i] = trials[i] or { name = row.candidate, seconds = place == 1 and 1 or nil }
      local so_far = row.verdict == "pass" and trials[i].seconds
      trials[i].seconds = so_far and row.seconds and so_far * row.seconds ^ (1 / #cases) or nil
    end
  end
  return trials
end

---@param record Record
---@param partial boolean whether other shards have the rest of it
---@return boolean
function format.is_ok(record, partial)
  local ran = partial
  for _, row in ipairs(record.rows) do
    if row.verdict ~= "pass" and row.verdict ~= "skipped" and not row.expected then
      return false
    end
    ran = ran or row.verdict ~= "skipped"
  end
  return ran
end

---A copy of a record that holds each source once.
---@param record Record
---@return Record
function format.stored(record)
  local copy = format.plain(record)
  copy.sources = {}
  local function store(holder)
    local digest = core.digest(holder.source)
    copy.sources[digest], holder.source = holder.source, digest
  end
  for _, row in ipairs(copy.rows) do
    for _, kernel in ipairs(row.kernels or {}) do
      store(kernel)
    end
    if row.definition then
      store(row.definition)
    end
  end
  return copy
end

---@param records Record[] stored
---@param shard {index: integer, count: integer}
---@return Report
function format.assemble(records, shard)
  local ok = true
  for _, record in ipairs(records) do
    ok = ok and record.ok == true
    setmetatable(record.sources, OBJECT)
    for _, row in ipairs(record.rows) do
      setmetatable(row.case, OBJECT)
    end
  end
  return {
    format = NAME,
    format_version = VERSION,
    created = core.date(),
    ok = ok,
    shard = shard,
    experiments = records,
  }
end

---@param report Report
---@return string
function format.render(report)
  return core.encode_json(report, true) .. "\n"
end

---@param json string
---@return Report? report, string? problem
function format.parse(json)
  local report, problem = core.decode_json(json)
  if not report or report.format ~= NAME then
    return nil, "not a lunafuse report" .. (problem and ": " .. problem or "")
  elseif report.format_version ~= VERSION then
    return nil,
      ("its format version is %s, and this release reads up to %d; update lunafuse"):format(
        core.describe(report.format_version),
        VERSION
      )
  end
  local found = schema.find_damage(report)
  if found then
    return nil, "the report is damaged at " .. found
  end
  return report
end

return format
