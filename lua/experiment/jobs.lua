-- Runs functions that spend their time waiting for compilers side by side, as coroutines.
local core = require "core"

local jobs = {
  NAP = 0.001, -- seconds between looks at a compiler
}

-- More than one a processor, as the oldest may keep the others waiting, but few enough for memory.
local EACH_PROCESSOR, MOST = 2, 32
local ours = setmetatable({}, { __mode = "k" }) ---@type table<thread, true>

---Lets the other functions of `jobs.run_all` go on, if this is one. Returns whether it is.
---@return boolean
function jobs.give_way()
  local may = ours[coroutine.running()] and coroutine.isyieldable()
  if may then
    coroutine.yield(ours)
  end
  return may or false
end

-- Ends the compilers of those that an error has left waiting.
local CLOSES = {
  __close = function(running)
    for _, job in ipairs(running) do
      coroutine.close(job.thread)
    end
  end,
}

---Calls f(1) to f(count). They start in order, and each runs alone until it has to wait.
---@param count integer
---@param f fun(i: integer)
function jobs.run_all(count, f)
  local running <close> = setmetatable({}, CLOSES)
  local started, room = 0, math.min(EACH_PROCESSOR * core.processor_count(), MOST)
  while started < count or running[1] do
    local is_new = started < count and #running < room
    if is_new then
      started = started + 1
      table.insert(running, 1, { thread = coroutine.create(f), place = started })
      ours[running[1].thread] = true
    end
    local job = running[1]
    local ok, result = coroutine.resume(job.thread, job.place)
    local waits = coroutine.status(job.thread) ~= "dead"
    if not ok or waits and result ~= ours then
      error(ok and "a build cannot yield" or result, 0)
    end
    table.remove(running, 1)
    running[#running + 1] = waits and job or nil
    if waits and not is_new then
      core.rest(jobs.NAP / #running)
    end
  end
end

return jobs
