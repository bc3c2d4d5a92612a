-- Random numbers.
local expect = require "support.expect"
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

function tests.test_uniform_stays_below_one()
  for _, dtype in ipairs { "f16", "bf16", "f32", "f64" } do
    local u = lf.rand({ 100000 }, { dtype = dtype }):to "f64"
    lu.assertTrue(u:min():item() >= 0 and u:max():item() < 1)
    lu.assertAlmostEquals(u:mean():item(), 0.5, 0.01)
  end
end

function tests.test_normal_moments()
  for _, dtype in ipairs { "f32", "f64" } do
    local x = lf.randn({ 100001 }, { dtype = dtype })
    lu.assertAlmostEquals(x:mean():item(), 0, 0.02)
    lu.assertAlmostEquals(x:var():item(), 1, 0.02)
  end
end

function tests.test_narrow_normal_values_are_those_of_f32_rounded()
  for _, dtype in ipairs { "bf16", "f16", "f8_e4m3" } do
    lf.seed(5)
    local first, second = lf.randn { 1001 }, lf.randn { 2 }
    lf.seed(5)
    lu.assertEquals(lf.randn({ 1001 }, { dtype = dtype }):totable(), first:to(dtype):totable())
    lu.assertEquals(lf.randn({ 2 }):totable(), second:totable())
  end
end

function tests.test_odd_lengths_and_offset_views()
  local line = lf.zeros { 5 }
  line:narrow(1, 2, 3):copy(lf.randn { 3 })
  expect.values(line:ne(0) & line:isfinite(), { false, true, true, true, false })
  lu.assertTrue(lf.randn({ 1 }):isfinite():all() and lf.randn({ 3, 3 }):isfinite():all())
end

function tests.test_a_seed_rewinds_and_draws_move_on()
  lf.seed(5)
  local first, second = lf.rand({ 3 }):totable(), lf.rand({ 3 }):totable()
  lu.assertNotEquals(first, second)
  lf.seed(5)
  expect.values(lf.rand { 3 }, first)
  lf.seed(6)
  lu.assertNotEquals(lf.rand({ 3 }):totable(), first)
end

function tests.test_integers()
  local dice = lf.randint({ 6000 }, 1, 6)
  lu.assertEquals({ dice:dtype(), dice:min():item(), dice:max():item() }, { "i64", 1, 6 })
  lu.assertAlmostEquals(dice:eq(6):sum():item(), 1000, 100)
  local wide = lf.randint({ 6000 }, 0, 3 << 61)
  lu.assertAlmostEquals(wide:lt(1 << 61):sum():item(), 2000, 150)
end

function tests.test_a_permutation_has_each_number_once()
  for _, n in ipairs { 0, 1, 2, 50, 63, 64, 65, 256, 257, 70001 } do
    local order = lf.randperm(n):totable()
    table.sort(order)
    lu.assertEquals(order, lf.arange(1, n):totable())
  end
end

function tests.test_permutations_are_equally_likely()
  local counts, chi_square, orders = {}, 0, 0
  for _ = 1, 2400 do
    local order = table.concat(lf.randperm(4):totable())
    counts[order] = (counts[order] or 0) + 1
  end
  for _, count in pairs(counts) do
    chi_square, orders = chi_square + (count - 100) ^ 2 / 100, orders + 1
  end
  lu.assertTrue(orders == 24 and chi_square < 50, chi_square) -- p = 0.001

  -- A shuffle has n / 2 rises, give or take sqrt(n / 12), and is unrelated to its positions.
  local n = 120000
  local order = lf.randperm(n)
  lu.assertAlmostEquals(
    order:narrow(1, 2, n - 1):gt(order:narrow(1, 1, n - 1)):sum():item(),
    n / 2,
    400
  )
  lu.assertAlmostEquals((order - lf.arange(1, n)):abs():sum():item() / n / n, 1 / 3, 0.003)
end

function tests.test_values_do_not_depend_on_the_step_that_makes_them()
  local x, w = lf.zeros { 130, 256 }, lf.zeros { 256, 132 }
  local function noise()
    lf.seed(3)
    return lf.rand { 130, 132 }
  end
  local expected = noise()
  for _, use in ipairs {
    function(u)
      return x:matmul(w) + u
    end,
    function(u)
      return u:t():contiguous()
    end,
    function(u)
      return u:narrow(2, 2, 129):max(2)
    end,
  } do
    local fused = lf.fuse(function()
      return use(noise())
    end)
    lu.assertEquals(#lf.explain(fused), 1)
    expect.values(fused(), use(expected):totable())
  end
end

function tests.test_broadcast_random_numbers_are_made_once()
  local x = lf.ones { 64, 8 }
  lu.assertEquals(#lf.explain(lf.dropout, x, 0.5), 1)
  lu.assertEquals(#lf.explain(function()
    return x * lf.rand({ 64, 1 }):lt(0.5)
  end), 2)
  lu.assertEquals(#lf.explain(function()
    return x:index(2, lf.randperm(8))
  end), 2)
end

function tests.test_a_dtype_must_hold_every_integer_exactly()
  lu.assertEquals(lf.randperm(256, { dtype = "bf16" }):to("i64"):sum():item(), 256 * 257 // 2)
  for dtype, most in pairs { bool = 1, bf16 = 1 << 8, f16 = 1 << 11, f32 = 1 << 24 } do
    local options = { dtype = dtype }
    lu.assertErrorMsgContains("cannot hold", lf.randperm, most + 1, options)
    lu.assertErrorMsgContains("cannot hold", lf.randint, { 1 }, -most - 1, 0, options)
  end
end

function tests.test_every_device_draws_alike()
  formula.skip_without_gpu()
  local function draws(device)
    lf.seed(11)
    local all = {}
    for _, n in ipairs { 1, 7, 300001, 6 } do
      for _, dtype in ipairs { "f32", "f64", "bf16" } do
        all[#all + 1] = { lf.rand({ n }, { dtype = dtype, device = device }), 0 }
      end
      all[#all + 1] = { lf.randint({ n }, -5, 1 << 40, { device = device }), 0 }
      all[#all + 1] = { lf.randperm(n, { device = device }), 0 }
      for _ = 1, 3 do
        all[#all + 1] = { lf.randn({ n }, { device = device }), 2e-4 }
      end
      all[#all + 1] = { lf.randn({ n }, { dtype = "f64", device = device }), 1e-12 }
    end
    return all
  end
  local host = draws "cpu"
  for i, draw in ipairs(draws(lf.device())) do
    local difference = (draw[1]:to "cpu" - host[i][1]):abs():max():item()
    lu.assertTrue(difference <= draw[2], ("draw %d differs by %g"):format(i, difference))
  end
end

return tests
