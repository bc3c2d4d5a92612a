-- Clause 6 of the contract in docs/numerics.md: selecting with zeros and ones is exact.
local lf = require "lunafuse"
local lu = require "luaunit"
local reference = require "matmul_reference"

local CPU = { device = "cpu" }

local function one_hot(ids, k)
  return ids:reshape({ -1, 1 }):eq(lf.arange(1, k, CPU):reshape { 1, k }):to "f32"
end

local function by_columns(t)
  return t:t():contiguous():t()
end

local function on_device(t)
  return t:to(lf.device())
end

local function assert_same(actual, expected, label)
  lu.assertEquals(actual:to("cpu"):ne(expected):sum():item(), 0, label)
end

-- The two factors are split differently, so the selector takes both places.
local function assert_selects(selector, values, expected, label)
  selector, values = on_device(selector), on_device(values)
  assert_same(lf.linear(selector, values), expected, label)
  assert_same(lf.linear(values, selector):t(), expected, label .. ", exchanged")
  assert_same(lf.linear(selector, by_columns(values)), expected, label .. ", by columns")
end

local VALUES = {
  normal = function(shape)
    return lf.randn(shape, CPU)
  end,
  uniform = function(shape)
    return lf.rand(shape, CPU)
  end,
  ids = function(shape)
    return lf.randint(shape, 10000001, 1 << 24, CPU):to "f32"
  end,
  -- From the subnormals to nearly the largest float.
  of_any_size = function(shape)
    local powers = 2 ^ lf.randint(shape, -148, 126, CPU):to "f64"
    return (powers * (lf.rand(shape, CPU) + 1)):to "f32"
  end,
}

local tests = {}

for name, make in pairs(VALUES) do
  tests["test_one_hot_lines_select_" .. name] = function()
    reference.for_each_shape(function(m, k, n, label)
      local ids, values = lf.randint({ m }, 1, k, CPU), make { n, k }
      assert_selects(one_hot(ids, k), values, values:index(2, ids):t(), label)
    end)
  end
end

function tests.test_the_identity_changes_nothing()
  local n = lf.device() == "cpu" and 300 or 2048
  local values = lf.randn({ n, n }, CPU)
  assert_selects(one_hot(lf.arange(1, n, CPU), n), values, values:t(), "identity")
end

function tests.test_a_sign_or_a_power_of_two_is_exact_too()
  reference.for_each_shape(function(m, k, n, label)
    local ids, values = lf.randint({ m }, 1, k, CPU), lf.randn({ n, k }, CPU)
    local factors = 2 ^ lf.randint({ m, 1 }, -20, 20, CPU):to "f32" * lf.randn({ m, 1 }, CPU):sign()
    assert_selects(one_hot(ids, k) * factors, values, values:index(2, ids):t() * factors, label)
  end)
end

function tests.test_one_hot_lines_among_others()
  reference.for_each_shape(function(m, k, n, label)
    local ids, values = lf.randint({ m }, 1, k, CPU), lf.rand({ n, k }, CPU)
    local kinds = lf.arange(1, m, CPU):reshape { m, 1 } % 3
    local pairs_of_ones = one_hot(ids, k) + one_hot((ids + k // 2) % k + 1, k)
    local others = lf.where(kinds:eq(0), pairs_of_ones, lf.rand({ m, k }, CPU))
    local mixed = lf.where(kinds:eq(1), one_hot(ids, k), others)
    local exact, sizes = reference.product(mixed, values:t())
    local x, w = on_device(mixed), on_device(values)
    for _, c in ipairs { lf.linear(x, w), lf.linear(w, x):t() } do
      assert_same(lf.where(kinds:eq(1), c:to "cpu", exact), exact, label)
      reference.assert_close(c, exact, sizes, label)
    end
  end)
end

-- At this size a Hopper GPU uses split-K for its last wave of tiles alone.
function tests.test_batches_with_a_ragged_last_wave()
  local batches, m, k = table.unpack(lf.device() == "cpu" and { 3, 50, 200 } or { 9, 1024, 2048 })
  local ids, values = lf.randint({ m }, 1, k, CPU), lf.randn({ batches, m, k }, CPU)
  local selector, expected = on_device(one_hot(ids, k)), values:index(3, ids)
  assert_same(lf.linear(on_device(values), selector), expected)
  assert_same(selector:matmul(on_device(values):transpose(2, 3)), expected:transpose(2, 3))
end

-- The correction of the bias must leave alone the sums that have nothing to truncate.
function tests.test_short_values_stay_exact_beside_long_ones()
  reference.for_each_shape(function(m, k, n, label)
    local counts = lf.randint({ n, k }, 0, (1 << 23) // k, CPU):to "f32"
    local mask = lf.rand({ m, k }, CPU):lt(0.5):to "f32"
    assert_selects(mask, counts, (reference.product(mask, counts:t())), label)
  end)
end

return tests
