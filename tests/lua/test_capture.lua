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

return tests
