-- A report as one table, a line for each row.
local text = require "report.text"

local COLUMNS = [[
  experiment case candidate verdict rank seconds low high timing cold_seconds hot_seconds
  speedup second_speedup slowdown max_diff teraflops gigabytes_per_second roofline
  kernel_names registers shared_bytes local_bytes occupancy
  device model driver compiler lunafuse reason precision repaired
]]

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

---@param value_of fun(column: string): any
---@return string
local function line(value_of)
  local cells = {}
  for column in COLUMNS:gmatch "%S+" do
    cells[#cells + 1] = cell(value_of(column))
  end
  return table.concat(cells, ",") .. "\r\n"
end

---The columns that are fields of neither the row nor its machine. Of several kernels, each figure
---is the worst.
---@param record Record
---@param row Row
---@return table
local function derived(record, row)
  ---@type table<string, any>
  local values = { experiment = record.name, case = row.case_text }
  local names = {}
  values.second_speedup = (row.speedups or {})[record.baselines[2]]
  for i, kernel in ipairs(row.kernels or {}) do
    names[i] = kernel.name
    for _, field in ipairs { "registers", "shared_bytes", "local_bytes" } do
      values[field] = math.max(kernel[field], values[field] or 0)
    end
    values.occupancy = math.min(values.occupancy or 1, kernel.occupancy)
  end
  values.kernel_names = table.concat(names, " ")
  return values
end

---@param report Report
---@return string
local function render(report)
  local lines = { line(tostring) }
  for _, record in ipairs(report.experiments) do
    for _, row in ipairs(record.rows) do
      local values, machine = derived(record, row), record.machines[row.machine]
      lines[#lines + 1] = line(function(column)
        return values[column] or row[column] or machine[column]
      end)
    end
  end
  return table.concat(lines)
end

return { render = render }
