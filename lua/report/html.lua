-- A report as one page that loads nothing and runs no script.
local board = require "report.board"
local counters = require "report.counters"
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

---@alias Anchor fun(code: {name: string, source: string}, row: Row): string

---The user's kernel if a row has one, or else its Lua function, or else a kernel of the library's.
---@param row Row
---@return {name: string, source: string}?
local function main_source(row)
  for _, kernel in ipairs(row.kernels or {}) do
    if kernel.own then
      return kernel
    end
  end
  return row.definition or row.kernels and row.kernels[1]
end

---@param record Record
---@param rows Row[] fastest first
---@param anchor Anchor
---@return Markup
local function leaderboard(record, rows, anchor)
  local columns, titles = board.columns(record, rows), {}
  for i, column in ipairs(columns) do
    titles[i] = tag("th", { class = column.is_text and "text" or nil, column.title })
  end
  local lines = { tag("tr", titles) }
  for r, row in ipairs(rows) do
    local cells = { class = row.rank == 1 and "first" or nil }
    for i, column in ipairs(columns) do
      local class = i == #columns and "text " .. row.verdict or column.is_text and "text" or nil
      local code, cell = column.title == "candidate" and main_source(row), column.cells[r]
      local link = code and tag("a", { href = "#" .. anchor(code, row), cell })
      cells[i] = tag("td", { class = class, link or cell })
    end
    lines[#lines + 1] = tag("tr", cells)
    local notes = table.concat(board.notes(row), "\n")
    if notes ~= "" and row.verdict ~= "skipped" then
      lines[#lines + 1] = tag("tr", { class = "reason", tag("td", { colspan = #columns, notes }) })
    end
  end
  return scrolling_table(lines)
end

---@param tolerance RowTolerance
---@return string
local function allowance(tolerance)
  local atol, rtol = tolerance.atol or math.huge, tolerance.rtol or math.huge
  if atol == 0 and rtol == 0 then
    return "must be exact"
  end
  return text.number("may be off by %.3g", atol)
    .. text.number(" + %.3g × |expected|", rtol)
    .. (tolerance.bias and text.number(" (on average by %.3g%%)", 100 * tolerance.bias) or "")
end

---A line for each different tolerance among a case's rows.
---@param rows Row[]
---@return Markup[]
local function tolerances(rows)
  local seen, lines = {}, {}
  for _, row in ipairs(rows) do
    local parts = {}
    for i, tolerance in ipairs(row.tolerances or {}) do
      local is_alone = #row.tolerances == 1 and tolerance.output == "output 1"
      parts[i] = (is_alone and "an element" or tolerance.output) .. " " .. allowance(tolerance)
    end
    local title = row.precision and ("Tolerance for %s: "):format(row.precision) or "Tolerance: "
    seen[title .. table.concat(parts, "; ") .. "."] = #parts > 0 or nil
  end
  for i, line in ipairs(text.sorted_keys(seen)) do
    table.insert(lines, line:find "^Tolerance:" and 1 or i, tag("p", { class = "note", line }))
  end
  return lines
end

---@param name string of the cells' element
---@param cells any[] of which the first two are text
---@return Markup
local function table_line(name, cells)
  for i, cell in ipairs(cells) do
    cells[i] = tag(name, { class = i <= 2 and "text" or nil, cell })
  end
  return tag("tr", cells)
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
---@param anchor Anchor
---@return Markup|false
local function profiles(rows, anchor)
  local lines = { table_line("th", { table.unpack(PROFILE_TITLES) }) }
  for _, row in ipairs(rows) do
    for i, kernel in ipairs(row.kernels or {}) do
      lines[#lines + 1] = table_line("td", {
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

---A relative link that no name of a file can turn into an address elsewhere.
---@param path string
---@param page string the path of this page
---@return string
local function link_to(path, page)
  local folder = page:match "^(.-)[^/]*$"
  local is_beside = path:sub(1, #folder) == folder and (folder ~= "" or not path:find "^/")
  local escaped = (is_beside and path:sub(#folder + 1) or path):gsub("[^%w/._-]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end)
  return (escaped:gsub("^/+", "/"))
end

---@param rows Row[]
---@param page string
---@return Markup|false
local function counter_table(rows, page)
  local titles = { "candidate", "kernel" }
  for _, counter in ipairs(counters.ALL) do
    titles[#titles + 1] = counter.title
  end
  local lines = { table_line("th", titles) }
  for _, row in ipairs(rows) do
    for i, kernel in ipairs(row.profile and row.profile.kernels or {}) do
      local link = tag("a", { href = link_to(row.profile.report, page), row.candidate })
      local cells = { i == 1 and link or "", counters.short_name(kernel) }
      for _, counter in ipairs(counters.ALL) do
        cells[#cells + 1] = counters.text(kernel, counter) or "-"
      end
      lines[#lines + 1] = table_line("td", cells)
    end
  end
  local summary = tag("summary", { "Nsight Compute's counters, with links to its reports" })
  return #lines > 1 and tag("details", { open = "", summary, scrolling_table(lines) })
end

---@param record Record
---@param number integer
---@param page string the path of this page
---@return Markup
local function section(record, number, page)
  local sources, anchors = {}, {}
  local function anchor(code, row)
    local identity = code.source .. code.name
    if not anchors[identity] then
      anchors[identity] = ("source-%d-%d"):format(number, #sources + 1)
      sources[#sources + 1] = tag("details", {
        tag("summary", { ("%s, in %s"):format(code.name, row.candidate) }),
        tag("pre", { id = anchors[identity], record.sources[code.source] or "" }),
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
      leaderboard(record, rows, anchor),
      tolerances(rows),
      plots.by_candidate(rows),
      profiles(rows, anchor),
      counter_table(rows, page),
    })
  end
  parts[#parts + 1] = plots.by_size(record)
  parts[#parts + 1] = #sources > 0 and { tag("h3", { "Sources" }), sources }
  return tag("section", parts)
end

---@param report Report
---@param path string where the page goes
---@return string
local function render(report, path)
  local shard, first = report.shard, report.experiments[1]
  local note = report.created
    .. (shard.count > 1 and (", shard %d of %d"):format(shard.index, shard.count) or "")
  local body = { tag("h1", { "lunafuse report" }), tag("p", { class = "note", note }) }
  for number, record in ipairs(report.experiments) do
    body[#body + 1] = section(record, number, path)
  end
  local title = tag("title", { first and first.name or "No experiments" })
  return HEAD .. title.html .. "\n" .. tag("body", body).html .. "\n</html>\n"
end

return { render = render }
