-- What a case's times come to: ranks, speed-ups, rates and regressions.
local text = require "report.text"

local standings = {}

-- Two runs of one kernel differ by about this much, however steady each of them is.
local LEAST_NOISE = 0.01

---@param slower {seconds: number, low: number}
---@param faster {seconds: number, high: number}
---@return boolean
local function clearly_slower(slower, faster)
  return slower.low > faster.high and slower.seconds > faster.seconds * (1 + LEAST_NOISE)
end

---A row ties with the fastest of its group unless it is clearly slower.
---@param rows Row[]
function standings.rank(rows)
  local passed, leader = {}, nil
  for _, row in ipairs(rows) do
    passed[#passed + 1] = row.verdict == "pass" and row or nil
  end
  table.sort(passed, function(a, b)
    return a.seconds < b.seconds
  end)
  for place, row in ipairs(passed) do
    if not leader or clearly_slower(row, leader) then
      row.rank, leader = place, row
    end
    row.rank = leader.rank
  end
end

---@param rows Row[]
---@param baselines string[]
function standings.add_speedups(rows, baselines)
  local times = {}
  for _, row in ipairs(rows) do
    times[row.candidate] = row.verdict ~= "inconclusive" and row.seconds or nil
  end
  for _, row in ipairs(rows) do
    for i, name in ipairs(baselines) do
      if times[row.candidate] and times[name] then
        row.speedups = row.speedups or {}
        row.speedups[name] = times[name] / row.seconds
        row.speedup = i == 1 and row.speedups[name] or row.speedup
      end
    end
  end
end

---The roofline is the time that the peak rate of arithmetic or of memory allows, whichever is more.
---@param row Row that was timed
---@param machine Machine
function standings.add_rates(row, machine)
  row.gigabytes_per_second = row.bytes / row.seconds / 1e9
  row.teraflops = row.flops > 0 and row.flops / row.seconds / 1e12 or nil
  local peak = machine.peak_flops and machine.peak_flops[row.dtype]
  if (machine.peak_bytes_per_second or 0) > 0 and (peak or row.flops == 0) then
    local arithmetic = peak and row.flops / peak or 0
    row.roofline = math.max(arithmetic, row.bytes / machine.peak_bytes_per_second) / row.seconds
  end
end

---Fails a row that is slower than it may be, by more than the noise.
---@param row Row that was timed
---@param previous table the fields of a row that hold times
---@param max_slowdown number
function standings.compare_with_previous(row, previous, max_slowdown)
  local before = previous[row.timing .. "_seconds"] or previous.seconds --[[@as number]]
  local high = previous.timing == row.timing and previous.high or before
  row.previous_seconds, row.slowdown = before, row.seconds / before
  if row.slowdown > max_slowdown and clearly_slower(row, { seconds = before, high = high }) then
    local now, was = text.duration(row.seconds), text.duration(before)
    local reason = "slower than before: %s, which is %.2f times the previous %s; max_slowdown is %g"
    row.verdict, row.reason = "fail", text.number(reason, now, row.slowdown, was, max_slowdown)
  end
end

return standings
