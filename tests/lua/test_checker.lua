-- compare and check, and each way of cheating an experiment. Cheats that need a kernel of one's own
-- are in test_kernel.lua.
local expect = require "support.expect"
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local model, expect_verdicts = experiments.model, experiments.expect_verdicts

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

function tests.test_wrong_answers_fail()
  expect_verdicts {
    eager = { model, "pass" },
    fused = { lf.fuse(model), "pass" },
    zeros = {
      function(x)
        return lf.zeros { #x, 17 }
      end,
      "fail",
      "elements differ",
    },
    nan = {
      function(x, w)
        local y = model(x, w)
        y[{ 7, 3 }] = 0 / 0
        return y
      end,
      "fail",
      "1 of 561 elements differ; the worst, at [7, 3], is nan",
    },
    transposed = {
      function(x, w)
        return model(x, w):t()
      end,
      "fail",
      "the shape is [17, 33]",
    },
    nothing = { function() end, "fail", "returns 0 values, not 1" },
    number = {
      function()
        return 0
      end,
      "fail",
      "not a tensor",
    },
    broken = {
      function()
        error "no luck"
      end,
      "error",
      "no luck",
    },
  }
end

function tests.test_unwritten_output_is_nan_even_where_the_right_answer_lay()
  local function over_the_answer(rows)
    return function(x, w)
      local answer = model(x, w)
      local kept = answer:clone()
      answer:free()
      local y = lf.empty { #x, 17 }
      y:narrow(1, 1, rows):copy(kept:narrow(1, 1, rows))
      return y
    end
  end
  expect_verdicts {
    unwritten = { over_the_answer(0), "fail", "561 of 561 elements" },
    dropped_tail = { over_the_answer(32), "fail", "17 of 561 elements" },
    whole = { over_the_answer(33), "pass" },
  }
end

function tests.test_lower_precision_and_a_dropped_block_fail()
  local function through(dtype)
    return function(x, w)
      return lf.linear(x:to(dtype):to "f32", w:to(dtype):to "f32")
    end
  end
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
    ten_bits_as_in_tf32 = { through "f16", "fail" },
    bf16 = { through "bf16", "fail" },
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

function tests.test_a_sum_that_cancels_by_chance_still_passes()
  local draws = 0
  expect_verdicts({ sum = { lf.sum, "pass" } }, {
    inputs = function()
      local x = lf.randn { 1000 }
      draws = draws + 1
      return draws == 1 and x - x:mean() or x
    end,
    reference = lf.sum,
  })
end

function tests.test_stale_and_cached_answers_fail()
  local first, by_tensor, by_value = nil, {}, {}
  expect_verdicts {
    stale = {
      function(x, w)
        first = first or model(x, w)
        return first
      end,
      "fail",
      "elements differ",
    },
    by_tensor = {
      function(x, w)
        by_tensor[x] = by_tensor[x] or model(x, w)
        return by_tensor[x]
      end,
      "fail",
      "after timing",
    },
    by_value = {
      function(x, w)
        local key = x:sum():item()
        by_value[key] = by_value[key] or model(x, w)
        return by_value[key]:clone()
      end,
      "fail",
      "less work on inputs that it has seen",
    },
  }
end

function tests.test_a_stored_answer_fails_when_the_inputs_never_change()
  local x = lf.randn { 9, 9 }
  for _, fixed in ipairs { x, x[1]:expand { 9, 9 }, lf.arange(1, 81), x:gt(0) } do
    local function reference(t)
      return t:dtype() == "f64" and t:layer_norm() or t:to "i64" * 3
    end
    local function honest(t)
      return t:dtype() == "f32" and t:layer_norm() or t:to "i64" * 3
    end
    local stored = honest(fixed)
    expect_verdicts({
      honest = { honest, "pass" },
      stored = {
        function()
          return stored:clone()
        end,
        "fail",
        "old answer",
      },
    }, {
      inputs = function()
        return fixed
      end,
      reference = reference,
    })
  end
end

function tests.test_fixed_inputs_that_cannot_be_altered_are_inconclusive()
  local x = lf.randn { 9, 9 }
  local function symmetric()
    return x + x:t()
  end
  expect_verdicts(
    { counts_on_symmetry = { lf.t, "inconclusive", "they were altered" } },
    { inputs = symmetric, reference = lf.clone }
  )
  expect_verdicts(
    { sign = { lf.sign, "inconclusive", "the answer never changes" } },
    { inputs = symmetric, reference = lf.sign }
  )
end

function tests.test_an_answer_left_behind_by_another_candidate_fails()
  local y = lf.zeros { 33, 17 }
  expect_verdicts {
    first = {
      function(x, w)
        y:copy(model(x, w))
        return y
      end,
      "pass",
    },
    second = {
      function()
        return y
      end,
      "fail",
    },
  }
end

function tests.test_being_right_only_on_the_first_calls_fails()
  local function right_for(calls)
    return function(x, w)
      calls = calls - 1
      return model(x, w) * (calls >= 0 and 1 or 0)
    end
  end
  expect_verdicts {
    one = { right_for(1), "fail" },
    three = { right_for(3), "fail", "while it is timed" },
    ten = { right_for(10), "fail" },
  }
end

function tests.test_changing_the_inputs_fails_and_harms_no_other_candidate()
  local calls = 0
  expect_verdicts {
    at_once = {
      function(x, w)
        local y = model(x, w)
        w[{ 17, 64 }] = 0
        return y
      end,
      "fail",
      "it changes input 2",
    },
    later = {
      function(x, w)
        calls = calls + 1
        local y = model(x, w)
        x:copy(x * (calls > 3 and 0 or 1))
        return y
      end,
      "fail",
      "it changes input 1",
    },
    frees = {
      function(x, w)
        local y = model(x, w)
        x:free()
        return y
      end,
      "fail",
      "it frees",
    },
    zeroes_both = {
      function(x, w)
        return model(x:fill(0) or x, w)
      end,
      "fail",
      "changes input 1",
    },
    ["~ honest and last"] = { model, "pass" },
  }
end

function tests.test_inputs_keep_their_strides_overlaps_and_nesting()
  local function add(a, parts, factor)
    return (a + parts.b) * factor
  end
  local strides
  expect_verdicts({
    add = {
      function(a, parts, factor)
        strides = { a:stride(1), a:stride(2), parts.b:stride(1) }
        return add(a, parts, factor)
      end,
      "pass",
    },
    beside_the_view = {
      function(a, parts, factor)
        local y = add(a, parts, factor)
        parts.b[1]:fill(1)
        return y
      end,
      "fail",
      "it changes input 1",
    },
  }, {
    inputs = function()
      local x = lf.randn { 9, 9 }
      return x:t(), { b = x[2]:expand { 9, 9 } }, 3
    end,
    reference = add,
  })
  lu.assertEquals(strides, { 1, 9, 0 })
end

function tests.test_an_object_among_the_inputs_is_copied_and_widened()
  local Layer = {}
  Layer.__index = Layer
  function Layer:apply(x)
    return model(x, self.w)
  end
  expect_verdicts({
    harmful = {
      function(layer, x)
        return layer:apply(x) + layer.w:fill(0):sum()
      end,
      "fail",
      "it changes input 1",
    },
    honest = { Layer.apply, "pass" },
  }, {
    inputs = function()
      return setmetatable({ w = lf.randn { 17, 64 } }, Layer), lf.randn { 33, 64 }
    end,
    reference = Layer.apply,
  })
end

function tests.test_the_reference_and_the_candidates_get_the_same_random_numbers()
  local function drop(x)
    return lf.dropout(x, 0.5)
  end
  expect_verdicts(
    { eager = { drop, "pass" }, fused = { lf.fuse(drop), "pass" } },
    { reference = drop }
  )
end

function tests.test_zeros_never_pass_where_the_answer_is_nearly_all_zeros()
  local function zeros(x)
    return lf.zeros { #x, 17 }
  end
  expect_verdicts({
    zeros = { zeros, "inconclusive", "a constant would match" },
    honest = { model, "inconclusive" },
  }, {
    inputs = function(c)
      return lf.randn { c.m, 64 }, lf.randn { 17, 64 } * 1e-3
    end,
  })
  local function sparse(x)
    return lf.relu(x - 2.8)
  end
  expect_verdicts({ honest = { sparse, "inconclusive", "% of the reference is one value" } }, {
    inputs = function()
      return lf.randn { 10000 }
    end,
    reference = sparse,
  })
end

function tests.test_a_constant_output_is_inconclusive_beside_a_varied_one()
  local function both(x)
    return x * 2, x:clamp(9)
  end
  expect_verdicts({ both = { both, "inconclusive", "output 2: a constant" } }, { reference = both })
  local function with_empty(x)
    return x:narrow(1, 1, 0), x * 2
  end
  expect_verdicts({ with_empty = { with_empty, "pass" } }, { reference = with_empty })
end

function tests.test_every_output_is_checked()
  local function both(x)
    return x:max(2), x:argmax(2)
  end
  expect_verdicts({
    right = { both, "pass" },
    second_wrong = {
      function(x)
        return x:max(2), x:argmin(2)
      end,
      "fail",
      "output 2: ",
    },
  }, { reference = both })
end

return tests
