-- max_pool and avg_pool, against plain loops.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local INF = math.huge

-- Where each window along a dimension starts, counting from 0.
local function starts_along(length, size, stride, padding, dilation, ceil_mode)
  local starts, start, limit = {}, -padding, length + padding - (size - 1) * dilation - 1
  while start <= limit or (ceil_mode and start - stride < limit and start < length) do
    starts[#starts + 1], start = start, start + stride
  end
  return starts
end

-- The values of a window, and how many of its places are within the padded input.
local function gather(nested, case, corner, axis, values)
  if axis > #corner then
    values[#values + 1] = nested
    return 1
  end
  local places, padding = 0, case.padding[axis]
  for tap = 0, case.size[axis] - 1 do
    local at = corner[axis] + tap * case.dilation[axis]
    if at < case.lengths[axis] + padding then
      places = places + gather(nested and nested[at + 1], case, corner, axis + 1, values)
    end
  end
  return places
end

local function reference(x, case, combine)
  local function pool(plane, corner)
    local a, result = #corner + 1, {}
    if a > #case.size then
      return combine(result, gather(plane, case, corner, 1, result))
    end
    local size, stride, padding = case.size[a], case.stride[a], case.padding[a]
    for i, start in
      ipairs(starts_along(case.lengths[a], size, stride, padding, case.dilation[a], case.ceil_mode))
    do
      corner[a] = start
      result[i] = pool(plane, corner)
    end
    corner[a] = nil
    return result
  end
  local samples = x:totable()
  for _, sample in ipairs(samples) do
    for c, plane in ipairs(sample) do
      sample[c] = pool(plane, {})
    end
  end
  return samples
end

local function largest(values)
  return math.max(-INF, table.unpack(values))
end

local function average(counts_padding)
  return function(values, places)
    local total = 0
    for _, value in ipairs(values) do
      total = total + value
    end
    return total / (counts_padding and places or #values)
  end
end

local function random_case(rank, is_dilated)
  local case = { lengths = {}, size = {}, stride = {}, padding = {}, dilation = {} }
  case.ceil_mode = math.random(2) == 1
  local is_padded = math.random(3) > 1
  for a = 1, rank do
    local size = math.random(({ 9, 5, 3 })[rank])
    case.size[a], case.stride[a] = size, math.random(size + 1)
    case.padding[a] = is_padded and math.random(0, size // 2) or 0
    case.dilation[a] = is_dilated and math.random(3) or 1
    local least = math.max((size - 1) * case.dilation[a] + 1 - 2 * case.padding[a], 1)
    case.lengths[a] = least + math.random(0, ({ 150, 20, 6 })[rank])
  end
  return case
end

-- With channels first or last in memory.
local function random_input(case, dtype)
  local shape = { math.random(2), math.random(3), table.unpack(case.lengths) }
  if math.random(2) == 1 then
    return lf.randn(shape, { dtype = dtype })
  end
  shape[2], shape[#shape] = shape[#shape], shape[2]
  return lf.randn(shape, { dtype = dtype }):transpose(2, #shape)
end

local function options_of(case, name, value)
  local options = { stride = case.stride, padding = case.padding, ceil_mode = case.ceil_mode }
  options[name] = value
  return options
end

local DTYPES = { "f32", "f32", "f64", "bf16", "f16" }
local TOLERANCES = { f64 = 1e-14, f32 = 1e-6, f16 = 1e-3, bf16 = 8e-3 }

function tests.test_random_max_pools()
  math.randomseed(41)
  lf.seed(41)
  for i = 1, 45 do
    local case = random_case(i % 3 + 1, i % 2 == 0)
    local x = random_input(case, DTYPES[i % #DTYPES + 1])
    local y = lf.max_pool(x, case.size, options_of(case, "dilation", case.dilation))
    lu.assertEquals(y:dtype(), x:dtype())
    expect.values(y, reference(x, case, largest))
  end
end

function tests.test_random_average_pools()
  math.randomseed(44)
  lf.seed(44)
  for i = 1, 45 do
    local case, counts_padding = random_case(i % 3 + 1, false), i % 2 == 0
    local x = random_input(case, DTYPES[i % #DTYPES + 1])
    local y = lf.avg_pool(x, case.size, options_of(case, "count_include_pad", counts_padding))
    lu.assertEquals(y:dtype(), x:dtype())
    expect.values(y, reference(x, case, average(counts_padding)), TOLERANCES[x:dtype()])
  end
end

function tests.test_maps_before_and_after()
  math.randomseed(3)
  lf.seed(3)
  for i = 1, 12 do
    local case = random_case(i % 3 + 1, false)
    local x = random_input(case, "f32")
    local shape = { x:size(2), 1, 1, 1 }
    local bias = lf.randn { table.unpack(shape, 1, x:dim() - 1) }
    local pool, combine = lf.max_pool, largest
    if i % 2 == 0 then
      pool, combine = lf.avg_pool, average(true)
    end
    local y = lf.fuse(function()
      return pool(x * 2 - bias, case.size, options_of(case, "stride", case.stride)):abs() + bias
    end)()
    local pooled = lf.tensor(reference(x * 2 - bias, case, combine))
    expect.values(y, (pooled:abs() + bias):totable(), 2e-6)
  end
end

function tests.test_a_pool_is_one_step()
  for _, shape in ipairs { { 2, 3, 9 }, { 2, 3, 9, 9 }, { 2, 3, 8, 8, 8 } } do
    local x = lf.randn(shape)
    for _, options in ipairs { {}, { stride = 2 }, { stride = 2, padding = 1 } } do
      expect.steps("reduction", function()
        return x:relu():max_pool(3, options) + 1
      end)
    end
  end
end

function tests.test_padding_never_wins()
  local options = { stride = 1, padding = 1, dilation = 2 }
  for _, dtype in ipairs { "i8", "i32", "i64", "f8_e4m3", "f8_e5m2" } do
    local y = lf.tensor({ { { -4, -128, -64 } } }):to(dtype):max_pool(2, options)
    lu.assertEquals(y:dtype(), dtype)
    expect.values(y, { { { -128, -4, -128 } } })
  end
  local x = lf.tensor { { { 0, 0, 7 } } }
  expect.values(x:to("u8"):max_pool(2, options), { { { 0, 7, 0 } } })
  expect.values(x:to("bool"):max_pool(2, options), { { { false, true, false } } })
end

function tests.test_a_nan_reaches_only_its_windows()
  local x, options = lf.tensor { { { 0 / 0, 1, 2, 3, -INF } } }, { stride = 1, padding = 1 }
  expect.values(x:max_pool(2, options), { { { 0 / 0, 0 / 0, 2, 3, 3, -INF } } })
  expect.values(x:avg_pool(2, options), { { { 0 / 0, 0 / 0, 1.5, 2.5, -INF, -INF } } })
end

function tests.test_an_empty_batch()
  lu.assertEquals(lf.zeros({ 0, 3, 5, 5 }):max_pool(3, { padding = 1 }):shape(), { 0, 3, 2, 2 })
  lu.assertEquals(lf.zeros({ 2, 0, 5 }):avg_pool(2):shape(), { 2, 0, 2 })
end

function tests.test_errors_name_the_sizes()
  local x = lf.zeros { 1, 2, 4, 6 }
  for message, call in pairs {
    ["max_pool: a window that spans 5 does not fit dimension 3 of [1, 2, 4, 6]"] = { x, 5 },
    ["spans 7 does not fit dimension 4"] = { x, { 1, 3 }, { dilation = 3 } },
    ["size has 3 numbers, but must have 2 for [1, 2, 4, 6]"] = { x, { 2, 2, 2 } },
    ["size must be an integer from 1 to 2^31, not 1.5"] = { x, 1.5 },
    ["stride must be an integer from 1 to 2^31, not 0"] = { x, 2, { stride = { 1, 0 } } },
    ["a padding of 2 is more than half of the size 3"] = { x, 3, { padding = 2 } },
    ["1 to 3 more dimensions, not [4, 6]"] = { x[1][1], 2 },
    ["unknown option"] = { x, 2, { count_include_pad = true } },
  } do
    expect.error(function()
      lf.max_pool(table.unpack(call))
    end, message)
  end
  expect.error(function()
    x:to("i32"):avg_pool(2)
  end, "avg_pool: needs a float dtype")
end

return tests
