-- The rules of lf.fuse.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

function tests.test_the_function_runs_on_every_call()
  local scale = 2
  local f = lf.fuse(function(x)
    return #x > 1 and x * scale or -x
  end)
  expect.values(f(lf.tensor { 1, 2 }), { 2, 4 })
  scale = math.huge
  expect.values(f(lf.tensor { 1, -2 }), { math.huge, -math.huge })
  expect.values(f(lf.tensor { 1 }), { -1 })
end

function tests.test_a_repeated_plan_follows_offsets_strides_constants_and_aliasing()
  local f = lf.fuse(function(a, b, scale)
    return (a * scale - b):narrow(1, 2, 2) + 0
  end)
  local line = lf.arange(1, 9)
  local first, last, column =
    line:narrow(1, 1, 3), line:narrow(1, 7, 3), line:reshape({ 3, 3 }):t()[1]
  for _ = 1, 2 do
    expect.values(f(first, first, 10), { 18, 27 })
    expect.values(f(first, last, 10), { 12, 21 })
    expect.values(f(last, first, 2), { 14, 15 })
    expect.values(f(column, first, 2), { 6, 11 })
    expect.values(f(last, first, 0.5), { 2, 1.5 })
  end
end

function tests.test_constants_and_sizes_are_not_in_the_source()
  local function source(rows, scale)
    return lf.explain(function(x)
      return (x * scale):clamp(0, math.huge)
    end, lf.ones { rows, 64 })[1].source
  end
  lu.assertEquals(source(8, 1.5), source(12, 0 / 0))
  expect.values(lf.fuse(lf.clamp)(lf.tensor { -1, 2 }, 0, math.huge), { 0, 2 })
end

function tests.test_half_intermediates_stay_wide_but_casts_and_writes_round()
  local x = lf.full({ 4 }, 300, { dtype = "f16" })
  local function f(change)
    return change(x * x) / 300
  end
  local function same(t)
    return t
  end
  lu.assertEquals(f(same)[1], math.huge)
  lu.assertEquals(lf.fuse(f)(same)[1], 300)
  lu.assertEquals(
    lf.fuse(f)(function(t)
      return t:to "f16"
    end)[1],
    math.huge
  )
  lu.assertEquals(
    lf.fuse(f)(function(t)
      return x:clone():copy(t)
    end)[1],
    math.huge
  )
  -- Between steps too.
  lu.assertEquals(
    lf.fuse(function()
      return (lf.matmul(x:unsqueeze(2), x:unsqueeze(1)):sum(1) / 1200):sum()
    end)():item(),
    1200
  )
end

function tests.test_no_contraction_into_fma()
  local x = lf.tensor { 1 + 2 ^ -12 }
  local rounded = (x * x):item()
  expect.values(
    lf.fuse(function()
      return x * x - rounded
    end)(),
    { 0 }
  )
end

function tests.test_a_slow_function_of_a_broadcast_vector_is_computed_once()
  local function scaled(x, v)
    return x * v:sin():abs() ^ 1.5
  end
  local v = lf.randn({ 2048 }, { dtype = "bf16" })
  local large, small = lf.ones({ 2048, 2048 }, { dtype = "bf16" }), lf.ones { 2, 2048 }
  expect.steps("map map", scaled, large, v)
  expect.steps("map", scaled, small, v)
  lu.assertTrue(lf.fuse(scaled)(large, v):eq(lf.fuse(scaled)(large[1], v)):all())
  expect.steps("map", function()
    return large * (v + 1)
  end)
  expect.steps("reduction", function()
    return scaled(large:softmax(2), v)
  end)
end

function tests.test_random_numbers_are_assigned_at_the_call()
  local function f()
    lf.rand { 5 }
    return lf.randn { 3 }
  end
  lf.seed(7)
  local plain = f():totable()
  lf.seed(7)
  expect.values(lf.fuse(f)(), plain)
end

function tests.test_results_are_kept_at_any_depth()
  local result = lf.fuse(function(x)
    local all = { { deep = { x + 1 } }, [x * 2] = "key" }
    all.cycle = all
    return all
  end)(lf.ones { 1 })
  expect.values(result[1].deep[1], { 2 })
  for key, value in pairs(result) do
    if value == "key" then
      expect.values(key, { 2 })
    end
  end
end

function tests.test_other_tensors_always_raise_later()
  local leaked = {}
  lf.fuse(function(x)
    leaked = { x + 1, x:t(), lf.rand { 2 }, x * 2 }
    leaked[4]:sum():item()
    lf.trim()
    return leaked[1] * 2
  end)(lf.ones { 2, 2 })
  for _, t in ipairs(leaked) do
    expect.error(function()
      return t + 1
    end, "return it", "y:copy(t)")
    expect.error(
      lf.fuse(function()
        return t + 1
      end),
      "return it"
    )
  end
end

function tests.test_writes_keep_program_order()
  expect.plain_and_fused(function(x)
    local before = x * 10
    x:copy(x + 1)
    local between = x * 10
    x[1] = 0
    return before, between, x + 0
  end, function(f)
    local before, between, after = f(lf.tensor { 1, 2 })
    expect.values(before, { 10, 20 })
    expect.values(between, { 20, 30 })
    expect.values(after, { 0, 3 })
  end)
end

function tests.test_a_read_does_not_lose_older_values()
  expect.plain_and_fused(function(x)
    local old = lf.matmul(x, x) + 1
    x:fill(0)
    return x:sum():item(), old
  end, function(f)
    local total, old = f(lf.ones { 2, 2 })
    lu.assertEquals(total, 0)
    expect.values(old, { { 3, 3 }, { 3, 3 } })
  end)
end

function tests.test_a_matmul_may_be_written_to_its_operand()
  local a = lf.ones { 256, 256 }
  lf.fuse(function()
    a:copy(lf.matmul(a, a))
  end)()
  lu.assertEquals({ a:min():item(), a:max():item() }, { 256, 256 })
end

function tests.test_a_write_stores_straight_into_its_target()
  local x, w, b = lf.randn { 6, 8 }, lf.randn { 4, 8 }, lf.randn { 4 }
  local y = lf.zeros { 6, 4 }
  lf.set_memory_limit(lf.memory().live)
  local ok, message = pcall(lf.fuse(function()
    y:copy(lf.linear(x, w, b):relu() + y)
    x:copy(x:softmax(2))
  end))
  lf.set_memory_limit()
  lu.assertTrue(ok, message)
end

function tests.test_pending_work_holds_a_freed_input()
  expect.values(
    lf.fuse(function(x)
      local y = x + 1
      x:free()
      lf.full({ 2 }, 9):sum():item()
      return y
    end)(lf.tensor { 1, 2 }),
    { 2, 3 }
  )
end

function tests.test_an_error_completes_earlier_writes()
  local x, problem = lf.zeros { 2 }, {}
  local ok, raised = pcall(lf.fuse(function()
    x:fill(1)
    error(problem)
  end))
  lu.assertFalse(ok)
  lu.assertIs(raised, problem)
  expect.values(x + 1, { 2, 2 })
end

function tests.test_yielding_out_raises()
  expect.error(coroutine.wrap(lf.fuse(coroutine.yield)), "yield")
  expect.values(lf.ones { 1 } + 1, { 2 })
end

function tests.test_long_graphs()
  local x, total = lf.zeros { 3 }, lf.zeros { 3 }
  local chain, mirrored = lf.fuse(function()
    local left, right = x, x
    for _ = 1, 3000 do
      left, right = left + 1, 2 + right
      total:copy(total + 1)
    end
    return left, right
  end)()
  lu.assertEquals({ chain[3], mirrored[3], total[3] }, { 3000, 6000, 3000 })
end

function tests.test_more_inputs_and_outputs_than_a_step_holds()
  local inputs = {}
  for i = 1, 40 do
    inputs[i] = lf.full({ 2 }, i)
  end
  local sums = lf.fuse(function()
    local sums = { inputs[1] + 0 }
    for i = 2, #inputs do
      sums[i] = inputs[i] + sums[i - 1]
    end
    return sums
  end)()
  for i, sum in ipairs(sums) do
    lu.assertEquals(sum[2], i * (i + 1) // 2)
  end
end

return tests
