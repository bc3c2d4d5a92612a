-- The page's plots, as SVG.
local format = require "report.format"
local tag = require("report.markup").tag
local text = require "report.text"

local plots = {}

local WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 760, 300, 70, 740, 14, 256
local COLOURS = {
  "#3b7dd8",
  "#e8833a",
  "#3aa66a",
  "#d8455c",
  "#9467bd",
  "#a5765a",
  "#d86fb8",
  "#8a8f98",
  "#b0a822",
  "#22aebe",
}

---@class Axis
---@field place fun(value: number): number
---@field ticks number[]

---A damaged report may hold any number, and no axis reaches 0.
---@param value number
---@return number
local function exponent_of(value)
  return math.log(math.min(math.max(value, 1e-12), 1e24), 10)
end

---@param values number[]
---@param from number
---@param to number
---@return Axis
local function log_axis(values, from, to)
  local least, most = math.huge, 0
  for _, value in ipairs(values) do
    least, most = math.min(least, value), math.max(most, value)
  end
  local low, high, ticks = exponent_of(least) - 0.12, exponent_of(most) + 0.12, {}
  local span = high - low
  local steps = span > 3 and { 1 } or span > 0.9 and { 1, 2, 5 } or { 1, 1.5, 2, 3, 4, 5, 6, 8 }
  for power = math.floor(low), math.ceil(high) do
    for _, step in ipairs(steps) do
      local exponent = power + math.log(step, 10)
      ticks[#ticks + 1] = exponent >= low and exponent <= high and step * 10.0 ^ power or nil
    end
  end
  return {
    place = function(value)
      return from + (to - from) * (exponent_of(value) - low) / span
    end,
    ticks = ticks,
  }
end

---@param seconds number
---@return string
local function tick_text(seconds)
  return (text.duration(seconds):gsub("%.?0+ ", " "))
end

---@param count number
---@return string
local function count_text(count)
  local power = math.max(math.min(math.floor(math.log(count, 1000) + 1e-9), 5), 0)
  return text.number("%.3g", count / 1000 ^ power) .. (" kMGTP"):sub(power + 1, power + 1)
end

---@param caption string
---@param height number
---@param shapes table
---@param legend table?
---@return Markup
local function figure(caption, height, shapes, legend)
  local box = ("0 0 %d %d"):format(WIDTH, height)
  return tag("figure", {
    tag("figcaption", { caption }),
    tag("svg", { viewBox = box, role = "img", ["aria-label"] = caption, shapes }),
    legend and tag("p", { class = "legend", legend }) or false,
  })
end

---@param x number
---@param y number
---@param anchor string
---@param words string
---@return Markup
local function label(x, y, anchor, words)
  return tag("text", { x = x, y = y, ["text-anchor"] = anchor, words })
end

---@param class string
---@param x1 number
---@param y1 number
---@param x2 number
---@param y2 number
---@return Markup
local function line(class, x1, y1, x2, y2)
  return tag("line", { class = class, x1 = x1, y1 = y1, x2 = x2, y2 = y2 })
end

---@param axis Axis of time, up the page
---@return table shapes
local function time_grid(axis)
  local shapes = {}
  for i, tick in ipairs(axis.ticks) do
    local y = axis.place(tick)
    shapes[i] = { line("grid", LEFT, y, RIGHT, y), label(LEFT - 8, y + 4, "end", tick_text(tick)) }
  end
  return shapes
end

---@param x number
---@param y number
---@param colour string
---@param title string
---@return Markup
local function dot(x, y, colour, title)
  return tag("circle", { cx = x, cy = y, r = 4, fill = colour, tag("title", { title }) })
end

---@param points string[]
---@param x number
---@param y number
local function add_point(points, x, y)
  points[#points + 1] = text.number("%.1f", x) .. "," .. text.number("%.1f", y)
end

---@param row Row
---@return boolean
local function is_timed(row)
  return row.rank ~= nil and (row.seconds or 0) > 0 and row.low > 0
end

---@param rows Row[] of one case, fastest first
---@return Markup|false
function plots.by_candidate(rows)
  local NAMES, STEP, LONGEST_NAME = 250, 20, 38
  local timed, times, shapes = {}, {}, {}
  for _, row in ipairs(rows) do
    if is_timed(row) then
      timed[#timed + 1], times[#times + 1], times[#times + 2] = row, row.low, row.high
    end
  end
  if #timed == 0 then
    return false
  end
  local axis, bottom = log_axis(times, NAMES, RIGHT), STEP * #timed + 4
  for i, tick in ipairs(axis.ticks) do
    local x = axis.place(tick)
    shapes[i] = { line("grid", x, 0, x, bottom), label(x, bottom + 16, "middle", tick_text(tick)) }
  end
  for i, row in ipairs(timed) do
    local y, cut = STEP * i - 8, utf8.offset(row.candidate, LONGEST_NAME + 1)
    local name = cut and cut <= #row.candidate and row.candidate:sub(1, cut - 1) .. "…"
    shapes[#shapes + 1] = {
      label(NAMES - 10, y + 4, "end", name or row.candidate),
      line("stem", NAMES, y, axis.place(row.seconds), y),
      line("spread", axis.place(row.low), y, axis.place(row.high), y),
      dot(
        axis.place(row.seconds),
        y,
        COLOURS[row.rank == 1 and 3 or 1],
        text.duration(row.seconds)
      ),
    }
  end
  return figure("Time by candidate: the median and quartiles, on a log scale", bottom + 24, shapes)
end

---@param title string
---@param rows Row[] timed, of cases that differ only in their numbers
---@param colours table<string, string>
---@return Markup|false
local function size_plot(title, rows, colours)
  local measure = (rows[1].flops or 0) > 0 and "flops" or "bytes"
  local series, sizes, times, distinct = {}, {}, {}, false
  for _, row in ipairs(rows) do
    if (row[measure] or 0) > 0 then
      series[row.candidate] = series[row.candidate] or {}
      table.insert(series[row.candidate], row)
      sizes[#sizes + 1], times[#times + 1] = row[measure], row.seconds
      distinct = distinct or row[measure] ~= sizes[1]
    end
  end
  if not distinct then
    return false
  end
  local across, up = log_axis(sizes, LEFT, RIGHT), log_axis(times, BOTTOM, TOP)
  local unit = measure == "flops" and "floating-point operations" or "bytes of inputs and outputs"
  local shapes, legend =
    { time_grid(up), label((LEFT + RIGHT) / 2, HEIGHT - 6, "middle", unit) }, {}
  for _, tick in ipairs(across.ticks) do
    shapes[#shapes + 1] = label(across.place(tick), BOTTOM + 18, "middle", count_text(tick))
  end
  for i, name in ipairs(text.sorted_keys(series)) do
    local points, colour = {}, colours[name]
    table.sort(series[name], function(a, b)
      return a[measure] < b[measure]
    end)
    for _, row in ipairs(series[name]) do
      local x, y = across.place(row[measure]), up.place(row.seconds)
      add_point(points, x, y)
      shapes[#shapes + 1] =
        dot(x, y, colour, ("%s, %s: %s"):format(name, row.case_text, text.duration(row.seconds)))
    end
    shapes[#shapes + 1] = tag("polyline", { points = table.concat(points, " "), stroke = colour })
    legend[i] = tag("span", { tag("b", { style = "background:" .. colour }), name })
  end
  return figure("Time by size" .. (title ~= "" and ": " .. title or ""), HEIGHT, shapes, legend)
end

---One plot for each set of cases that differ only in their numbers.
---@param record Record
---@return table
function plots.by_size(record)
  local groups, colours, figures = {}, {}, {}
  for i, trial in ipairs(format.trials(record)) do
    colours[trial.name] = COLOURS[i] or ("hsl(%d 55%% 40%%)"):format(i * 137 % 360)
  end
  for _, row in ipairs(record.rows) do
    local words = {}
    for key, value in pairs(row.case) do
      words[key] = type(value) ~= "number" and type(value) ~= "table" and value or nil
    end
    if is_timed(row) and colours[row.candidate] then
      local title = text.case(words)
      groups[title] = groups[title] or {}
      table.insert(groups[title], row)
    end
  end
  for i, title in ipairs(text.sorted_keys(groups)) do
    figures[i] = size_plot(title, groups[title], colours)
  end
  return figures
end

---@param record Record
---@return Markup|false
function plots.tuning_progress(record)
  local trials, times = format.trials(record), {}
  for _, trial in ipairs(trials) do
    times[#times + 1] = (trial.seconds or 0) > 0 and trial.seconds or nil
  end
  if #times == 0 then
    return false
  end
  local up, best, points = log_axis(times, BOTTOM, TOP), math.huge, {}
  local shapes = { time_grid(up), label((LEFT + RIGHT) / 2, HEIGHT - 6, "middle", "configuration") }
  for i, trial in ipairs(trials) do
    local x = LEFT + (RIGHT - LEFT) * (i - 0.5) / #trials
    if (i - 1) % math.ceil(#trials / 20) == 0 then
      shapes[#shapes + 1] = label(x, BOTTOM + 18, "middle", tostring(i))
    end
    if trial.seconds and trial.seconds > 0 then
      add_point(points, x, up.place(best < math.huge and best or times[1]))
      best = math.min(best, trial.seconds)
      add_point(points, x, up.place(best))
      shapes[#shapes + 1] = dot(
        x,
        up.place(trial.seconds),
        COLOURS[1],
        trial.name .. ": " .. text.duration(trial.seconds)
      )
    else
      shapes[#shapes + 1] = tag("text", {
        class = "cross",
        x = x,
        y = TOP + 4,
        ["text-anchor"] = "middle",
        "×",
        tag("title", { trial.name }),
      })
    end
  end
  add_point(points, RIGHT, up.place(best))
  shapes[#shapes + 1] = tag("polyline", { points = table.concat(points, " "), stroke = COLOURS[3] })
  return figure(
    "Tuning: each configuration's time, and the best so far; × did not pass",
    HEIGHT,
    shapes
  )
end

return plots
