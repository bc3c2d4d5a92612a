-- Chooses among the tasks, and runs one as an experiment.
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

local GROUPS = { "1.matmul", "1.conv", "1.other", "2.matmul", "2.conv" }

---A task at one size and dtype.
---@class kernelbench.Problem
---@field name string such as "2.9"
---@field group string one of GROUPS
---@field dtype DType
---@field size string such as "1024x8192x8192"
---@field inputs kernelbench.Input[]
---@field model function
---@field flat boolean

local suite = { GROUPS = GROUPS }

---@param task kernelbench.Task
---@param limits integer[]
---@return integer[]
local function size_within(task, limits)
  local size = {}
  for i, full in ipairs(task.size) do size[i] = math.min(full, limits[i] or full) end
  return size
end

---@param words string[] any of: levels ("2"), GROUPS, tasks ("2.9"), "f32", "bf16", "small", "full"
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
  for _, group in ipairs(GROUPS) do
    local level, kind = group:match "(.*)%.(.*)"
    ---@type { tasks: kernelbench.Task[], small: integer[]? }
    local members = require(("kernelbench.level%s_%s"):format(level, kind))
    known[level], known[group] = true, true
    for _, task in ipairs(members.tasks) do
      local name = level .. "." .. task.id
      known[name] = true
      if wanted[name] or wanted[group] or wanted[level] or not next(wanted) then
        local size = size_within(task, small and (task.small or members.small) or {})
        problems[#problems + 1] = {
          name = name,
          group = group,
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
      error(("'%s' is not a level (1, 2), a group (%s), a task (such as 2.9), "
        .. "f32, bf16, small or full"):format(word, table.concat(GROUPS, ", ")), 0)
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
---@return Tensor ... tensors of the same shapes whose elements are not set, to compile for
function suite.blanks(problem)
  local tensors = {}
  for i, input in ipairs(problem.inputs) do
    tensors[i] = lf.empty(input.shape, { dtype = inputs.dtype(input, problem.dtype) })
  end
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
