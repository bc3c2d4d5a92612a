local files = require "support.files"
local lf = require "lunafuse"
local lu = require "luaunit"

package.path = files.in_repository "scripts/experiments/?.lua;" .. package.path
local suite = require "kernelbench.suite"

local function names_of(words)
  local names = {}
  for i, problem in ipairs(suite.select(words)) do names[i] = problem.name end
  return names
end

local tests = {}

function tests.test_selection()
  lu.assertEquals({ #names_of {}, #names_of { "1" }, #names_of { "2", "bf16" } }, { 200, 100, 100 })
  lu.assertEquals({ #names_of { "1.conv" }, #names_of { "2.conv", "1.other" } }, { 35, 63 + 47 })
  lu.assertEquals(names_of { "2.9", "1.10", "1.1" }, { "1.1", "1.10", "2.9" })
  lu.assertEquals(suite.select { "2.9", "full" }[1].size, "1024x8192x8192")
  lu.assertErrorMsgContains("'2.101' is not a level", suite.select, { "2.101" })
end

function tests.test_each_level_has_each_task_once()
  local seen = {}
  for _, name in ipairs(names_of {}) do
    seen[name] = true
  end
  for id = 1, 100 do
    lu.assertTrue(seen["1." .. id] and seen["2." .. id], id)
  end
end

local CONSTANT = { ["2.80"] = true, ["2.83"] = true }

for _, group in ipairs(suite.GROUPS) do
  local prefix = "test_level_" .. group:gsub("%.", "_")

  tests[prefix .. "_matches_in_bf16"] = function()
    for _, problem in ipairs(suite.select { group, "bf16", "small" }) do
      local result = suite.experiment(problem, { fused = lf.fuse(problem.model) })
      lu.assertTrue(result.ok, problem.name)
    end
  end

  tests[prefix .. "_is_conclusive_in_f32_unless_constant"] = function()
    for _, problem in ipairs(suite.select { group, "f32", "small" }) do
      local row = suite.experiment(problem, { fused = lf.fuse(problem.model) }).rows[1]
      local verdict = CONSTANT[problem.name] and "inconclusive" or "pass"
      lu.assertEquals(row.verdict, verdict, problem.name)
    end
  end
end

function tests.test_every_plain_function_matches_in_f32()
  for _, problem in ipairs(suite.select { "f32", "small" }) do
    local narrow, wide = { suite.draw(problem) }, {}
    for i, t in ipairs(narrow) do
      wide[i] = t:dtype() == "f32" and t:to "f64" or t
    end
    lf.seed(1)
    local actual = problem.model(table.unpack(narrow))
    lf.seed(1)
    lu.assertTrue(lf.compare(actual, problem.model(table.unpack(wide))), problem.name)
  end
end

return tests
