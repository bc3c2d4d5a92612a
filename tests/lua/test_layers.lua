-- The reductions and layers that are written in Lua, against plain loops.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local INF = math.huge
local F64 = { dtype = "f64" }

local function map(list, f)
  local result = {}
  for i, value in ipairs(list) do
    result[i] = f(value, i)
  end
  return result
end

local function sum(list)
  local total = 0
  for _, value in ipairs(list) do
    total = total + value
  end
  return total
end

local function moments(list)
  local mean = sum(list) / #list
  return mean, sum(map(list, function(v)
    return (v - mean) ^ 2
  end)) / #list
end

local function standardized(list, eps)
  local mean, variance = moments(list)
  return map(list, function(v)
    return (v - mean) / math.sqrt(variance + (eps or 1e-5))
  end)
end

function tests.test_statistics()
  local x = lf.randn({ 3, 7 }, F64)
  local rows = x:totable()
  expect.values(x:mean(2), map(rows, moments), 1e-14)
  expect.values(
    x:t():var(1),
    map(rows, function(row)
      return select(2, moments(row)) * 7 / 6
    end),
    1e-14
  )
  expect.values(x[1]:var { correction = 0 }, select(2, moments(rows[1])), 1e-14)
  expect.values(
    x:logsumexp(-1),
    map(rows, function(row)
      return math.log(sum(map(row, function(v)
        return math.exp(v)
      end)))
    end),
    1e-14
  )
  expect.values(lf.tensor({ { 3, 4 }, { 0, 0 } }):norm(2, { keepdim = true }), { { 5 }, { 0 } })
  lu.assertEquals(x:mean({ keepdim = true }):shape(), { 1, 1 })
end

function tests.test_empty_and_single_rows()
  local empty = lf.ones { 2, 0 }
  expect.values(empty:sum(2), { 0, 0 })
  expect.values(empty:mean(2), { 0 / 0, 0 / 0 })
  expect.values(empty:logsumexp(2), { -INF, -INF })
  lu.assertEquals(
    { empty:any(), empty:all(), empty:softmax(2):shape(), empty:max(1):shape() },
    { false, true, { 2, 0 }, { 0 } }
  )
  local column = lf.tensor { { 5 }, { 7 } }
  expect.values(column:max(2), { 5, 7 })
  expect.values(column:argmin(2), { 1, 1 })
  expect.values(column:var(2), { 0 / 0, 0 / 0 })
  expect.values(column:softmax(2), { { 1 }, { 1 } })
end

function tests.test_any_and_all()
  local x = lf.tensor { { 0, 2 }, { 0, 0 / 0 } }
  lu.assertEquals({ x:any(), x:all(), x[{ {}, 2 }]:all() }, { true, false, true })
  expect.values(x:any(1), { false, true })
end

function tests.test_accuracy_far_from_zero()
  local x = lf.randn { 4000 } + 1e5
  local values = x:totable()
  local _, variance = moments(values)
  expect.values(x:var { correction = 0 }, variance, 1e-5)
  expect.values(x:layer_norm(), standardized(values), 1e-5)
  expect.values(lf.tensor({ 1e4, 1e4 }):logsumexp(), 1e4 + math.log(2), 1e-7)
end

function tests.test_rows_whose_sum_overflows()
  for dtype, unit in pairs { f32 = 2 ^ 124, bf16 = 2 ^ 124, f64 = 2 ^ 1020 } do
    for _, n in ipairs { 4, 1000, 4096 } do
      local x = lf.full({ 1, n }, 7 * unit, { dtype = dtype })
      lu.assertEquals(x:var():item(), 0)
      lu.assertEquals(lf.layer_norm(x):abs():max():item(), 0)
      x:narrow(2, 1, n // 2):fill(3 * unit)
      local signs = lf.ones({ 1, n }, { dtype = dtype })
      signs:narrow(2, 1, n // 2):fill(-1)
      lf.check(lf.layer_norm(x), signs)
      lf.check(lf.group_norm(x:reshape { 1, 2, -1 }, 1):reshape { 1, n }, signs)
      lu.assertEquals(x:var():item(), math.huge)
    end
  end
end

function tests.test_infinities()
  expect.values(lf.tensor({ { -INF, -INF }, { INF, 1 } }):logsumexp(2), { -INF, INF })
  expect.values(lf.tensor({ 0, -INF, 0 }):softmax(1), { 0.5, 0, 0.5 })
  expect.values(lf.tensor({ 0, -1000 }):log_softmax(1), { 0, -1000 })
end

function tests.test_layer_and_rms_norm()
  local x, w, b = lf.randn({ 3, 5 }, F64), lf.randn({ 5 }, F64), lf.randn({ 5 }, F64)
  local scale, shift = w:totable(), b:totable()
  expect.values(
    x:layer_norm(w, b, { eps = 0.1 }),
    map(x:totable(), function(row)
      return map(standardized(row, 0.1), function(v, i)
        return v * scale[i] + shift[i]
      end)
    end),
    1e-13
  )
  expect.values(
    x:rms_norm(w, { eps = 1e-5 }),
    map(x:totable(), function(row)
      local mean, variance = moments(row)
      return map(row, function(v, i)
        return v / math.sqrt(variance + mean ^ 2 + 1e-5) * scale[i]
      end)
    end),
    1e-13
  )
end

function tests.test_rms_norm_defaults_to_the_machine_epsilon()
  expect.values(lf.tensor({ 1e-4, 2e-4 }):rms_norm(), { 0.26333, 0.52666 }, 1e-4)
end

function tests.test_group_and_batch_norm()
  local x, w = lf.randn({ 2, 4, 3 }, F64), lf.tensor({ 1, 2, 3, 4 }, F64)
  local group = standardized(x[{ 2, { 3, 4 } }]:reshape({ 6 }):totable())
  expect.values(
    x:group_norm(2, w)[{ 2, { 3, 4 } }]:reshape { 6 },
    map(group, function(v, i)
      return v * (i <= 3 and 3 or 4)
    end),
    1e-13
  )
  local channel = standardized(x:select(2, 3):reshape({ 6 }):totable())
  expect.values(
    x:batch_norm(nil, w):select(2, 3):reshape { 6 },
    map(channel, function(v)
      return v + 3
    end),
    1e-13
  )
end

function tests.test_batch_norm_with_given_statistics()
  local x = lf.randn({ 2, 3, 4 }, F64)
  local mean, var, w, b = { 1, -2, 0.5 }, { 4, 0.25, 0 }, { 2, 3, -1 }, { 0, 1, 7 }
  local expected = map(x:totable(), function(sample)
    return map(sample, function(channel, c)
      return map(channel, function(v)
        return (v - mean[c]) / math.sqrt(var[c] + 0.01) * w[c] + b[c]
      end)
    end)
  end)
  local given = { mean = lf.tensor(mean), var = lf.tensor(var), eps = 0.01 }
  expect.values(x:batch_norm(lf.tensor(w), lf.tensor(b), given), expected, 1e-13)
  local rounded = x:to("bf16"):batch_norm(lf.tensor(w), lf.tensor(b), given)
  lu.assertEquals(rounded:dtype(), "bf16")
  expect.values(rounded, expected, 0.1)
  expect.steps("map", lf.batch_norm, x, given)

  -- A call of the same form reads the tensors that it is given.
  local other = { mean = lf.zeros { 3 }, var = lf.ones { 3 }, eps = 0 }
  x:batch_norm { mean = lf.ones { 3 }, var = lf.full({ 3 }, 4), eps = 0 }
  expect.values(x:batch_norm(other), x:totable(), 1e-15)

  for options, message in pairs {
    [{ mean = other.mean }] = "batch_norm: needs both mean and var, or neither, but var is missing",
    [{ mean = lf.zeros { 4 }, var = other.var }] = "mean is [4], but must be [3] for [2, 3, 4]",
    [{ mean = other.mean, var = 1 }] = "var must be a tensor, not 1",
  } do
    expect.error(function()
      x:batch_norm(options)
    end, message)
  end
end

function tests.test_dropout()
  local masks = map({ "f64", "bf16" }, function(dtype)
    lf.seed(3)
    return lf.ones({ 4000 }, { dtype = dtype }):dropout(0.75)
  end)
  lu.assertTrue(masks[1]:eq(masks[2]):all())
  lu.assertTrue((masks[1]:eq(0) | masks[1]:eq(4)):all())
  lu.assertAlmostEquals(masks[1]:mean():item(), 1, 0.1)
  expect.values(lf.ones({ 2 }):dropout(1), { 0, 0 })
end

-- A call like an earlier one reuses its nodes, so each here differs from one before it in one way.
function tests.test_repeated_calls_heed_every_argument()
  local function check(x, w, b, eps)
    local deviation = x - x:sum(2, { keepdim = true }) / 4
    local variance = (deviation * deviation):sum(2, { keepdim = true }) / 4
    local expected = (deviation / (variance + eps):sqrt() * w + b):totable()
    for _ = 1, 2 do
      expect.values(x:layer_norm(w, b, { eps = eps }), expected, 1e-4)
      expect.values(x:group_norm(1, w, b, { eps = eps }), expected, 1e-4)
      expect.values(lf.fuse(function()
        return (x * 1):layer_norm(w, b * 1, { eps = eps })
      end)(), expected, 1e-4)
    end
  end
  local all, w, b = lf.randn { 8, 4 }, lf.randn { 4 }, lf.randn { 4 }
  local x = all:narrow(1, 1, 4)
  check(x, w, w, 1)
  check(x, w, b, 1)
  check(x, w, b, 5)
  check(all:narrow(1, 3, 4), w, b, 5)
  check(x:t(), w, b, 5)
  check(x, all[7], all[8], 5)
  check(x, all[8], all[7], 5)
  lu.assertNotEquals(all:dropout(0.5):totable(), all:dropout(0.5):totable())
end

return tests
