local lf = require "lunafuse"
local lu = require "luaunit"

local HERE = debug.getinfo(1, "S").source:match "^@(.-)[^/]*$"
package.path = HERE .. "../../scripts/experiments/?.lua;" .. package.path
local suite = require "kernelbench.suite"

local function names_of(words)
  local names = {}
  for i, problem in ipairs(suite.select(words)) do names[i] = problem.name end
  return names
end

local tests = {}

function tests.test_selection()
  lu.assertEquals({ #names_of {}, #names_of { "1" }, #names_of { "2", "bf16" } }, { 55, 18, 37 })
  lu.assertEquals(names_of { "2.9", "1.10", "1.1" }, { "1.1", "1.10", "2.9" })
  lu.assertEquals(suite.select { "2.9", "full" }[1].size, "1024x8192x8192")
  lu.assertErrorMsgContains("'2.10' is not a level", suite.select, { "2.10" })
end

function tests.test_every_task_matches_in_bf16()
  for _, problem in ipairs(suite.select { "bf16", "small" }) do
    local result = suite.experiment(problem, { fused = lf.fuse(problem.model) })
    lu.assertTrue(result.ok, problem.name)
  end
end

function tests.test_every_task_but_the_constant_one_is_conclusive_in_f32()
  for _, problem in ipairs(suite.select { "f32", "small" }) do
    local candidates = { eager = problem.model, fused = lf.fuse(problem.model) }
    local verdict = problem.name == "2.80" and "inconclusive" or "pass"
    for _, row in ipairs(suite.experiment(problem, candidates).rows) do
      lu.assertEquals(row.verdict, verdict, problem.name)
    end
  end
end

return tests
