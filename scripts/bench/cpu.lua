-- lunafuse's operations for cpu.py.
local lf = require "lunafuse"

---@type table<string, function>
return {
  chain = lf.fuse(function(x, y) return lf.relu((x * y + x - 2) * 1.5) end),
  gated = lf.fuse(function(x, y) return lf.sigmoid(x * 2 + 1) * y - x end),
  add = function(x, y) return x + y end,
  scale = function(x) return x * 2.5 end,
  divide = function(x, y) return x / y end,
  clamp = function(x) return x:clamp(2, 6) end,
  transpose = function(x) return x:t():contiguous() end,
  channels_last = function(x) return x:permute{1, 3, 4, 2}:contiguous() end,
  sum = function(x) return x:sum() end,
  row_sum = function(x) return x:sum(-1) end,
  column_sum = function(x) return x:sum(1) end,
  row_max = function(x) return x:max(-1) end,
  row_argmax = function(x) return x:argmax(-1) end,
  row_var = function(x) return x:var(-1) end,
  softmax = function(x) return lf.softmax(x, -1) end,
  layer_norm = function(x) return lf.layer_norm(x) end,
  randn = function(x) return lf.randn(x:shape()) end,
  linear = lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end),
}
