-- lunafuse's side of founding.py: prints "name value" lines. Runs under the stock interpreter too.
local lf = require "lunafuse"

local layer = lf.fuse(function(x, w, b, options)
  return lf.relu((lf.linear(x, w, b, options) - 2) * 1.5)
end)

---@param m integer
---@param k integer
---@param n integer
---@return Tensor, Tensor, Tensor
local function inputs(m, k, n)
  return lf.randn { m, k }, lf.randn { n, k } / math.sqrt(k), lf.randn { n } * 0.1 + 2
end

---@param name string
---@param calls integer in each timed loop
---@param f function
---@param ... any
local function report_loop(name, calls, f, ...)
  local function loop(...)
    for _ = 1, calls do
      f(...)
    end
  end
  print(name, lf.bench(loop, { args = { ... }, cold = false, host = true }).seconds / calls)
end

local function small()
  local x, w, b = inputs(128, 10, 5)
  report_loop("small", 20000, layer, x, w, b)
  local GRAPH_CALLS = 1000
  local replay = lf.capture(function()
    for _ = 1, GRAPH_CALLS do
      layer(x, w, b)
    end
  end)
  print("small_graph", lf.bench(replay, { cold = false }).seconds / GRAPH_CALLS)
end

local function large()
  local x, w, b = inputs(1024, 8192, 8192)
  lf.trim()
  local before = lf.memory().live
  local y = layer(x, w, b)
  print("scratch", lf.memory().cached)
  assert(lf.memory().live - before == 4 * y:numel())

  local exact = lf.linear(x:to "f64", w:to "f64")
  for _, engine in ipairs { "auto", "cublas" } do
    local product = lf.linear(x, w, { engine = engine })
    print("error_" .. engine, ((product - exact):norm() / exact:norm()):item())
  end
  print("large_cold", lf.bench(layer, { args = { x, w, b }, cold = true }).seconds)
  report_loop("large_sustained", 500, layer, x, w, b)
end

for _, part in ipairs(arg) do
  ({ small = small, large = large })[part]()
end
