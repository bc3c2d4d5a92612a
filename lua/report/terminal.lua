-- Results as text for a terminal or a log.
local board = require "report.board"
local counters = require "report.counters"
local format = require "report.format"
local text = require "report.text"

local terminal = {}

local COLOURS = { pass = 32, fail = 31, error = 31, inconclusive = 33, skipped = 2, faint = 2 }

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
---@param rows Row[] of one case
---@param colour boolean
---@return string
function terminal.leaderboard(record, rows, colour)
  rows = board.fastest_first(rows)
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
    if row.verdict == "skipped" then
      line = line .. ": " .. text.printable(row.reason or "")
    else
      local notes, profiled = board.notes(row), counters.lines(row.profile)
      for _, part in ipairs(table.move(profiled, 1, #profiled, #notes + 1, notes)) do
        line = line .. "\n" .. painted("          " .. text.printable(part), colour and "faint")
      end
    end
    lines[i + 1] = line
  end
  local title = rows[1].case_text ~= "" and text.printable(rows[1].case_text) .. "\n" or ""
  return "\n" .. title .. table.concat(lines, "\n")
end

---@param record Record
---@param colour boolean
---@return string
function terminal.conclusion(record, colour)
  local outcome =
    painted(record.ok and "ok" or "NOT OK", colour and (record.ok and "pass" or "fail"))
  return ("\n%s: %s (%s)\n"):format(
    text.printable(record.name),
    outcome,
    text.printable(board.tally(record))
  )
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
