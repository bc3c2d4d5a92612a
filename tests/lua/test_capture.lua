-- Recording a function and replaying it.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

function tests.test_writes_happen_only_in_replays()
  local x = lf.zeros { 2 }
  local g = lf.capture(function(t)
    t:copy(t + 1)
  end, x)
  expect.values(x, { 0, 0 })
  g(x)
  g()
  expect.values(x, { 2, 2 })
end

function tests.test_results_are_overwritten_and_lua_values_frozen()
  local x, w, scale = lf.tensor { { 1, 2 } }, lf.eye(2), 10
  local g = lf.capture(
    lf.fuse(function(t)
      return lf.matmul(t, w):softmax(2):sum(2) * t * scale, "text"
    end),
    x
  )
  local first, text = g(x)
  expect.values(first, { { 10, 20 } }, 1e-6)
  scale = 0
  x:fill(3)
  lu.assertEquals({ g(x), text }, { first, "text" })
  expect.values(first, { { 30, 30 } }, 1e-6)
end

function tests.test_other_tensors_stand_in_and_the_captured_ones_are_kept()
  local a, b = lf.tensor { 1 }, lf.tensor { 10 }
  local g = lf.capture(function(p, q)
    p:copy(p - q)
    return p
  end, a, b)
  local other = lf.tensor { 100 }
  expect.values(g(other, b), { 90 })
  lu.assertEquals({ other:item(), a:item(), b:item() }, { 90, 1, 10 })
  g(b, a)
  lu.assertEquals({ a:item(), b:item() }, { 1, 9 })
end

function tests.test_a_view_of_a_stand_in_has_its_values_at_any_depth()
  local x = lf.ones { 2 }
  local g = lf.capture(function(t)
    return { inner = { t:t() } }
  end, x)
  expect.values(g(x * 10).inner[1], { 10, 10 })
  expect.values(g(x).inner[1], { 1, 1 })
end

function tests.test_a_returned_argument_is_the_one_that_was_passed()
  local captured, given = lf.tensor { 1, 2 }, lf.tensor { 10, 20 }
  local double = lf.capture(function(x)
    x:copy(x * 2)
    return x
  end, captured)
  local result = double(given)
  expect.values(result, { 20, 40 })
  result:fill(7)
  expect.values(given, { 7, 7 })
  expect.values(captured, { 1, 2 })
end

function tests.test_wrong_arguments()
  local x = lf.ones { 2 }
  local g = lf.capture(lf.mul, x, 2)
  expect.error(function()
    g(lf.ones { 3 }, 2)
  end, "replay: argument 1 is f32 [3]", "f32 [2]")
  expect.error(function()
    g(x, 3)
  end, "frozen at 2")
  g = lf.capture(lf.add, x, x)
  expect.error(function()
    g(x, x + 1)
  end, "sharing memory")
end

function tests.test_a_replay_that_raises_leaves_the_captured_tensors_alone()
  local x, zeros = lf.ones { 2 }, lf.zeros { 2 }
  lu.assertError(lf.capture(lf.add, x, lf.ones({ 1 }):expand { 2 }), zeros, zeros)
  expect.values(x, { 1, 1 })
  local ids = lf.arange(1, 2)
  local pick = lf.capture(function(places)
    return x:index(1, places)
  end, ids)
  expect.error(function()
    pick(ids + 5):totable()
  end, "out of range")
  expect.values(ids, { 1, 2 })
end

function tests.test_stand_ins_may_share_memory_only_if_none_is_written()
  local s, b = lf.ones { 2 }, lf.ones { 2 }
  expect.values(lf.capture(lf.add, lf.zeros { 2 }, b)(s, s), { 2, 2 })
  local g = lf.capture(lf.copy, lf.zeros { 2 }, b)
  for _, shared in ipairs { { s, s }, { b } } do
    expect.error(function()
      g(table.unpack(shared))
    end, "arguments 1 and 2 share memory")
  end
end

function tests.test_reading_raises_and_the_runtime_goes_on()
  local x = lf.ones { 1 }
  for _, read in ipairs { lf.item, lf.totable, lf.any, tostring, lf.sync } do
    expect.error(function()
      lf.capture(function()
        return read(x:copy(5))
      end)
    end, "while capturing")
  end
  expect.values(x + 1, { 2 })
end

function tests.test_each_replay_draws_what_a_call_would()
  local function draws()
    return lf.cat {
      lf.rand { 3 },
      lf.randn { 5 },
      lf.randint({ 3 }, 1, 1000):to "f32",
      lf.randperm(9):to "f32",
    }
  end
  local g = lf.capture(draws)
  lf.seed(2)
  local first, second = g():totable(), g():totable()
  lu.assertNotEquals(first, second)
  lf.seed(2)
  expect.values(draws(), first)
  expect.values(draws(), second)
end

function tests.test_tensors_made_inside_start_afresh()
  local g = lf.capture(function()
    local given, zeros = lf.tensor { 1 }, lf.zeros { 1 }
    return given:copy(given + 1), zeros:copy(zeros + 1)
  end)
  g()
  local given, zeros = g()
  lu.assertEquals({ given:item(), zeros:item() }, { 2, 1 })
end

function tests.test_a_capture_holds_its_memory()
  local w = lf.ones { 300, 300 }
  local g = lf.capture(function()
    return lf.matmul(w * 2, w):sum(1)
  end)
  w:free()
  lf.trim()
  local other = { lf.zeros { 300, 300 }, lf.zeros { 300, 300 } }
  lu.assertEquals({ g()[300], other[1]:any(), other[2]:any() }, { 180000, false, false })
end

function tests.test_a_replay_inside_a_fused_function_keeps_program_order()
  local x = lf.zeros { 1 }
  local g = lf.capture(function()
    x:copy(x + 1)
  end)
  expect.values(
    lf.fuse(function()
      local before = x * 10
      g()
      return before + x
    end)(),
    { 1 }
  )
end

function tests.test_a_function_that_keeps_what_it_makes_is_refused()
  local x, state = lf.ones { 2 }, { h = lf.zeros { 2 } }
  local k, m, sum, history
  for _, f in ipairs {
    function() k = k or lf.tensor { 3, 3 } return x * k end,
    function() m = m or lf.zeros { 2 } m:copy(m + x) end,
    function() sum = (sum or x) + x return sum end,
    function() history = lf.cat { history or x, x } end,
    function() state.h = state.h + x return state end,
    function() local noise = lf.randn { 2 } return function() return noise end end,
  } do
    expect.error(function() lf.capture(f) end, "capture: the function keeps a tensor")
  end
  for _, kept in ipairs { k, m, sum, history, state.h } do
    expect.error(function() return kept + 1 end, "no values")
  end
end

function tests.test_what_was_made_before_a_capture_raised_has_no_values()
  local made
  expect.error(function()
    lf.capture(function() made = lf.ones { 2 } error "stop" end)
  end, "stop")
  expect.error(function() return made:totable() end, "no values")
end

function tests.test_a_function_that_has_made_its_tensors_already_can_be_captured()
  local total
  local function add(x)
    total = total or lf.zeros { 1 }
    total:copy(total + x)
  end
  local one = lf.ones { 1 }
  add(one)
  local g = lf.capture(add, one)
  for _ = 1, 3 do g() end
  expect.values(total, { 4 })
end

function tests.test_results_may_be_in_any_tables()
  local x, class = lf.ones { 2 }, {}
  local result = lf.capture(function()
    local y = x + 1
    local ring = setmetatable({ y = y, again = y, [y] = "key", row = y[{ { 1 } }] }, class)
    ring.inner = { ring = ring }
    return ring
  end)()
  expect.values(result.inner.ring.y, { 2, 2 })
  expect.values(result.row, { 2 })
  lu.assertIs(result.again, result.y)
  lu.assertIs(getmetatable(result), class)
  lu.assertEquals(result[result.y], "key")
end

function tests.test_an_argument_that_is_also_an_upvalue_cannot_be_replaced()
  local data = lf.tensor { { 1 }, { 2 }, { 3 } }
  local function distance(q) return (data - q):abs():sum() end
  local g = lf.capture(distance, data[1])
  lu.assertEquals(g():item(), 3)
  expect.error(function() g(lf.tensor { 10 }) end, "argument 1 cannot be replaced")
  g = lf.capture(distance, data[1]:clone())
  lu.assertEquals({ g(lf.tensor { 10 }):item(), g(data[3]):item() }, { 24, 3 })

  local h0 = lf.zeros { 1 }
  for _, wrap in ipairs { lf.fuse, function(f) return f end } do
    g = lf.capture(wrap(function(h) return h - h0 end), h0)
    expect.error(function() g(lf.tensor { 7 }) end, "argument 1 cannot be replaced")
  end
  g = lf.capture(function(h) return h, h0 end, h0)
  local given, upvalue = g(lf.tensor { 7 })
  lu.assertEquals({ given:item(), upvalue:item() }, { 7, 0 })
end

function tests.test_a_stand_in_may_not_share_written_memory_with_an_upvalue()
  local w = lf.ones { 2 }
  local writes_upvalue = lf.capture(function(x) return w:copy(w + 1) * x end, lf.zeros { 2 })
  local writes_argument = lf.capture(function(x) return x:copy(x + 1) * w end, lf.zeros { 2 })
  expect.error(function() writes_upvalue(w) end, "shares memory")
  expect.error(function() writes_argument(w) end, "shares memory")
  expect.error(function() writes_argument(writes_argument()) end, "shares memory")
  expect.values(w, { 1, 1 })
end

function tests.test_a_table_argument_must_stay_as_it_was()
  local function changes(change)
    local p = { w = lf.ones { 1 }, scale = 2, missing = 0 / 0, layers = { { b = lf.ones { 1 } } } }
    local g = lf.capture(function(t) return t.w * t.scale + t.layers[1].b end, p)
    p.w:fill(5)
    expect.values(g(p), { 11 })
    change(p)
    expect.error(function() g(p) end, "replay: argument 1 is a table whose entry")
    expect.error(g, "has changed")
  end
  changes(function(p) p.w = lf.zeros { 1 } end)
  changes(function(p) p.scale = 3 end)
  changes(function(p) p.layers[1].b = nil end)
  changes(function(p) p.layers[2] = {} end)
  expect.error(function()
    lf.capture(function(t) t.step = t.step + 1 end, { step = 1 })
  end, "capture: argument 1", "step")
end

function tests.test_a_failed_replay_writes_nothing_from_the_failure_on()
  local e, eye = lf.tensor { 2, 3 }, lf.eye(2)
  local i64 = { dtype = "i64" }
  for _, failing in ipairs {
    { good = { 1, 2 }, bad = { 1, 9 }, text = "out of range", f = function(ids) return e[ids] end },
    { good = { 3, 2 }, bad = { 3, 0 }, text = "zero", f = function(n) return 6 // n end },
  } do
    for _, wrap in ipairs { lf.fuse, function(f) return f end } do
      local before, w = lf.zeros { 1 }, lf.ones { 2 }
      local product, total = lf.zeros { 2, 2 }, lf.zeros { 2 }
      local given = lf.tensor(failing.bad, i64)
      local g = lf.capture(wrap(function()
        before:copy(before + 1)
        w:copy(w * failing.f(given))
        product:copy(lf.matmul(eye, eye))
        total:copy((product + 1):sum(2))
      end))
      expect.error(function() g() lf.sync() end, failing.text)
      local all = { before, w, product:reshape { 4 }, total }
      expect.values(lf.cat(all), { 1, 1, 1, 0, 0, 0, 0, 0, 0 })
      given:copy(failing.good)
      g()
      all[3] = product:reshape { 4 }
      expect.values(lf.cat(all), { 2, 2, 3, 1, 0, 0, 1, 3, 3 })
    end
  end
end

function tests.test_tensors_share_memory_by_their_lifetimes()
  local x = lf.ones { 256, 1024 }
  local bytes, live = 4 * x:numel(), lf.memory().live
  local g = lf.capture(function()
    local y, skipped = x, x * 2
    for _ = 1, 50 do y = y + lf.randint({ 1 }, 1, 1) end
    return y + skipped
  end)
  lu.assertTrue(lf.memory().live - live < 4.1 * bytes)
  lu.assertEquals({ g():min():item(), g():max():item() }, { 53, 53 })
end

function tests.test_timing_a_function_that_keeps_tensors_leaves_their_values_right()
  local count, calls = lf.zeros { 1 }, 0
  lf.bench(function() count, calls = count + 1, calls + 1 end, { cold = false })
  lu.assertTrue(count:item() >= 1 and count:item() <= calls)
end

function tests.test_an_argument_keeps_its_identity()
  local w, model = lf.tensor { 8 }, { bias = lf.tensor { 8 } }
  local rates = { [w] = 0.5 }
  local g = lf.capture(function(a, b, c)
    a:copy(a * (rates[a] or 1))
    return b * (b == model.bias and 2 or 3) * (rawequal(b, c) and 1 or 0)
  end, w, model.bias, model.bias)
  expect.values(g(), { 16 })
  expect.values(w, { 4 })
  expect.error(function() g(w:clone()) end, "argument 1 cannot be replaced")
  local compares = lf.capture(function(b) return b * (b == model.bias and 2 or 3) end, model.bias)
  expect.error(function() compares(w) end, "argument 1 cannot be replaced")
end

function tests.test_tensors_cannot_be_kept_or_swapped()
  local previous = lf.zeros { 1 }
  expect.error(function()
    lf.capture(function(x)
      local change = x - previous
      previous = x:reshape { 1 }
      return change
    end, lf.ones { 1 })
  end, "keeps an argument")
  local state = { now = lf.ones { 1 }, next = lf.ones { 1 } }
  expect.error(function()
    lf.capture(function() state.now, state.next = state.next:copy(state.now + 1), state.now end)
  end, "in the place of another")
end

function tests.test_each_replay_gives_new_tables()
  local g = lf.capture(function(x) return { x * 2 } end, lf.ones { 1 })
  g()[1] = "changed"
  expect.values(g()[1], { 2 })
end

function tests.test_small_changes_to_lua_values_are_noticed()
  local base = { w = lf.ones { 1 } }
  local model = setmetatable({}, { __index = base })
  local g = lf.capture(function(m, k, zero) return m.w * k / zero end, model, 2, 0.0)
  expect.error(function() g(model, 2.0) end, "argument 2", "frozen")
  expect.error(function() g(model, 2, -0.0) end, "argument 3", "frozen")
  base.w = lf.zeros { 1 }
  expect.error(g, "has changed")
end

function tests.test_writes_before_a_failure_reach_a_replaced_argument()
  local w, ids = lf.zeros { 2 }, lf.tensor({ 1, 2 }, { dtype = "i64" })
  local g = lf.capture(function(t)
    t:copy(t + 1)
    return w[ids]
  end, w:clone())
  ids:fill(9)

  local given = lf.ones { 2 }
  expect.error(function() g(given):totable() end, "out of range")
  expect.values(given, { 2, 2 })
end

return tests
