-- A report as one page that loads nothing and runs no script.
local board = require "report.board"
local format = require "report.format"
local plots = require "report.plots"
local tag = require("report.markup").tag
local text = require "report.text"

local HEAD = [[
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #7d838c; --rule: #8884; --wash: #8881 }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 1240px; margin: 2em auto; padding: 0 1em;
  overflow-wrap: anywhere }
h1 { font-size: 1.1em; margin: 0; color: var(--faint) }
h2 { font-size: 1.6em; margin: 1.4em 0 0 }
h3 { font-size: 1.1em; margin: 2em 0 .5em }
p { margin: .2em 0 }
.note, figcaption, th, summary { color: var(--faint) }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; white-space: nowrap }
th { font-weight: 500; white-space: normal; overflow-wrap: normal; vertical-align: bottom }
tr { border-top: 1px solid var(--rule) }
tr:first-child, tr.reason { border: 0 }
.text { text-align: left }
.first { background: #3aa66a1c; font-weight: 600 }
.reason td { text-align: left; white-space: pre-wrap; color: var(--faint); padding-top: 0 }
.pass { color: #2e9e5f } .fail, .error { color: #d8455c } .inconclusive { color: #c98a12 }
.skipped { color: var(--faint) }
figure { margin: 1.2em 0; max-width: 800px }
svg text { font-size: 11.5px; fill: currentColor } svg .cross { fill: #d8455c; font-size: 16px }
.grid { stroke: var(--rule) } .stem { stroke: var(--rule); stroke-dasharray: 2 3 }
.spread { stroke: var(--faint); stroke-width: 5 }
polyline { fill: none; stroke-width: 1.5; pointer-events: none }
.legend span { display: inline-block; margin-right: 1.2em; font-size: .9em }
.legend b { display: inline-block; width: .7em; height: .7em; border-radius: 50%;
  margin-right: .4em }
summary { cursor: pointer }
pre { background: var(--wash); padding: 1em; overflow-x: auto; font-size: 12px }
a { color: #3b7dd8 }
</style>
]]

---@param lines table
---@return Markup
local function scrolling_table(lines)
  return tag("div", { class = "scroll", tag("table", lines) })
end

---@param record Record
---@param rows Row[] fastest first
---@return Markup
local function leaderboard(record, rows)
  local columns, titles = board.columns(record, rows), {}
  for i, column in ipairs(columns) do
    titles[i] = tag("th", { class = column.is_text and "text" or nil, column.title })
  end
  local lines = { tag("tr", titles) }
  for r, row in ipairs(rows) do
    local cells = { class = row.rank == 1 and "first" or nil }
    for i, column in ipairs(columns) do
      local class = i == #columns and "text " .. row.verdict or column.is_text and "text" or nil
      cells[i] = tag("td", { class = class, column.cells[r] })
    end
    lines[#lines + 1] = tag("tr", cells)
    if row.reason and row.verdict ~= "skipped" then
      lines[#lines + 1] =
        tag("tr", { class = "reason", tag("td", { colspan = #columns, row.reason }) })
    end
  end
  return scrolling_table(lines)
end

local PROFILE_TITLES = {
  "candidate",
  "kernel",
  "launches",
  "grid",
  "block",
  "registers",
  "shared memory, bytes",
  "spills and stack, bytes",
  "occupancy",
}

---@param rows Row[]
---@param anchor fun(kernel: KernelProfile, row: Row): string
---@return Markup|false
local function profiles(rows, anchor)
  local function line(name, cells)
    for i, cell in ipairs(cells) do
      cells[i] = tag(name, { class = i <= 2 and "text" or nil, cell })
    end
    return tag("tr", cells)
  end
  local lines = { line("th", { table.unpack(PROFILE_TITLES) }) }
  for _, row in ipairs(rows) do
    for i, kernel in ipairs(row.kernels or {}) do
      lines[#lines + 1] = line("td", {
        i == 1 and row.candidate or "",
        tag("a", { href = "#" .. anchor(kernel, row), kernel.name }),
        kernel.launches,
        table.concat(kernel.grid, " × "),
        table.concat(kernel.block, " × "),
        kernel.registers,
        kernel.shared_bytes,
        kernel.local_bytes,
        text.number("%.0f%%", 100 * kernel.occupancy),
      })
    end
  end
  return #lines > 1
    and tag(
      "details",
      { tag("summary", { "Kernel profiles, less vendors' own" }), scrolling_table(lines) }
    )
end

---@param record Record
---@param number integer
---@return Markup
local function section(record, number)
  local sources, anchors = {}, {}
  local function anchor(kernel, row)
    local identity = kernel.source .. kernel.name
    if not anchors[identity] then
      anchors[identity] = ("source-%d-%d"):format(number, #sources + 1)
      sources[#sources + 1] = tag("details", {
        tag("summary", { ("%s, in %s"):format(kernel.name, row.candidate) }),
        tag("pre", { id = anchors[identity], record.sources[kernel.source] or "" }),
      })
    end
    return anchors[identity]
  end

  local outcome =
    tag("b", { class = record.ok and "pass" or "fail", record.ok and "ok" or "not ok" })
  ---@type any[]
  local parts = { tag("h2", { record.name }), tag("p", { outcome, ": ", board.tally(record) }) }
  for _, machine in ipairs(board.machine_texts(record)) do
    parts[#parts + 1] = tag("p", { class = "note", machine })
  end
  parts[#parts + 1] = record.kind == "tuning" and plots.tuning_progress(record)
  for _, case_rows in ipairs(format.by_case(record)) do
    local rows = board.fastest_first(case_rows)
    parts[#parts + 1] = tag("div", {
      tag("h3", { rows[1].case_text }),
      leaderboard(record, rows),
      plots.by_candidate(rows),
      profiles(rows, anchor),
    })
  end
  parts[#parts + 1] = plots.by_size(record)
  parts[#parts + 1] = #sources > 0 and { tag("h3", { "Kernel sources" }), sources }
  return tag("section", parts)
end

---@param report Report
---@return string
local function render(report)
  local shard, first = report.shard, report.experiments[1]
  local note = report.created
    .. (shard.count > 1 and (", shard %d of %d"):format(shard.index, shard.count) or "")
  local body = { tag("h1", { "lunafuse report" }), tag("p", { class = "note", note }) }
  for number, record in ipairs(report.experiments) do
    body[#body + 1] = section(record, number)
  end
  local title = tag("title", { first and first.name or "No experiments" })
  return HEAD .. title.html .. "\n" .. tag("body", body).html .. "\n</html>\n"
end

return { render = render }
