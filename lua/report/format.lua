-- The stored form of results, which docs/reports.md describes. Every later release must read each
-- version that was ever written: fields may be added, but none may change its meaning.
local core = require "core"
local text = require "report.text"

local format = {}

local NAME, VERSION, DEEPEST = "lunafuse-report", 1, 12
local OBJECT = {} -- as a metatable, tells the encoder that an empty table is no list

format.VERDICTS = { pass = true, fail = true, inconclusive = true, error = true, skipped = true }

---@class Record one experiment's results
---@field name string
---@field kind "experiment"|"tuning"
---@field ok boolean?
---@field baselines string[]
---@field case_count integer
---@field machines Machine[]
---@field rows Row[] by case, then in the candidates' order
---@field sources table<string, string>? of the kernels, when stored
---@field best string? the configuration that tuning chose

---@class Report
---@field created string
---@field ok boolean
---@field shard {index: integer, count: integer}
---@field experiments Record[]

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

---A copy of a record that holds each kernel's source once.
---@param record Record
---@return Record
function format.stored(record)
  local copy = format.plain(record)
  copy.sources = {}
  for _, row in ipairs(copy.rows) do
    for _, kernel in ipairs(row.kernels or {}) do
      local digest = core.digest(kernel.source)
      copy.sources[digest], kernel.source = kernel.source, digest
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

-- A shape is a type's name, with ? if it may be absent; a table of fields' shapes; or, under the
-- key "*", the shape of every member of a table that may be absent.
local TIMES = {
  seconds = "number",
  low = "number",
  high = "number",
  samples = "integer",
  timing = "string",
  cold_seconds = "number?",
  hot_seconds = "number?",
}
local KERNEL = {
  name = "string",
  source = "string",
  grid = { "integer", "integer", "integer" },
  block = { "integer", "integer", "integer" },
  launches = "integer",
  registers = "integer",
  shared_bytes = "integer",
  local_bytes = "integer",
  occupancy = "number",
}
local ROW = {
  case = "table",
  case_text = "string",
  case_index = "integer",
  machine = "integer",
  candidate = "string",
  verdict = "string",
  reason = "string?",
  expected = "boolean?",
  rank = "integer?",
  max_diff = "number?",
  speedup = "number?",
  speedups = { ["*"] = "number" },
  flops = "number?",
  bytes = "number?",
  teraflops = "number?",
  gigabytes_per_second = "number?",
  roofline = "number?",
  previous_seconds = "number?",
  slowdown = "number?",
  seconds = "number?",
  kernels = { ["*"] = KERNEL },
}
local REPORT = {
  created = "string",
  shard = { index = "integer", count = "integer" },
  experiments = {
    ["*"] = {
      name = "string",
      kind = "string",
      ok = "boolean",
      case_count = "integer",
      best = "string?",
      baselines = "table",
      sources = "table",
      machines = "table",
      rows = "table",
    },
  },
}
local RECORD_MEMBERS = {
  baselines = { ["*"] = "string" },
  sources = { ["*"] = "string" },
  rows = { ["*"] = ROW },
  machines = {
    ["*"] = {
      device = "string",
      model = "string",
      lunafuse = "string",
      lua = "string",
      architecture = "string?",
      driver = "string?",
      compiler = "string?",
    },
  },
}

---@param value any
---@param shape string|table
---@param path string
---@return string? path of the first part that does not fit
local function misfit(value, shape, path)
  if type(shape) == "string" then
    local name, optional = shape:match "(%a+)(%??)"
    local fits = name == type(value)
      or name == math.type(value)
      or (optional == "?" and value == nil)
    return not fits and path or nil
  elseif type(value) ~= "table" then
    return not (shape["*"] and value == nil) and path or nil
  end
  for key in pairs(shape["*"] and value or shape) do
    local found = misfit(value[key], shape["*"] or shape[key], path .. "." .. key)
    if found then
      return found
    end
  end
end

---@param record Record
---@param path string
---@return string? path
local function misfit_in_record(record, path)
  local found = misfit(record, RECORD_MEMBERS, path)
  for i, row in ipairs(found and {} or record.rows) do
    local place = path .. ".rows." .. i
    found = found
      or not record.machines[row.machine] and place .. ".machine"
      or not format.VERDICTS[row.verdict] and place .. ".verdict"
      or row.seconds and misfit(row, TIMES, place)
      or nil
  end
  return found
end

---@param stored any
---@return table? times the fields of a row that hold times, if they are sound
function format.read_times(stored)
  if misfit(stored, TIMES, "") then
    return nil
  end
  local times = {}
  for key in pairs(TIMES) do
    times[key] = stored[key]
  end
  return times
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
  local found = misfit(report.experiments, "table", ".experiments") or misfit(report, REPORT, "")
  for i, record in ipairs(found and {} or report.experiments) do
    found = found or misfit_in_record(record, ".experiments." .. i)
  end
  if found then
    return nil, "the report is damaged at " .. found:sub(2)
  end
  return report
end

return format
