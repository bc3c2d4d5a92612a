-- Chooses among the tasks, and runs one as an experiment.
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

---Each level's tasks, and the most that each of a task's sizes may be in a small run.
---@type { tasks: kernelbench.Task[], small: integer[] }[]
local LEVELS = { require "kernelbench.level1", (require "kernelbench.level2") }

---A task at one size and dtype.
---@class kernelbench.Problem
---@field name string such as "2.9"
---@field dtype DType
---@field size string such as "1024x8192x8192"
---@field inputs kernelbench.Input[]
---@field model function
---@field flat boolean

local suite = {}

---@param task kernelbench.Task
---@param limits integer[]
---@return integer[]
local function size_within(task, limits)
  local size = {}
  for i, full in ipairs(task.size) do size[i] = math.min(full, limits[i] or full) end
  return size
end

---@param words string[] any of: levels ("2"), tasks ("2.9"), "f32" or "bf16", "small" or "full"
---@return kernelbench.Problem[]
function suite.select(words)
  local dtype, small, wanted = "f32", lf.device() == "cpu", {}
  for _, word in ipairs(words) do
    if word == "f32" or word == "bf16" then
      dtype = word
    elseif word == "small" or word == "full" then
      small = word == "small"
    else
      wanted[word] = true
    end
  end

  local problems, known = {}, {}
  for number, level in ipairs(LEVELS) do
    known[tostring(number)] = true
    for _, task in ipairs(level.tasks) do
      local name = number .. "." .. task.id
      known[name] = true
      if wanted[name] or wanted[tostring(number)] or not next(wanted) then
        local size = size_within(task, small and level.small or {})
        problems[#problems + 1] = {
          name = name,
          dtype = dtype,
          size = table.concat(size, "x"),
          inputs = task.inputs(table.unpack(size)),
          model = task.model,
          flat = task.flat == "always" or task.flat == dtype,
        }
      end
    end
  end
  for word in pairs(wanted) do
    if not known[word] then
      error(("'%s' is not a level (1, 2), one of their matmul tasks (such as 2.9), "
        .. "f32, bf16, small or full"):format(word), 0)
    end
  end
  return problems
end

---@param problem kernelbench.Problem
---@return Tensor ... new tensors for its model
function suite.draw(problem)
  local tensors = {}
  for i, input in ipairs(problem.inputs) do tensors[i] = inputs.draw(input, problem.dtype) end
  return table.unpack(tensors)
end

---@param problem kernelbench.Problem
---@param candidates table<string, function>
---@return { ok: boolean, rows: Row[] }
function suite.experiment(problem, candidates)
  local expect = {}
  for name in pairs(candidates) do expect[name] = problem.flat and "inconclusive" or nil end
  return lf.experiment {
    name = "kernelbench " .. problem.name,
    cases = { { size = problem.size, dtype = problem.dtype } },
    inputs = function() return suite.draw(problem) end,
    reference = problem.model,
    candidates = candidates,
    baseline = candidates.eager and "eager",
    expect = expect,
  }
end

return suite
