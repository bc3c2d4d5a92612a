-- The small founding task from a script, for founding.py: prints "name value" lines. Runs under the
-- stock interpreter too.
local lf = require "lunafuse"

local LOOP_CALLS, GRAPH_CALLS = 20000, 1000

local layer = lf.fuse(function(x, w, b)
  return lf.relu((lf.linear(x, w, b) - 2) * 1.5)
end)
local x, w, b = lf.randn { 128, 10 }, lf.randn { 5, 10 } / math.sqrt(10), lf.randn { 5 } * 0.1 + 2

---@param calls integer
local function loop(calls)
  for _ = 1, calls do
    layer(x, w, b)
  end
end

local looped = lf.bench(loop, { args = { LOOP_CALLS }, cold = false, host = true })
print("small", looped.seconds / LOOP_CALLS)
local replay = lf.capture(function()
  loop(GRAPH_CALLS)
end)
print("small_graph", lf.bench(replay, { cold = false }).seconds / GRAPH_CALLS)
