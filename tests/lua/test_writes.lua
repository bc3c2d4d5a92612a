-- Experiments whose candidates fill or update their inputs.
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local expect_verdicts = experiments.expect_verdicts

local tests = {}

local function gemm(a, b, c)
  c:copy(a:matmul(b) * 2 + c * 0.5)
end

local function gemm_inputs()
  return lf.randn { 9, 8 }, lf.randn { 8, 7 }, lf.randn { 9, 7 }
end

local function nothing() end

function tests.test_an_input_that_the_reference_writes_is_an_output()
  local rows = expect_verdicts({
    eager = { gemm, "pass" },
    fused = { lf.fuse(gemm), "pass" },
    returning = {
      function(a, b, c)
        gemm(a, b, c)
        return c
      end,
      "pass",
    },
    nothing = { nothing, "fail", "input 3: 63 of 63 elements differ" },
    twice = {
      function(a, b, c)
        gemm(a, b, c)
        gemm(a, b, c)
      end,
      "fail",
      "input 3: ",
    },
    spoils_another = {
      function(a, b, c)
        gemm(a, b, c)
        a:fill(0)
      end,
      "fail",
      "it changes input 1",
    },
    frees = {
      function(_, _, c)
        c:free()
      end,
      "fail",
      "it frees an input",
    },
  }, { inputs = gemm_inputs, reference = gemm })
  lu.assertEquals(rows.eager.bytes, 4 * (72 + 56 + 2 * 63))
end

function tests.test_whatever_is_returned_beside_a_write_is_checked()
  local function triple_and(results)
    return function(x)
      x:copy(x * 3)
      return results(x)
    end
  end
  local function returning(results, ...)
    return { triple_and(results), ... }
  end
  for _, result in ipairs { nothing, function(x) return x end } do
    expect_verdicts({
      nothing = returning(nothing, "pass"),
      none = returning(function() return nil end, "pass"),
      itself = returning(function(x) return x end, "pass"),
      clone = returning(lf.clone, "pass"),
      part = returning(function(x) return x[1] end, result == nothing and "pass" or "fail"),
      zeros = returning(function(x) return x * 0 end, "fail"),
      biased = returning(function(x) return x * 1.015 end, "fail"),
      text = returning(function() return "a" end, "fail"),
      junk = returning(function() return "a", lf.zeros { 2 } end, "fail", "its result 1 is"),
      extra = returning(function(x) return x, x * 0 end, "fail", "its result 2 is"),
    }, {
      inputs = function() return lf.randn({ 9, 111 }, { dtype = "bf16" }) end,
      reference = triple_and(result),
    })
  end
end

function tests.test_a_result_that_also_fills_a_buffer_is_checked()
  local function fill(first)
    return function(x, y)
      y:copy((x * 3):reshape { 72 })
      return first(x), x:sum(2)
    end
  end
  expect_verdicts({
    right = { fill(function(x) return x * 3 end), "pass" },
    wrong = { fill(lf.clone), "fail", "input 2, as returned: " },
  }, {
    writes = { 2 },
    inputs = function() return lf.randn { 9, 8 }, lf.empty { 72 } end,
    reference = function(x) return x * 3, x:sum(2) end,
  })
end

function tests.test_a_named_input_takes_the_references_result()
  local function fill(rows)
    return function(x, y)
      y:narrow(1, 1, rows):copy(x:narrow(1, 1, rows) * 3)
      return x:sum(2)
    end
  end
  local rows = expect_verdicts({
    whole = { fill(9), "pass" },
    returns_both = {
      function(x, y)
        return y, fill(9)(x, y)
      end,
      "pass",
    },
    dropped_tail = { fill(8), "fail", "input 2: 8 of 72 elements" },
    only_returns = {
      function(x)
        return x * 3, x:sum(2)
      end,
      "fail",
      "input 2: 72 of 72 elements",
    },
    no_sums = {
      function(x, y)
        fill(9)(x, y)
      end,
      "fail",
      "it returns 0 values, not 1",
    },
  }, {
    writes = { 2 },
    inputs = function()
      return lf.randn { 9, 8 }, lf.empty { 9, 8 }
    end,
    reference = function(x)
      return x * 3, x:sum(2)
    end,
  })
  lu.assertEquals(rows.whole.bytes, 4 * (72 + 72 + 9))
end

function tests.test_every_timed_call_starts_from_the_drawn_values()
  for _, size in ipairs { 64, 1 << 17 } do
    local calls, dirty = 0, 0
    local function advance(x)
      x:copy(x + 10)
    end
    local function watching(x)
      calls, dirty = calls + 1, dirty + (x[size] > 5 and 1 or 0)
      advance(x)
    end
    expect_verdicts({ a = { watching, "pass" }, b = { watching, "pass" } }, {
      inputs = function()
        return lf.rand { size }
      end,
      reference = advance,
    })
    lu.assertTrue(calls > 40)
    lu.assertEquals(dirty, 0)
  end
end

function tests.test_tensors_in_tables_may_be_written()
  local function step(decay)
    return lf.fuse(function(state, gradient)
      state.m:copy(state.m * 0.9 + gradient * 0.1)
      state.v:copy(state.v * decay + gradient * gradient * 0.01)
      state.p:copy(state.p * 0.999 - state.m / (state.v:sqrt() + 1e-8) * 0.01)
    end)
  end
  expect_verdicts({ right = { step(0.99), "pass" }, wrong = { step(0.9), "fail", "input 1." } }, {
    inputs = function()
      return { p = lf.randn { 99 }, m = lf.randn { 99 }, v = lf.rand { 99 } }, lf.randn { 99 }
    end,
    reference = step(0.99),
  })
end

function tests.test_memory_beside_a_written_view_must_stay_as_it_is()
  local function double(x)
    x:copy(x * 2)
  end
  expect_verdicts({
    right = { double, "pass" },
    spills = {
      function(x, next_row)
        double(x)
        next_row:fill(0)
      end,
      "fail",
      "it changes the memory around input 1",
    },
  }, {
    inputs = function()
      local rows = lf.randn { 3, 40 }
      return rows[1], rows[2]
    end,
    reference = double,
  })
end

function tests.test_doing_nothing_never_passes()
  local function rectify(x)
    x:copy(x:relu())
  end
  expect_verdicts({ nothing = { nothing, "inconclusive", "doing nothing would match too" } }, {
    writes = { 1 },
    inputs = function()
      return lf.rand { 99 }
    end,
    reference = rectify,
  })
  local function nudge(x)
    x:copy(x * (1 - 1e-3))
  end
  expect_verdicts({ nothing = { nothing, "inconclusive", "doing nothing would match too" } }, {
    inputs = function()
      return lf.randn({ 99 }, { dtype = "bf16" })
    end,
    reference = nudge,
  })
end

function tests.test_the_scripts_own_tensors_are_never_written()
  local a, b, c = gemm_inputs()
  local before, kept = c:totable(), nil
  local function stale(x, y, z)
    gemm(x, y, z)
    kept = kept or z:clone()
    z:copy(kept)
  end
  expect_verdicts({ gemm = { gemm, "pass" }, stale = { stale, "fail", "old answer" } }, {
    inputs = function()
      return a, b, c
    end,
    reference = gemm,
  })
  lu.assertEquals(c:totable(), before)
end

return tests
