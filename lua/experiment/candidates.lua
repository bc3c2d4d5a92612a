-- Makes candidates by calling the functions that build them, with their compiles side by side.
local core = require "core"
local jobs = require "experiment.jobs"
local progress = require "experiment.progress"

---@class Build
---@field name string
---@field make fun(point: table?): function?
---@field point table? of a tuning's grid

---One that raises is a candidate with a problem, and one that returns nil is none.
---@param title string
---@param builds Build[]
---@return Candidate[] candidates, Build[] kept the builds of those
local function build_all(title, builds)
  local made = {}
  jobs.run_all(#builds, function(i)
    local build = builds[i]
    progress.show(title, "building", build.name)
    local built, f = pcall(build.make, build.point)
    local problem = not built and tostring(f)
      or type(f) ~= "function" and "build returned " .. core.describe(f) .. ", not a function"
    made[i] = (f ~= nil or not built)
      and { name = build.name, f = not problem and f or nil, problem = problem or nil }
  end)
  local candidates, kept = {}, {}
  for i, build in ipairs(builds) do
    if made[i] then
      candidates[#candidates + 1], kept[#kept + 1] = made[i], build
    end
  end
  return candidates, kept
end

return { build_all = build_all }
