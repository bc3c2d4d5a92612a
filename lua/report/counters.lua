-- The main counters of Nsight Compute: how they are read from its CSV, and shown.
local text = require "report.text"

local counters = {}

---@class Counter
---@field key string in a report
---@field title string
---@field metric string Nsight Compute's name for it
---@field unit "ns"|"%"|nil

---@type Counter[]
counters.ALL = {
  { key = "seconds", title = "time", unit = "ns", metric = "gpu__time_duration.sum" },
  {
    key = "sm_throughput",
    title = "SM",
    unit = "%",
    metric = "sm__throughput.avg.pct_of_peak_sustained_elapsed",
  },
  {
    key = "dram_throughput",
    title = "DRAM",
    unit = "%",
    metric = "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
  },
  {
    key = "tensor_activity",
    title = "tensor cores",
    unit = "%",
    metric = "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed",
  },
  { key = "l1_hit_rate", title = "L1 hits", unit = "%", metric = "l1tex__t_sector_hit_rate.pct" },
  { key = "l2_hit_rate", title = "L2 hits", unit = "%", metric = "lts__t_sector_hit_rate.pct" },
  {
    key = "achieved_occupancy",
    title = "occupancy",
    unit = "%",
    metric = "sm__warps_active.avg.pct_of_peak_sustained_active",
  },
  {
    key = "bank_conflicts",
    title = "bank conflicts",
    metric = "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
  },
}

local DIVISORS = { ns = 1e9, ["%"] = 100 }

---@param line string of cells that are all in quotes
---@return string[]
local function cells_of(line)
  local cells = {}
  for cell in (line:match '^"(.*)"%s*$' .. '","'):gmatch '(.-)","' do
    cells[#cells + 1] = cell
  end
  return cells
end

---@param output string of ncu --csv --page raw --print-units base, among other lines
---@return table[] kernels the name and the counters of each launch, in seconds and fractions
function counters.parse(output)
  local columns, kernels = nil, {}
  for line in output:gmatch "[^\n]+" do
    if line:find '^"ID",.*"%s*$' then
      columns = {}
      for i, title in ipairs(cells_of(line)) do
        columns[title] = i
      end
    elseif columns and line:find '^"%d+",.*"%s*$' then
      local cells = cells_of(line)
      ---@type table<string, string|number?>
      local kernel = { name = cells[columns["Kernel Name"]] or "" }
      for _, counter in ipairs(counters.ALL) do
        local value = tonumber(((cells[columns[counter.metric]] or ""):gsub(",", "")))
        kernel[counter.key] = value and counter.unit and value / DIVISORS[counter.unit] or value
      end
      kernels[#kernels + 1] = kernel
    end
  end
  return kernels
end

---@param kernel table
---@param counter Counter
---@return string? # unless it was not measured
function counters.text(kernel, counter)
  local value = kernel[counter.key]
  if type(value) ~= "number" then
    return nil
  elseif counter.unit == "ns" then
    return text.duration(value)
  end
  return counter.unit and text.number("%.0f%%", 100 * value) or text.number("%.0f", value)
end

---@param kernel table
---@return string # with no return type, template arguments or parameters
function counters.short_name(kernel)
  return kernel.name:gsub("^void ", ""):match "^[^<(]+" or kernel.name
end

---@param profile CounterProfile?
---@return string[] # for a terminal
function counters.lines(profile)
  local lines = {}
  for i, kernel in ipairs(profile and profile.kernels or {}) do
    local parts = {}
    for _, counter in ipairs(counters.ALL) do
      local value = counters.text(kernel, counter)
      parts[#parts + 1] = value and counter.title .. " " .. value
    end
    lines[i] = counters.short_name(kernel) .. ": " .. table.concat(parts, ", ")
  end
  lines[#lines + 1] = profile and profile.report
  return lines
end

return counters
