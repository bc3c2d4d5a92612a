-- Ordinary f32 data needs next to no repair, and the user hears of data that needs much.
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"
local reference = require "matmul_reference"

local N = reference.on_hopper() and 2048 or 96

local function normal()
  return lf.randn { N, N }
end

local function repaired_share(x, w)
  return lf.bench(lf.linear, { args = { x, w }, budget = 0 }).repaired or 0
end

local function with(value)
  return function()
    local x = normal()
    x[{ 3, 5 }] = value
    return x, normal()
  end
end

-- Orthogonal, by the iteration of Newton and Schulz.
local function orthogonal()
  local q = normal():to "f64" / (2.2 * math.sqrt(N))
  for _ = 1, 30 do
    q = q * 1.5 - q:matmul(q:t():matmul(q)) * 0.5
  end
  return q:to "f32"
end

local ORDINARY = {
  one_nan = with(0 / 0),
  one_infinity = with(-math.huge),
  sums_that_cancel = function()
    local q = orthogonal()
    return q, q
  end,
  triangles = function()
    return normal():triu(), normal():triu():t()
  end,
  bands = function()
    return normal():triu(-100):tril(100), normal():triu(-100):tril(100)
  end,
  columns_scaled_against_their_weights = function()
    local scales = 10 ^ (lf.rand { 1, N } * 4)
    return normal() * scales, normal() / scales
  end,
  tiny_gradients = function()
    return normal() * 1e-30, normal()
  end,
}

local tests = {}

for name, make in pairs(ORDINARY) do
  tests["test_" .. name] = function()
    local x, w = make()
    lu.assertTrue(repaired_share(x, w) < 4e-4 and repaired_share(w, x) < 4e-4)
    x, w = lf.where(x:isfinite(), x, 0), lf.where(w:isfinite(), w, 0)
    local exact, sizes = reference.product(x, w:t())
    reference.assert_close(lf.linear(x, w), exact, sizes, name)
  end
end

local function huge_column_meets_zeros()
  local x, w = normal(), normal()
  x:select(2, 1):fill(1e14)
  w:select(2, 1):fill(0)
  return x, w
end

function tests.test_bench_gives_the_share_that_was_repaired()
  lu.assertNil(lf.bench(lf.linear, { args = { normal(), normal() }, budget = 0 }).repaired)
  local expected = reference.on_hopper() and 1 or 0
  lu.assertAlmostEquals(repaired_share(huge_column_meets_zeros()), expected, 0.01)
end

function tests.test_an_experiment_notes_it_under_the_row()
  lu.skipIf(not reference.on_hopper(), "needs the split kernel")
  local rows, _, text = experiments.run {
    inputs = huge_column_meets_zeros,
    reference = lf.linear,
    candidates = {
      split = lf.linear,
      plain = function(x, w)
        return lf.linear(x, w, { precision = "ieee" })
      end,
    },
  }
  lu.assertAlmostEquals(rows.split.repaired, 1, 0.01)
  lu.assertNil(rows.plain.repaired)
  lu.assertStrContains(text, "100% of its f32 matmul work was done twice")
end

return tests
