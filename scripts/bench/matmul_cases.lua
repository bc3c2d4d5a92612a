-- Times the products that a random sweep would miss, beside cuBLAS and with the L2 cache flushed:
-- data that needs repairs, large and unaligned sizes, and products that memory bounds.
local lf = require "lunafuse"

local ELEMENT_BYTES = { f32 = 4, bf16 = 2, f16 = 2 }

---@param t Tensor
---@return Tensor
local function sparse(t)
  return t * lf.rand(t:shape()):lt(0.01)
end

---Each turns normal x and w into other data.
---@type table<string, fun(x: Tensor, w: Tensor): Tensor, Tensor>
local DATA = {
  normal = function(x, w)
    return x, w
  end,
  softmax = function(x, w)
    return x:softmax(2), w
  end,
  ["sharp softmax"] = function(x, w)
    return (x * 8):softmax(2), w
  end,
  sparse = function(x, w)
    return sparse(x), sparse(w)
  end,
  uniform = function(x, w)
    return lf.rand(x:shape()), lf.rand(w:shape())
  end,
  ["one NaN"] = function(x, w)
    w[{ 3, 5 }] = 0 / 0
    return x, w
  end,
  identity = function(x, w)
    return lf.ones(x:shape()):triu():tril(), w
  end,
  -- Nearly all of the sums cancel. It is orthogonal by the iteration of Newton and Schulz.
  ["Q^T Q"] = function(x)
    local q = x / (2.2 * math.sqrt(x:size(1)))
    for _ = 1, 30 do
      q = q * 1.5 - q:matmul(q:t():matmul(q)) * 0.5
    end
    return q:t(), q:t()
  end,
  -- The inverse is by Newton's iteration, in f64.
  ["A inv(A)"] = function(x)
    local a = x:to "f64"
    local inverse = a:t() / (5 * x:size(1))
    for _ = 1, 45 do
      inverse = inverse * 2 - inverse:matmul(a:matmul(inverse))
    end
    return x, inverse:to("f32"):t()
  end,
  triangular = function(x, w)
    return x:triu(), w:triu():t()
  end,
  banded = function(x, w)
    return x:triu(-32):tril(32), w:triu(-32):tril(32):t()
  end,
  ["scaled columns"] = function(x, w)
    local scales = 10 ^ (lf.rand { 1, x:size(2) } * 4)
    return x * scales, w / scales
  end,
  gradients = function(x, w)
    return x, w * 1e-30
  end,
  ["log-normal"] = function(x, w)
    return (x * 4):exp(), (w * 4):exp()
  end,
  ["softmax by ReLU"] = function(x, w)
    return (x * 20):softmax(2), w:relu()
  end,
  -- A huge column that meets zeros: every output is repaired.
  worst = function(x, w)
    x:select(2, 1):fill(1e14)
    w:select(2, 1):fill(0)
    return x, w
  end,
}

---@type [string, integer, integer, integer, string?][] the dtype, m, k, n and data
local CASES = {
  { "f32", 1024, 8192, 8192, "softmax" },
  { "f32", 1024, 8192, 8192, "sharp softmax" },
  { "f32", 1024, 8192, 8192, "sparse" },
  { "f32", 1024, 8192, 8192, "one NaN" },
  { "f32", 1024, 8192, 8192, "identity" },
  { "f32", 1024, 8192, 8192, "scaled columns" },
  { "f32", 1024, 8192, 8192, "gradients" },
  { "f32", 1024, 8192, 8192, "log-normal" },
  { "f32", 1024, 8192, 8192, "softmax by ReLU" },
  { "f32", 1024, 8192, 8192, "worst" },
  { "f32", 4096, 4096, 4096, "Q^T Q" },
  { "f32", 4096, 4096, 4096, "A inv(A)" },
  { "f32", 4096, 4096, 4096, "triangular" },
  { "f32", 4096, 4096, 4096, "banded" },
  { "f32", 16, 8192, 8192, "one NaN" },
  { "f32", 16, 8192, 8192, "softmax by ReLU" },
  { "f32", 4096, 256, 4096, "softmax by ReLU" },
  { "f32", 4096, 4096, 4096 },
  { "f32", 5120, 7168, 4608 },
  { "f32", 8192, 8192, 8192 },
  { "bf16", 8205, 2949, 5921 },
  { "f16", 8205, 2949, 5921 },
  { "f32", 1, 32768, 32768 },
  { "f32", 16, 8192, 8192 },
  { "f32", 16, 32768, 32768 },
  { "f32", 128, 32768, 32768 },
  { "f32", 32768, 64, 32768 },
  { "f32", 32768, 64, 32768, "uniform" },
  { "bf16", 16, 32768, 32768 },
  { "bf16", 32768, 64, 32768 },
}

---@param f function
---@param ... any
---@return number
local function seconds(f, ...)
  return lf.bench(f, { args = { ... }, cold = true, budget = 0 }).seconds
end

local COPY_BYTES = 1 << 30
local copy_rate = 2 * COPY_BYTES / seconds(lf.clone, lf.zeros { COPY_BYTES // 4 })

print(("%-42s %9s %9s %6s  %% of a copy"):format("m x k x n", "ours, us", "cuBLAS", "ratio"))
for _, case in ipairs(CASES) do
  local dtype, m, k, n, data = case[1], case[2], case[3], case[4], case[5]
  local options = { dtype = dtype }
  local x, w = DATA[data or "normal"](lf.randn({ m, k }, options), lf.randn({ n, k }, options))
  local ours, theirs = seconds(lf.linear, x, w), seconds(lf.linear, x, w, { engine = "cublas" })
  local share = (m * k + k * n + m * n) * ELEMENT_BYTES[dtype] / ours / copy_rate
  local name = ("%s %d x %d x %d %s"):format(dtype, m, k, n, data or "")
  local line = "%-42s %9.1f %9.1f %6.2f  %3.0f"
  print(line:format(name, ours * 1e6, theirs * 1e6, theirs / ours, 100 * share))
end
