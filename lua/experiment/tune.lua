-- lf.grid, and lf.tune: an experiment whose candidates are built from a grid of parameters.
local arguments = require "arguments"
local build_all = require("experiment.candidates").build_all
local core = require "core"
local description = require "experiment.description"
local format = require "report.format"
local run = require "experiment.run"
local schema = require "report.schema"
local text = require "report.text"

local tuning = {}

local FORMAT, VERSION = "lunafuse-tuning", 1

---@param lists table<string, any[]>
---@return table[]
function tuning.grid(lists)
  if type(lists) ~= "table" then
    arguments.fail("needs a table of lists, as in {m = {1, 2}}, not %s", core.describe(lists))
  end
  for name, values in pairs(lists) do
    if type(name) ~= "string" or type(values) ~= "table" or #values == 0 then
      arguments.fail(
        "each name needs a list of one or more values, as in {m = {1, 2}}, but %s has %s",
        core.describe(name),
        type(values) == "table" and "none" or core.describe(values)
      )
    end
  end
  local points = { {} }
  for _, name in ipairs(text.sorted_keys(lists)) do
    local longer = {}
    for _, point in ipairs(points) do
      for i = 1, #lists[name] do
        longer[#longer + 1] = { [name] = lists[name][i] }
        for key, value in pairs(point) do
          longer[#longer][key] = value
        end
      end
    end
    points = longer
  end
  return points
end

---The times that an earlier run kept. It is only a cache: a file that cannot be read is replaced.
---@param path string?
---@return table<string, table>
local function load_times(path)
  local file = path and core.decode_json(core.read_file(path) or "") or {}
  local usable = file.format == FORMAT and file.format_version == VERSION
  return usable and type(file.times) == "table" and file.times or {}
end

---Only times are kept. Every run checks every configuration, so a verdict is never stale.
---@param spec Tuning
---@return TimingStore store, function save
local function open_store(spec)
  local machine = core.describe_machine(core.functions.device())
  local identity = { spec.name, machine.model, machine.architecture or "" }
  local path = core.cache_path("tuning/" .. core.digest(table.concat(identity, "\0")) .. ".json")
  local kept, code, added =
    spec.retune and {} or load_times(path), string.dump(spec.build, true), {}

  ---All that was seen to run: each kernel's source, shape and arguments, and the Lua around them.
  local function key_of(entrant, form)
    local parts = {
      code,
      form,
      entrant.row.candidate,
      entrant.work,
      entrant.step_digest,
      machine.driver or "",
      machine.compiler or "",
    }
    local user_launches = 0
    for _, kernel in ipairs(entrant.row.kernels) do
      user_launches = user_launches + (kernel.own and kernel.launches or 0)
      parts[#parts + 1] = core.encode_json(format.plain(kernel))
    end
    table.move(entrant.launched_with, 1, #entrant.launched_with, #parts + 1, parts)
    -- A new release can change the speed of anything but user kernels.
    parts[#parts + 1] = user_launches < entrant.work and machine.lunafuse or nil
    return core.digest(table.concat(parts, "\0"))
  end
  local store = {
    find = function(entrant, form)
      entrant.store_key = key_of(entrant, form)
      return schema.read_times(kept[entrant.store_key])
    end,
    add = function(entrant, times)
      added[entrant.store_key] = times
    end,
  }
  return store,
    function()
      local times = load_times(path) -- again, as another process may have added to it
      for key, value in pairs(added) do
        times[key] = value
      end
      if path and next(added) then
        core.write_file(
          path,
          core.encode_json(
            format.plain {
              format = FORMAT,
              format_version = VERSION,
              name = spec.name,
              model = machine.model,
              times = times,
            },
            true
          )
        )
      end
    end
end

---@param spec Tuning
---@return Build[]
local function builds_of(spec)
  local builds, uses = {}, {}
  for i, point in ipairs(tuning.grid(spec.params)) do
    local name = text.case(point)
    uses[name] = (uses[name] or 0) + 1
    name = uses[name] > 1 and ("%s (%d)"):format(name, uses[name]) or name
    builds[i] = { name = name, make = spec.build, point = point }
  end
  return builds
end

---@param spec Tuning
---@return table? best, Result result
function tuning.tune(spec)
  description.check(
    spec,
    { params = "table", build = "function", retune = "boolean" },
    { "params", "build" }
  )
  local candidates, builds = build_all(spec.name, builds_of(spec))
  if #candidates == 0 then
    arguments.fail "build returned nil for every combination"
  end
  local best
  local store, save = open_store(spec)
  local function conclude(record)
    save()
    local least = math.huge
    for i, trial in ipairs(format.trials(record)) do
      if trial.seconds and trial.seconds < least then
        best, least, record.best = builds[i].point, trial.seconds, trial.name
      end
    end
    record.ok = record.ok and best ~= nil
  end
  local result = run.carry_out {
    spec = spec,
    candidates = candidates,
    tuning = { store = store, conclude = conclude },
  }
  return best, result
end

return tuning
