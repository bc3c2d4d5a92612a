-- Times products of a few rows with 8-bit weights, beside the same with bf16 weights.
--   lunafuse quantized.lua [OUTPUTSxINPUTS]...
local lf = require "lunafuse"

local BF16, GROUP = { dtype = "bf16" }, 128

---@type fun(x: Tensor, w: Tensor, scales: Tensor): Tensor
local layer = lf.fuse(function(x, w, scales)
  local groups = w:to("bf16"):reshape { #w, scales:size(2), -1 }
  return x:linear((groups * scales):reshape(w:shape()))
end)

---@param f function
---@param ... Tensor
---@return number
local function microseconds(f, ...)
  return 1e6 * lf.bench(f, { args = { ... }, cold = true, budget = 0.02 }).seconds
end

print "| Weights | Rows | bf16, us | i8 | i8, groups of 128 | f8_e4m3 |\n|---|---|---|---|---|---|"
for _, shape in ipairs(#arg > 0 and arg or { "4096x4096", "14336x4096", "4096x14336" }) do
  local n, k = shape:match "^(%d+)x(%d+)$"
  n, k = math.tointeger(n), math.tointeger(k)
  local w = lf.randn({ n, k }, BF16) * 30
  local by_row, by_group = lf.rand({ n, 1, 1 }, BF16), lf.rand({ n, k // GROUP, 1 }, BF16)
  for _, m in ipairs { 1, 4 } do
    local x = lf.randn({ m, k }, BF16)
    local wide = microseconds(lf.linear, x, w)
    print(("| %d x %d | %d | %.1f | %.2f | %.2f | %.2f |"):format(n, k, m, wide,
      wide / microseconds(layer, x, w:to "i8", by_row),
      wide / microseconds(layer, x, w:to "i8", by_group),
      wide / microseconds(layer, x, w:to "f8_e4m3", by_row)))
  end
end
