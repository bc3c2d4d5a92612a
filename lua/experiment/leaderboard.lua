-- A case's rows as text, fastest first.
local leaderboard = {}

---@param seconds number
---@return string
local function duration(seconds)
  if seconds >= 1 then
    return ("%.3f s "):format(seconds)
  end
  return seconds >= 1e-3 and ("%.3f ms"):format(seconds * 1e3) or ("%.2f us"):format(seconds * 1e6)
end

---@param case table
---@return string
function leaderboard.case_text(case)
  local parts = {}
  for key, value in pairs(case) do
    parts[#parts + 1] = ("%s=%s"):format(key, value)
  end
  table.sort(parts)
  return table.concat(parts, " ")
end

---@param title string
---@param rows Row[]
---@return string
function leaderboard.format(title, rows)
  local ranked, width = table.move(rows, 1, #rows, 1, {}), #"candidate"
  table.sort(ranked, function(a, b)
    local first, second = a.seconds or math.huge, b.seconds or math.huge
    return first < second or (first == second and a.candidate < b.candidate)
  end)
  for _, row in ipairs(rows) do
    width = math.max(width, #row.candidate)
  end
  local function line(rank, name, ...)
    return ("  %4s  %s%s  %10s  %8s  %8s  %s"):format(rank, name, (" "):rep(width - #name), ...)
  end
  local lines = { title, line("rank", "candidate", "time", "speed-up", "max diff", "verdict") }
  for rank, row in ipairs(ranked) do
    lines[#lines + 1] = line(
      row.seconds and rank or "-",
      row.candidate,
      row.seconds and duration(row.seconds) or "-",
      row.speedup and ("%.2fx"):format(row.speedup) or "-",
      row.max_diff and ("%.1e"):format(row.max_diff) or "-",
      row.verdict .. (row.reason and ": " .. row.reason or "")
    )
  end
  return table.concat(lines, "\n")
end

return leaderboard
