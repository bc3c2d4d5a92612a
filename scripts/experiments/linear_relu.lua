-- y = relu((x W^T + b - 2) * 1.5): level 2, task 9 of KernelBench, at its first size and at its
-- present one.
local lf = require "lunafuse"

local function model(x, w, b, options)
  return lf.relu((lf.linear(x, w, b, options) - 2) * 1.5)
end

local CUBLAS = { engine = "cublas" }
local function with_cublas(x, w, b)
  return model(x, w, b, CUBLAS)
end

local on_cpu = lf.device() == "cpu"
local vendor = on_cpu and "BLAS" or "cuBLAS"
local large = on_cpu and { 256, 2048, 2048 } or { 1024, 8192, 8192 }

local cases = {}
for _, size in ipairs { { 128, 10, 5 }, large } do
  for _, dtype in ipairs { "f32", "f64" } do
    cases[#cases + 1] = { m = size[1], k = size[2], n = size[3], dtype = dtype }
  end
end

lf.experiment {
  name = "linear_relu",
  cases = cases,
  -- With the task's own inputs the answer is nearly always all zeros, which proves nothing. A bias
  -- near 2 makes about half of the outputs positive.
  inputs = function(c)
    local as = { dtype = c.dtype }
    local w = lf.randn({ c.n, c.k }, as) / math.sqrt(c.k)
    return lf.randn({ c.m, c.k }, as), w, lf.randn({ c.n }, as) * 0.1 + 2
  end,
  reference = model,
  candidates = {
    [vendor .. ", unfused"] = with_cublas,
    [vendor .. ", fused map"] = lf.fuse(with_cublas),
    ["lf.fuse"] = lf.fuse(model),
  },
  baseline = vendor .. ", unfused",
}
