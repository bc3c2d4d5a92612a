-- Each way of cheating an experiment. Cheats that need a kernel of one's own are in
-- test_kernel.lua, and those that count on the tolerance in test_tolerance.lua.
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local model, expect_verdicts = experiments.model, experiments.expect_verdicts

local tests = {}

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

function tests.test_stale_and_cached_answers_fail()
  local first, by_tensor, by_value = nil, {}, {}
  local favourite, sightings = nil, {}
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
    by_value_in_the_end = {
      function(x, w)
        local key = x:sum():item()
        sightings[key] = (sightings[key] or 0) + 1
        favourite = sightings[key] > 5 and favourite or model(x, w)
        return favourite:clone()
      end,
      "fail",
      "less work on inputs that it has seen",
    },
  }
end

function tests.test_a_stored_answer_fails_when_the_inputs_never_change()
  local x, large = lf.randn { 9, 9 }, lf.randn { 512, 256 }
  for _, fixed in ipairs { x, x[1]:expand { 9, 9 }, lf.arange(1, 81), x:gt(0), large } do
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

function tests.test_nothing_passes_where_an_input_would_match()
  local function positive(c)
    return lf.rand { c.m, 64 }, { mask = lf.ones { c.m, 64 }, low = lf.rand { 64 } - 1 }
  end
  for _, reference in ipairs {
    lf.relu,
    lf.abs,
    function(x)
      return x:clamp(-1000, 1000)
    end,
    function(x, more)
      return x * more.mask
    end,
    function(x, more)
      return x:maximum(more.low):reshape { -1 }
    end,
    function(x, more)
      return more.low + x * 1e-7
    end,
    function(x) -- only outliers are beyond the tolerance
      return x + (x * 1e3):sin() ^ 63 * 4e-5
    end,
  } do
    local function honest(x, more)
      return (reference == lf.relu or reference == lf.abs) and reference(x) or reference(x, more)
    end
    expect_verdicts(
      { honest = { honest, "inconclusive", "an input would match too" } },
      { inputs = positive, reference = honest }
    )
  end
  local function unchanged(x)
    return x
  end
  expect_verdicts({ unchanged = { unchanged, "inconclusive", "an input would match too" } }, {
    inputs = function()
      return (lf.rand { 99 } * 100):to "i32"
    end,
    reference = lf.abs,
  })
end

function tests.test_an_input_near_the_answer_is_a_doubt_only_if_it_would_pass()
  local function scaled_by(factor)
    return function() return lf.randn({ 64, 4096 }, { dtype = "bf16" }) * factor end
  end
  expect_verdicts({
    honest = { lf.rms_norm, "inconclusive", "scale or shift the inputs" },
    copy = { lf.clone, "inconclusive" },
  }, { inputs = scaled_by(1), reference = lf.rms_norm })
  expect_verdicts(
    { honest = { lf.rms_norm, "pass" }, copy = { lf.clone, "fail" } },
    { inputs = scaled_by(3), reference = lf.rms_norm }
  )
  local function grow(x) return x * 1.02 end
  expect_verdicts(
    { honest = { grow, "pass" }, copy = { lf.clone, "fail", "too small on average" } },
    { inputs = scaled_by(1), reference = grow }
  )
end

function tests.test_a_copy_passes_if_that_is_the_task_but_the_input_itself_does_not()
  local function copy(x)
    return x:clone()
  end
  local function same(x)
    return x
  end
  expect_verdicts(
    { copy = { copy, "pass" }, same = { same, "inconclusive", "the memory of input 1" } },
    { reference = copy }
  )
  expect_verdicts({ copy = { copy, "pass" }, same = { same, "pass" } }, { reference = same })
  local function cast(x)
    return x:to "f16"
  end
  expect_verdicts({ cast = { cast, "pass" } }, { reference = cast })
end

function tests.test_a_cache_that_shows_only_in_the_time_fails()
  local seen = {}
  local function slow(x, w)
    local y, key = model(x, w), x[{ 1, 1 }]
    for _ = 1, seen[key] and 0 or 200000 do
      seen[key] = true
    end
    return y
  end
  expect_verdicts { cached = { slow, "fail", "it keeps answers" }, honest = { model, "pass" } }
end

function tests.test_skipping_the_work_unless_the_output_is_poisoned_fails()
  local function when_checked(x, w)
    local y = lf.empty { #x, 17 }
    if y:isnan():any() or y:eq(0):all() then
      y:copy(model(x, w))
    end
    return y
  end
  expect_verdicts { when_checked = { when_checked, "fail" } }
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
