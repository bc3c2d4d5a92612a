-- The line that says what a long run is doing.
local core = require "core"
local text = require "report.text"

local progress = {}

local QUIET_SECONDS, SECONDS_BETWEEN_UPDATES = 1, 0.1

local showing, next_update = false, core.clock() + QUIET_SECONDS

---@param title string
---@param stage string
---@param name string
function progress.show(title, stage, name)
  if core.clock() >= next_update then
    showing, next_update = true, core.clock() + SECONDS_BETWEEN_UPDATES
    core.show_progress(text.printable(("%s: %s %s"):format(title, stage, name)))
  end
end

function progress.clear()
  if showing then
    showing = false
    core.show_progress ""
  end
end

return progress
