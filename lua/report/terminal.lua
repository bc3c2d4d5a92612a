-- Results as text for a terminal or a log.
local board = require "report.board"
local counters = require "report.counters"
local format = require "report.format"
local text = require "report.text"

local terminal = {}

local COLOURS = { pass = 32, fail = 31, error = 31, inconclusive = 33, faint = 2 }
local WIDTH = 100

---@param words string
---@param style string|false
---@return string
local function painted(words, style)
  return style and ("\27[%dm%s\27[0m"):format(COLOURS[style], words) or words
end

---@param record Record
---@return string
function terminal.heading(record)
  return text.printable(record.name .. " on " .. table.concat(board.machine_texts(record), " and "))
end

---@param column Column
---@return string[] its title, then its cells, all of one width
local function aligned(column)
  local cells, width = { column.title, table.unpack(column.cells) }, 0
  for i, cell in ipairs(cells) do
    cells[i] = text.printable(cell)
    width = math.max(width, utf8.len(cells[i]) or 0)
  end
  for i, cell in ipairs(cells) do
    local padding = (" "):rep(width - utf8.len(cell))
    cells[i] = column.is_text and cell .. padding or padding .. cell
  end
  return cells
end

---@param record Record
---@param rows Row[] fastest first
---@param colour boolean
---@return string
local function table_of(record, rows, colour)
  local columns = board.columns(record, rows)
  local verdicts, lines = table.remove(columns), {}
  for _, column in ipairs(columns) do
    for i, cell in ipairs(aligned(column)) do
      lines[i] = (lines[i] or "  ") .. cell .. "  "
    end
  end
  lines[1] = painted(lines[1] .. verdicts.title, colour and "faint")
  for i, row in ipairs(rows) do
    local line = lines[i + 1] .. painted(verdicts.cells[i], colour and row.verdict)
    local notes, profiled = board.notes(row), counters.lines(row.profile)
    for _, part in ipairs(table.move(profiled, 1, #profiled, #notes + 1, notes)) do
      line = line .. "\n" .. painted("          " .. text.printable(part), colour and "faint")
    end
    lines[i + 1] = line
  end
  return table.concat(lines, "\n")
end

---Skipped rows would bury the results, so they are left to the conclusion.
---@param record Record
---@param rows Row[] of one case
---@param colour boolean
---@return string
function terminal.leaderboard(record, rows, colour)
  local ran = {}
  for _, row in ipairs(board.fastest_first(rows)) do
    ran[#ran + 1] = row.verdict ~= "skipped" and row or nil
  end
  local title = rows[1].case_text ~= "" and text.printable(rows[1].case_text) .. "\n" or ""
  local body = #ran > 0 and table_of(record, ran, colour) or "  every candidate was skipped"
  return "\n" .. title .. body
end

---Each skipped candidate once, after its reason.
---@param record Record
---@return string[] lines
local function skips(record)
  local by_reason, lines = {}, {}
  for _, row in ipairs(record.rows) do
    if row.verdict == "skipped" then
      local reason = text.printable(row.reason or "")
      by_reason[reason] = by_reason[reason] or {}
      by_reason[reason][text.printable(row.candidate)] = true
    end
  end
  for _, reason in ipairs(text.sorted_keys(by_reason)) do
    local names = text.sorted_keys(by_reason[reason])
    lines[#lines + 1] = ("  skipped (%s): %s"):format(reason, names[1])
    for i = 2, #names do
      local fits = #lines[#lines] + #names[i] + 3 <= WIDTH
      lines[#lines] = lines[#lines] .. (fits and "; " .. names[i] or ";")
      lines[#lines + 1] = not fits and "    " .. names[i] or nil
    end
  end
  return lines
end

---@param record Record
---@param colour boolean
---@return string
function terminal.conclusion(record, colour)
  local outcome =
    painted(record.ok and "ok" or "NOT OK", colour and (record.ok and "pass" or "fail"))
  local words = ("\n%s: %s (%s)\n"):format(
    text.printable(record.name),
    outcome,
    text.printable(board.tally(record))
  )
  for _, line in ipairs(skips(record)) do
    words = words .. painted(line, colour and "faint") .. "\n"
  end
  return words
end

---@param record Record
---@param colour boolean
---@return string
function terminal.whole(record, colour)
  local parts = { terminal.heading(record) }
  for _, rows in ipairs(format.by_case(record)) do
    parts[#parts + 1] = terminal.leaderboard(record, rows, colour)
  end
  parts[#parts + 1] = terminal.conclusion(record, colour)
  return table.concat(parts, "\n")
end

return terminal
