-- The times that a report holds later runs to.
local history = {}

---@class PastTime
---@field experiment string
---@field case_text string
---@field candidate string
---@field model string of the processor
---@field seconds number
---@field high number?
---@field timing string?
---@field cold_seconds number?
---@field hot_seconds number?

---@param experiment string
---@param case_text string
---@param candidate string
---@return string
function history.key(experiment, case_text, candidate)
  return table.concat({ experiment, case_text, candidate }, "\0")
end

---@param time PastTime
---@return string
local function key_of(time)
  return history.key(time.experiment, time.case_text, time.candidate)
end

---A report that each run replaces would otherwise make a slow row its own baseline. So there a row
---that did not pass hands on the time that it was held to.
---@param row Row
---@param is_own boolean
---@return table? times
local function times_to_beat(row, is_own)
  if is_own and row.verdict ~= "pass" then
    return row.previous_seconds and { seconds = row.previous_seconds }
  end
  return row.verdict ~= "inconclusive" and row.seconds and row or nil
end

---@param report Report
---@param is_own boolean whether each run replaces it
---@return table<string, PastTime> by `history.key`
function history.times(report, is_own)
  local by_key = {}
  for _, time in ipairs(report.carried or {}) do
    by_key[key_of(time)] = time
  end
  for _, record in ipairs(report.experiments) do
    for _, row in ipairs(record.rows) do
      local times = times_to_beat(row, is_own)
      if times then
        by_key[history.key(record.name, row.case_text, row.candidate)] = {
          experiment = record.name,
          case_text = row.case_text,
          candidate = row.candidate,
          model = record.machines[row.machine].model,
          seconds = times.seconds,
          high = times.high,
          timing = times.timing,
          cold_seconds = times.cold_seconds,
          hot_seconds = times.hot_seconds,
        }
      end
    end
  end
  return by_key
end

---@param old Report?
---@param new Report that replaces it
---@return PastTime[] those of the old report that the new one has nothing in place of
function history.left_out(old, new)
  local renewed, list = history.times(new, true), {}
  for key, time in pairs(old and history.times(old, true) or {}) do
    list[#list + 1] = not renewed[key] and time or nil
  end
  table.sort(list, function(a, b)
    return key_of(a) < key_of(b)
  end)
  return list
end

return history
