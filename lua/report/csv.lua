-- A report as one table, a line for each row.
local text = require "report.text"

local ROW_FIELDS = {
  "candidate",
  "verdict",
  "rank",
  "seconds",
  "low",
  "high",
  "timing",
  "cold_seconds",
  "hot_seconds",
  "speedup",
  "slowdown",
  "max_diff",
  "teraflops",
  "gigabytes_per_second",
  "roofline",
  "reason",
}
local MACHINE_FIELDS = { "device", "model", "driver", "compiler", "lunafuse" }

---A spreadsheet runs text that starts like a formula, unless an apostrophe comes first.
---@param value any
---@return string
local function cell(value)
  if type(value) ~= "string" then
    return value ~= nil and text.value(value) or ""
  end
  value = value:find "^%s*[=+%-@]" and "'" .. value or value
  return value:find '[,;"%c]' and '"' .. value:gsub("\0", "\u{FFFD}"):gsub('"', '""') .. '"'
    or value
end

---@param first any[]
---@param row table
---@param others string
---@param machine table
---@return string
local function line(first, row, others, machine)
  local cells = { cell(first[1]), cell(first[2]) }
  for _, field in ipairs(ROW_FIELDS) do
    cells[#cells + 1] = cell(row[field])
  end
  cells[#cells + 1] = others
  for _, field in ipairs(MACHINE_FIELDS) do
    cells[#cells + 1] = cell(machine[field])
  end
  return table.concat(cells, ",") .. "\r\n"
end

---@param report Report
---@return string
local function render(report)
  local names = setmetatable({}, {
    __index = function(_, name)
      return name
    end,
  })
  local lines = { line({ "experiment", "case" }, names, "second_speedup", names) }
  for _, record in ipairs(report.experiments) do
    for _, row in ipairs(record.rows) do
      local second = row.speedups and record.baselines[2] and row.speedups[record.baselines[2]]
      lines[#lines + 1] =
        line({ record.name, row.case_text }, row, cell(second), record.machines[row.machine])
    end
  end
  return table.concat(lines)
end

return { render = render }
