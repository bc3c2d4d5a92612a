-- The 200 tasks of levels 1 and 2 of KernelBench (Scaling Intelligence Lab, Stanford; MIT licence),
-- each checked against f64 and timed: fused, and in f32 also operation by operation.
--
--   lunafuse kernelbench.lua [LEVEL | GROUP | LEVEL.TASK]... [f32 | bf16] [small | full]
--
-- The groups are 1.matmul, 1.conv, 1.other, 2.matmul and 2.conv.
-- By default it runs every task in f32: at KernelBench's sizes on a GPU, and small on the CPU.
package.path = arg[0]:gsub("[^/]*$", "?.lua;", 1) .. package.path
local lf = require "lunafuse"
local suite = require "kernelbench.suite"

for _, problem in ipairs(suite.select(arg)) do
  local candidates = { fused = lf.fuse(problem.model) }
  -- Rounding to bf16 after every operation is too inexact to pass some of the tasks.
  if problem.dtype == "f32" then candidates.eager = problem.model end
  suite.experiment(problem, candidates)
end
