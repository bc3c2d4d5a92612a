-- lunafuse's half of kernelbench.py, which runs it and reads the lines that start with "@".
--
--   lunafuse kernelbench.lua describe|warm|time|check [what experiments/kernelbench.lua takes]...
package.path = arg[0]:gsub("[^/]*$", "../experiments/?.lua;", 1) .. package.path
local lf = require "lunafuse"
local suite = require "kernelbench.suite"

---@param ... string|number
local function reply(...)
  io.write("@", (table.concat({ ... }, "\t"):gsub("\n", " ")), "\n"):flush()
end

---@type table<string, fun(problem: kernelbench.Problem)>
local actions = {}

function actions.describe(problem)
  local inputs = {}
  for i, input in ipairs(problem.inputs) do
    local fields = { input.draw, input.scale, input.shift, table.unpack(input.shape) }
    inputs[i] = table.concat(fields, " ")
  end
  reply(problem.name, problem.size, lf.device(), table.unpack(inputs))
end

-- Fills the cache of compiled kernels.
function actions.warm(problem)
  lf.fuse(problem.model)(suite.draw(problem))
  lf.sync()
end

---@param problem kernelbench.Problem
---@return number
local function seconds_for(problem)
  return lf.bench(lf.fuse(problem.model), { args = { suite.draw(problem) } }).seconds
end

function actions.time(problem) reply(problem.name, seconds_for(problem), "unchecked", "") end

function actions.check(problem)
  local row = suite.experiment(problem, { fused = lf.fuse(problem.model) }).rows[1]
  -- An experiment times only what passes, but no inputs can make every task conclusive.
  local seconds = row.verdict == "inconclusive" and seconds_for(problem) or row.seconds
  reply(problem.name, seconds or "nan", row.verdict, row.reason or "")
end

local action = assert(actions[arg[1]], "this script is run by kernelbench.py")
for _, problem in ipairs(suite.select { table.unpack(arg, 2) }) do
  action(problem)
  -- Other processes share the GPU's memory.
  collectgarbage()
  lf.trim()
end
