-- Counting, freeing and reclaiming memory.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local MIB = 1 << 20

local function live()
  return lf.memory().live
end

function tests.tearDown()
  lf.set_memory_limit()
  collectgarbage "generational"
end

function tests.test_views_hold_storage_and_the_pool_keeps_it()
  local before, t = live(), lf.ones { 1000 }
  local view = t:narrow(1, 1, 1)
  t:free()
  t:free()
  lu.assertEquals({ live() - before, view:item() }, { 4000, 1 })
  view:free()
  lu.assertEquals(live(), before)
  lu.assertTrue(lf.memory().cached >= 4000 and lf.memory().peak >= 4000)
  lf.trim()
  lu.assertEquals(lf.memory().cached, 0)
end

function tests.test_close_frees()
  local before = live()
  do
    local t <close> = lf.ones { 10 }
    lu.assertEquals(#t, 10)
  end
  lu.assertEquals(live(), before)
end

function tests.test_dropped_tensors_fit_a_budget_under_either_collector()
  lf.set_memory_limit(live() + 256 * MIB)
  for _, mode in ipairs { "incremental", "generational" } do
    collectgarbage(mode)
    expect.plain_and_fused(function()
      local last
      for _ = 1, 200 do
        last = lf.empty { 16 * MIB }
      end
      return #last
    end, function(f)
      lu.assertEquals(f(), 16 * MIB)
    end)
  end
end

function tests.test_a_fused_loop_does_not_hold_all_that_it_has_read()
  lf.set_memory_limit(live() + 64 * MIB)
  local sum = lf.fuse(function()
    local total = lf.zeros { MIB // 4 }
    for _ = 1, 200 do
      total = total + lf.rand { MIB // 4 }
    end
    return total
  end)()
  lu.assertAlmostEquals(sum:mean():item(), 100, 0.1)
end

function tests.test_a_long_fused_call_frees_its_intermediates_at_once()
  local x = lf.ones { 100 }
  local before, leaked = live(), {}
  lf.fuse(function()
    for i = 1, 200 do
      leaked[i] = x * i
      lu.assertEquals(leaked[i][1], i)
    end
  end)()
  lu.assertEquals(live(), before)
  expect.error(function()
    return leaked[200] + 1
  end, "inside a fused function that has ended")
end

function tests.test_old_garbage_is_reclaimed_without_a_limit()
  local most, floor = 0, lf.device() == "cpu" and 0 or 256 * MIB
  for _ = 1, 200 do
    local t = lf.empty { 16 * MIB }
    for _ = 1, 3 do
      collectgarbage "step" -- ages it
    end
    most = math.max(most, live(), #t)
  end
  lu.assertTrue(most <= floor + 192 * MIB, most)
end

function tests.test_too_little_memory_is_an_error_that_passes()
  local x = lf.ones { MIB }
  lf.set_memory_limit(live() + MIB)
  expect.error(function()
    return x + 1
  end, "add: out of memory", tostring(4 * MIB), "limit")
  expect.error(
    lf.fuse(function()
      return x + 1
    end),
    "fuse: out of memory"
  )
  lu.assertEquals(x:narrow(1, 1, 10):sum():item(), 10)
end

function tests.test_a_fused_call_frees_its_intermediates_at_once()
  local x = lf.ones { 64, 64 }
  local before = live()
  local total = lf.fuse(function()
    return lf.matmul(lf.matmul(x, x):relu(), x):sum()
  end)()
  lu.assertEquals({ live() - before, total:item() }, { 4, 64 ^ 4 })
end

function tests.test_a_finalizer_may_meet_a_finalized_tensor()
  local outcome
  do
    local holder = setmetatable({}, {
      __gc = function(self)
        outcome = { pcall(lf.item, self.t) }
      end,
    })
    holder.t = lf.ones { 1 }
  end
  collectgarbage()
  lu.assertFalse(outcome[1])
  lu.assertStrContains(outcome[2], "freed")
end

function tests.test_the_peak_can_be_reset()
  lf.zeros { 1 << 16 }
  lf.reset_peak_memory()
  local held = lf.memory().live
  lu.assertEquals(lf.memory().peak, held)
  lf.zeros({ 100 }):free()
  lu.assertEquals(lf.memory().peak, held + 400)
end

function tests.test_the_clock_runs_while_the_process_sleeps()
  local start = lf.clock()
  os.execute "sleep 0.05"
  lu.assertTrue(lf.clock() - start >= 0.05)
end

return tests
