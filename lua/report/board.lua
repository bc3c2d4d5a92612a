-- One case's leaderboard as cells of text, for the terminal and the page alike.
local text = require "report.text"

local board = {}

---@class Column
---@field title string
---@field cell fun(row: Row): string?
---@field is_text boolean? and so set to the left
---@field cells string[]?

---@param title string
---@param key string
---@param pattern string
---@param factor number?
---@return Column
local function number_column(title, key, pattern, factor)
  return {
    title = title,
    cell = function(row)
      return row[key] and text.number(pattern, row[key] * (factor or 1))
    end,
  }
end

---@param record Record
---@param rows Row[] fastest first
---@return Column[]
local function all_columns(record, rows)
  local shared_ranks, timing = {}, rows[1].timing or "hot"
  for i, row in ipairs(rows) do
    if i > 1 and row.rank and row.rank == rows[i - 1].rank then
      shared_ranks[row.rank] = "="
    end
  end
  local other = timing == "hot" and "cold" or "hot"
  local on_cpu = record.machines[rows[1].machine].device == "cpu"
  local columns = {
    {
      title = "rank",
      cell = function(row)
        return row.rank and (shared_ranks[row.rank] or "") .. row.rank
      end,
    },
    {
      title = "candidate",
      is_text = true,
      cell = function(row)
        return row.candidate
      end,
    },
    {
      title = "precision",
      is_text = true,
      cell = function(row)
        return row.precision
      end,
    },
    {
      title = on_cpu and "time" or "time, " .. timing,
      cell = function(row)
        return row.seconds and text.duration(row.seconds)
      end,
    },
    {
      title = "spread",
      cell = function(row)
        return row.seconds and text.number("±%.1f%%", 50 * (row.high - row.low) / row.seconds)
      end,
    },
    {
      title = other,
      cell = function(row)
        return row[other .. "_seconds"] and text.duration(row[other .. "_seconds"])
      end,
    },
  }
  for _, name in ipairs(record.baselines) do
    columns[#columns + 1] = {
      title = "vs " .. name,
      cell = function(row)
        local speedup = row.speedups and row.speedups[name]
        return speedup and text.number(speedup < 0.1 and "%.3fx" or "%.2fx", speedup)
      end,
    }
  end
  return table.move({
    number_column("slowdown", "slowdown", "%.2fx"),
    number_column("TFLOP/s", "teraflops", "%.3g"),
    number_column("GB/s", "gigabytes_per_second", "%.1f"),
    number_column("roofline", "roofline", "%.1f%%", 100),
    number_column("max diff", "max_diff", "%.1e"),
    {
      title = "verdict",
      is_text = true,
      cell = function(row)
        local words = row.verdict .. (row.sanitized and ", sanitized" or "")
        return words .. (row.expected and ", as expected" or "")
      end,
    },
  }, 1, 6, #columns + 1, columns)
end

---@param rows Row[]
---@return Row[]
function board.fastest_first(rows)
  local sorted, places = table.move(rows, 1, #rows, 1, {}), {}
  for place, row in ipairs(rows) do
    places[row] = place
  end
  local function place_of(row) -- ranked rows, then inconclusive ones that were timed, then the rest
    local is_listed = row.rank or row.verdict == "inconclusive" and row.seconds
    return row.rank and 1 or is_listed and 2 or 3, row.rank and row.seconds or 0
  end
  table.sort(sorted, function(a, b)
    local group_a, time_a = place_of(a)
    local group_b, time_b = place_of(b)
    if group_a ~= group_b then
      return group_a < group_b
    end
    return time_a < time_b or (time_a == time_b and places[a] < places[b])
  end)
  return sorted
end

---@param record Record
---@param rows Row[] fastest first
---@return Column[] those that have anything in them, with their cells
function board.columns(record, rows)
  local columns = {}
  for _, column in ipairs(all_columns(record, rows)) do
    local used = false
    column.cells = {}
    for i, row in ipairs(rows) do
      local cell = column.cell(row)
      column.cells[i], used = cell or "-", used or cell ~= nil
    end
    columns[#columns + 1] = used and column or nil
  end
  return columns
end

---What there is to say under a row.
---@param row Row
---@return string[] lines
function board.notes(row)
  local lines = {}
  for line in (row.reason or ""):gmatch "[^\n]+" do
    lines[#lines + 1] = line
  end
  if row.repaired then
    lines[#lines + 1] = text.number("%.3g%%", 100 * row.repaired)
      .. " of its f32 matmul work was done twice, so its time depends on the data"
      .. ": see Repairs in docs/numerics.md"
  end
  return lines
end

---@param machine Machine
---@return string
function board.machine_text(machine)
  local parts = { machine.model }
  parts[#parts + 1] = machine.architecture
  parts[#parts + 1] = machine.driver and "driver " .. machine.driver
  parts[#parts + 1] = machine.compiler
  parts[#parts + 1] = "lunafuse " .. machine.lunafuse
  return ("%s (%s)"):format(machine.device, table.concat(parts, ", "))
end

---@param record Record
---@return string[] each different one
function board.machine_texts(record)
  local seen = {}
  for _, machine in ipairs(record.machines) do
    seen[board.machine_text(machine)] = true
  end
  return text.sorted_keys(seen)
end

---Such as "7 pass, 1 fail".
---@param record Record
---@return string
function board.tally(record)
  local counts, parts, kept = {}, {}, 0
  for _, row in ipairs(record.rows) do
    counts[row.verdict] = (counts[row.verdict] or 0) + 1
    kept = kept + (row.kept and 1 or 0)
  end
  for _, verdict in ipairs { "pass", "fail", "inconclusive", "error", "skipped" } do
    parts[#parts + 1] = counts[verdict] and counts[verdict] .. " " .. verdict
  end
  local tally = #parts > 0 and table.concat(parts, ", ") or "no cases in this shard"
  tally = tally .. (kept > 0 and ("; %d of the times are from an earlier run"):format(kept) or "")
  return tally .. (record.best and "; the best is " .. record.best or "")
end

return board
