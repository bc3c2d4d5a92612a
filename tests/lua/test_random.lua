-- Random numbers.
local expect = require "support.expect"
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
  local order = lf.randperm(50):totable()
  lu.assertNotEquals(order, lf.arange(1, 50):totable())
  table.sort(order)
  expect.values(lf.arange(1, 50), order)
end

function tests.test_every_device_draws_alike()
  lu.skipIf(lf.device() == "cpu", "needs a GPU")
  local function draws(device)
    lf.seed(11)
    local all = {}
    for _, n in ipairs { 1, 7, 300001, 6 } do
      for _, dtype in ipairs { "f32", "f64", "bf16" } do
        all[#all + 1] = { lf.rand({ n }, { dtype = dtype, device = device }), 0 }
      end
      all[#all + 1] = { lf.randint({ n }, -5, 1 << 40, { device = device }), 0 }
      all[#all + 1] = { lf.randn({ n }, { device = device }), 2e-4 }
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
