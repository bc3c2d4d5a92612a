-- Clause 7 of the contract in docs/numerics.md: the errors of an f32 product have no direction.
local families = require "matmul_families"
local lf = require "lunafuse"
local lu = require "luaunit"
local reference = require "matmul_reference"

local MOST_BIAS = 6e-8
local uniform, softmax, normalized = families.uniform, families.softmax, families.normalized
local stochastic, nearly_flat = families.stochastic, families.nearly_flat

local function assert_unbiased(x, w, label, most)
  local exact = reference.product(x, w:t())
  local c = reference.widen(lf.linear(x:to(lf.device()), w:to(lf.device())))
  local bias = (((c - exact) * exact):sum() / (exact * exact):sum()):item()
  lu.assertTrue(math.abs(bias) <= (most or MOST_BIAS), ("%s: the bias is %.2g"):format(label, bias))
end

local tests = {}

for name, makers in pairs(families.BIAS) do
  tests["test_" .. name] = function()
    reference.for_each_shape(function(m, k, n, label)
      assert_unbiased(makers[1](m, k), makers[2](n, k), label)
      if makers[1] ~= makers[2] then
        assert_unbiased(makers[2](m, k), makers[1](n, k), label .. ", exchanged")
      end
    end)
  end
end

-- The tensor cores lose the most where a few large values stand among many small ones: up to 7u.
-- Such rows are outside the clause, and the manual gives 2u for them.
function tests.test_peaked_rows_on_the_tensor_cores()
  lu.skipIf(not reference.on_hopper(), "needs the split kernel")
  local n = 2048
  local diagonal, links = uniform(n, n):triu():tril(), uniform(n, n) * uniform(n, n):lt(0.01)
  for name, chain in pairs {
    sharp = softmax(4)(n, n),
    lazy = normalized((diagonal + diagonal:gt(0) * 8) + stochastic(n, n)),
    sparse = normalized(links + diagonal),
    page_rank = normalized(links + diagonal) * 0.85 + 0.15 / n,
  } do
    assert_unbiased(chain, nearly_flat(n, n), name, 2 * MOST_BIAS)
    assert_unbiased(nearly_flat(n, n), chain, name .. ", exchanged", 2 * MOST_BIAS)
  end
end

function tests.test_a_markov_chain_keeps_its_mass()
  local on_gpu = lf.device() ~= "cpu"
  local steps = on_gpu and 1000 or 100
  for _, n in ipairs(on_gpu and { 2048, 1500 } or { 200 }) do
    local p, x = stochastic(n, n):to(lf.device()), stochastic(n, n):to(lf.device())
    for _ = 1, steps do
      x = x:matmul(p)
    end
    local drift = (reference.widen(x):sum(2) - 1):abs():max():item()
    lu.assertTrue(drift <= steps * MOST_BIAS, ("%d: a row's sum is off by %.2g"):format(n, drift))
  end
end

return tests
