-- How close a result must be, for compare, check and an experiment.
local expect = require "support.expect"
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local expect_verdicts = experiments.expect_verdicts

local tests = {}

function tests.test_the_tolerance_scales_with_the_output()
  lu.assertFalse((lf.compare(lf.zeros { 1, 1 }, lf.tensor { { 1e-6 } })))
  lu.assertTrue((lf.compare(lf.tensor { 1e6 + 1, 0.01 }, { 1e6, 0 })))
  lu.assertFalse((lf.compare(lf.tensor({ 1 + 1e-9 }, { dtype = "f64" }), { 1 })))
  lu.assertTrue((lf.compare(lf.tensor { 1.1 }, { 1 }, { rtol = 0, atol = 0.2 })))
  expect.error(function()
    lf.compare(lf.ones { 1 }, { 5 }, { rtol = 0 / 0 })
  end, "compare: rtol")
end

function tests.test_a_masks_fill_does_not_widen_the_tolerance()
  for _, fill in ipairs { -1e4, -1e9, -1e38 } do
    local function masked(scores)
      local ones = lf.ones(scores:shape(), { dtype = scores:dtype() })
      return scores + ones:triu(1) * fill + ones:triu(9) * fill
    end
    local function scaled_by(factor)
      return function(x, w)
        return masked(lf.linear(x, w) / 8 * factor)
      end
    end
    expect_verdicts({
      honest = { scaled_by(1), "pass" },
      zeros = { scaled_by(0), "fail" },
      slightly_off = { scaled_by(1.01), "fail" },
    }, { reference = scaled_by(1) })
  end
  lu.assertTrue((lf.compare(lf.tensor { -1e6, 0.02 }, { -1e6, 0.01 })))
end

local function without_small(f, least)
  return function(...)
    local y = f(...)
    return lf.where(y:abs():lt(least), 0, y)
  end
end

function tests.test_small_elements_count_beside_huge_ones()
  local function spread(x, w)
    return lf.exp(lf.linear(x, w))
  end
  expect_verdicts({
    honest = { spread, "pass" },
    lazy = { without_small(spread, 1), "fail", "give atol" },
  }, { reference = spread })
  expect_verdicts({ lazy = { without_small(spread, 1), "pass" } }, {
    reference = spread,
    rtol = 1e-3,
    atol = 2,
  })

  local function faint_rows(x, w)
    local rows = lf.arange(1, #x):unsqueeze(2)
    return lf.linear(x * lf.where(rows:le(16), 2 ^ -18, 1):to(x:dtype()), w)
  end
  expect_verdicts({
    honest = { faint_rows, "pass" },
    lazy = { without_small(faint_rows, 2e-4), "fail" },
  }, { reference = faint_rows })

  local one_huge = lf.randn { 1000 }
  one_huge[1] = 1e9
  lu.assertTrue((lf.compare(one_huge * (1 + 1e-5), one_huge)))
  lu.assertFalse((lf.compare(without_small(lf.clone, 100)(one_huge), one_huge)))
end

function tests.test_small_elements_that_rounding_wipes_out_are_excused()
  for _, reference in ipairs {
    function(x, w) -- 1 + tanh
      return lf.gelu(lf.linear(x, w) / 2, { approximate = "tanh" })
    end,
    function(x, w) -- underflow
      return lf.softmax(x * 256 + w[1], 2)
    end,
    function(x) -- all but the diagonal cancels
      local diagonal = lf.eye(64, { dtype = x:dtype() }):narrow(1, 1, #x)
      return (x + 10) - 10 - x * (1 - 1e-9) + x * diagonal * 9
    end,
  } do
    expect_verdicts({ honest = { reference, "pass" } }, { reference = reference })
  end
end

function tests.test_only_rare_errors_may_go_a_little_beyond_the_tolerance()
  local function passes(first_error, other_errors, tolerance)
    local actual = lf.full({ 1000 }, 1 + other_errors)
    actual[1] = 1 + first_error
    return (lf.compare(actual, lf.ones { 1000 }, tolerance))
  end
  lu.assertTrue(passes(2e-4, 1e-5))
  lu.assertFalse(passes(2e-4, 8e-5) or passes(2e-4, 0) or passes(5e-4, 1e-5) or passes(0 / 0, 1e-5))
  lu.assertFalse(passes(2e-4, 1e-5, { rtol = 5e-5 }))
end

function tests.test_special_values_shapes_and_integers_must_match()
  local special = { 0 / 0, 1 / 0, 1 }
  lu.assertTrue((lf.compare(lf.tensor(special), special)))
  local others = { { 0, 1 / 0, 1 }, { 0 / 0, -1 / 0, 1 }, { 0 / 0, 1 / 0, 0 / 0 }, { special } }
  for _, other in ipairs(others) do
    lu.assertFalse((lf.compare(lf.tensor(other), special)))
    lu.assertFalse((lf.compare(lf.tensor(other), special, { atol = math.huge })))
  end
  local large = lf.arange(1 << 60, 1 << 60)
  lu.assertFalse((lf.compare(large + 1, large)))
  lu.assertFalse(lf.compare(large + 1, { 1 << 60 }) or lf.compare(large * 0, { 0.25 }))
  lu.assertTrue((lf.compare(large + 1, { (1 << 60) + 1 })))
end

function tests.test_a_correctly_rounded_answer_is_right_beyond_the_dtypes_range()
  for _, value in ipairs { 1e-7, 1e6 } do
    lu.assertTrue((lf.compare(lf.tensor({ value }, { dtype = "f16" }), { value })))
  end
end

function tests.test_a_failure_says_where()
  local actual, expected = lf.tensor { { 1, 2 }, { 5, 4.5 } }, { { 1, 2 }, { 3, 4 } }
  expect.error(function()
    lf.check(actual, expected)
  end, "check: 2 of 4 elements differ; the worst, at [2, 1], is 5.0 and should be 3.0")
  local _, stats = lf.compare(actual, expected)
  lu.assertEquals(
    { stats.index, stats.actual, stats.expected, stats.mismatches, stats.max_diff },
    { { 2, 1 }, 5, 3, 2, 2 }
  )
end

local function rounded_product(dtype)
  return function(x, w)
    return lf.linear(x:to(dtype):to "f32", w:to(dtype):to "f32")
  end
end

function tests.test_lower_precision_and_a_dropped_block_fail()
  local function in_blocks(count)
    return function(x, w)
      local sum = 0
      for block = count, 1, -1 do
        sum = sum
          + lf.linear(x:narrow(2, 128 * block - 127, 128), w:narrow(2, 128 * block - 127, 128))
      end
      return sum
    end
  end
  expect_verdicts({
    backwards = { in_blocks(32), "pass" },
    dropped_block = { in_blocks(31), "fail" },
    ten_bits_as_in_tf32 = { rounded_product "f16", "fail" },
    bf16 = { rounded_product "bf16", "fail" },
    narrow = {
      function(x, w)
        return lf.linear(x, w):to "f16"
      end,
      "fail",
      "dtype is f16, not f32",
    },
    wide = {
      function(x, w)
        return lf.linear(x:to "f64", w:to "f64")
      end,
      "fail",
      "dtype is f64",
    },
  }, {
    inputs = function()
      return lf.randn { 16, 4096 } * 1e-4, lf.randn { 16, 4096 }
    end,
    reference = lf.linear,
  })
end

local function truncated_to_tf32(t)
  local step = 2 ^ ((t:abs():log() / math.log(2)):floor() - 10)
  return t:sign() * (t:abs() / step):floor() * step
end

function tests.test_a_candidate_may_own_up_to_a_lower_precision()
  local function tensor_cores(x, w)
    return lf.linear(truncated_to_tf32(x), truncated_to_tf32(w))
  end
  local function off_by(factor)
    return function(x, w)
      return lf.linear(x, w) * factor
    end
  end
  local rows = expect_verdicts({
    exact = { lf.linear, "pass" },
    tf32 = { tensor_cores, "pass" },
    f16 = { rounded_product "f16", "pass" },
    bf16 = { rounded_product "bf16", "pass" },
    silent_tf32 = { tensor_cores, "fail", 'TF32 or f16. If that is meant, give precision' },
    silent_bf16 = { rounded_product "bf16", "fail", "about those of bf16" },
    understated = { rounded_product "bf16", "fail", "about those of bf16" },
    scaled = { off_by(1.01), "fail" },
    scaled_bf16 = { off_by(1.01), "fail", "too large on average" },
    one_mistake = {
      function(x, w)
        local y = lf.linear(x, w)
        y[{ 2, 3 }] = y[{ 2, 3 }] + 0.02
        return y
      end,
      "fail",
    },
  }, {
    reference = lf.linear,
    precision = {
      tf32 = "tf32",
      f16 = "f16",
      bf16 = "bf16",
      understated = "tf32",
      scaled_bf16 = "bf16",
    },
  })
  lu.assertEquals({ rows.exact.precision, rows.tf32.precision }, { nil, "tf32" })
  lu.assertEquals({ rows.exact.tolerances[1].rtol, rows.bf16.tolerances[1].rtol }, { 5e-5, 3e-2 })
  lu.assertNotStrContains(rows.scaled.reason .. rows.one_mistake.reason, "about those of")
end

function tests.test_a_lower_precision_is_inconclusive_where_it_would_let_a_constant_match()
  local function nearly_one(x)
    return x * 1e-3 + 1
  end
  expect_verdicts(
    { exact = { nearly_one, "pass" }, rough = { nearly_one, "inconclusive", "a constant" } },
    { reference = nearly_one, precision = { rough = "bf16" } }
  )
end

function tests.test_a_sum_that_cancels_by_chance_still_passes()
  local draws = 0
  expect_verdicts({ sum = { lf.sum, "pass" } }, {
    inputs = function()
      local x = lf.randn { 1000 }
      draws = draws + 1
      return draws % 3 == 1 and x - x:mean() or x
    end,
    reference = lf.sum,
  })
end

return tests
