-- sort and topk, with rows that take some lanes, a block and many blocks.
local lf = require "lunafuse"
local lu = require "luaunit"
local expect = require "support.expect"
local formula = require "support.formula"

local NAN, INF = 0 / 0, math.huge
local DESCENDING = { descending = true }

local tests = {}

-- The indices of a row's values in order, by Lua's own sort.
local function order_of(row, descending)
  local order = {}
  for i = 1, #row do
    order[i] = i
  end
  table.sort(order, function(i, j)
    if row[i] == row[j] then
      return i < j
    end
    return (row[i] < row[j]) ~= descending
  end)
  return order
end

local function check_rows(x, descending, k, values, indices)
  values, indices = values:to("f64"):totable(), indices:totable()
  for r, row in ipairs(x:to("f64"):totable()) do
    local order = order_of(row, descending)
    lu.assertEquals(#indices[r], k)
    for i = 1, k do
      if indices[r][i] ~= order[i] or values[r][i] ~= row[order[i]] then
        lu.fail(("%s of %d, %d kept: row %d, place %d"):format(x:dtype(), #row, k, r, i))
      end
    end
  end
end

local function check_sort_and_topk(x, ks)
  for _, descending in ipairs { false, true } do
    check_rows(x, descending, x:size(2), x:sort(2, { descending = descending }))
    for _, k in ipairs(ks) do
      check_rows(x, descending, k, x:topk(k, 2, { largest = descending }))
    end
  end
end

function tests.test_each_length_matches_luas_sort()
  for _, shape in ipairs { { 70, 2 }, { 33, 9 }, { 9, 99 }, { 5, 256 }, { 3, 257 }, { 2, 4100 } } do
    local n = shape[2]
    check_sort_and_topk(lf.randn(shape), { 1, n // 5 + 1 })
    check_sort_and_topk(lf.randint(shape, -4, 4):to "f32", { 2, n // 2 })
  end
end

function tests.test_each_dtype()
  for _, dtype in ipairs { "i8", "f8_e4m3", "f8_e5m2", table.unpack(formula.DTYPES) } do
    for _, shape in ipairs { { 3, 30 }, { 2, 700 } } do
      local scale = ({ i64 = 2 ^ 50, i32 = 2 ^ 28, u8 = 50 })[dtype] or 3
      local x = lf.randn(shape, { dtype = "f64" }) * scale
      check_sort_and_topk(dtype == "bool" and x:gt(0) or x:to(dtype), { 7 })
    end
  end
  local ends = { math.maxinteger, -1, math.mininteger, 0 }
  expect.values(select(2, lf.tensor(ends, { dtype = "i64" }):sort()), { 3, 2, 4, 1 })
end

-- Strictly rising pairs of a value and an index that holds it can only be the stable order.
local function assert_sorted(x, d)
  local values, indices = x:sort(d)
  local n = x:size(d)
  local before, after = values:narrow(d, 1, n - 1), values:narrow(d, 2, n - 1)
  local in_order = indices:narrow(d, 1, n - 1):lt(indices:narrow(d, 2, n - 1))
  local label = x:dtype() .. lu.prettystr(x:shape())
  lu.assertTrue((before:lt(after) | before:eq(after) & in_order):all(), label)
  lu.assertTrue(x:gather(d, indices):eq(values):all(), label)
  for _, k in ipairs { 1, 50, 65, 1500, n // 3 } do
    local least, places = x:topk(k, d, { largest = false })
    lu.assertTrue(least:eq(values:narrow(d, 1, k)):all(), label .. k)
    lu.assertTrue(places:eq(indices:narrow(d, 1, k)):all(), label .. k)
  end
end

function tests.test_long_rows()
  assert_sorted(lf.randn { 3, 16384 }, 2)
  assert_sorted(lf.randn { 3, 16385 }, 2)
  assert_sorted(lf.randn { 20000, 3 }, 1)
  assert_sorted(lf.randn { 700001 }, 1)
  assert_sorted(lf.randn({ 2, 50257 }, { dtype = "bf16" }), 2)
  assert_sorted(lf.randn({ 2, 30000 }, { dtype = "f64" }), 2)
  assert_sorted(lf.randint({ 90001 }, 253, 255, { dtype = "u8" }), 1)
  assert_sorted(lf.arange(70000, 1, -1), 1)
  assert_sorted(lf.ones({ 1 }):expand { 40000 }, 1)
end

function tests.test_any_dimension_of_a_strided_view()
  local x = lf.randint({ 4, 9, 5, 7 }, 0, 5):narrow(2, 2, 6):permute { 3, 1, 4, 2 }
  for d = 1, 4 do
    local function rows(t)
      return t:transpose(d, 4):reshape { -1, t:size(d) }
    end
    local values, indices = x:topk(3, d)
    check_rows(rows(x), true, 3, rows(values), rows(indices))
  end
end

function tests.test_nan_is_largest_and_zeros_tie()
  for _, dtype in ipairs { "f16", "bf16", "f32", "f64" } do
    local x = lf.tensor({ NAN, 0.0, INF, -NAN, -0.0, -INF, 0.0 }, { dtype = dtype })
    local values, indices = x:sort()
    expect.values(indices, { 6, 2, 5, 7, 3, 1, 4 })
    expect.values(1 / values, { 0, INF, -INF, INF, 0, NAN, NAN })
    expect.values(select(2, x:sort(DESCENDING)), { 1, 4, 3, 2, 5, 7, 6 })
    local long = lf.cat({ lf.full({ 9000 }, -1, { dtype = dtype }), x }, 1)
    values, indices = long:topk(5)
    expect.values(indices, { 9001, 9004, 9003, 9002, 9005 })
    expect.values(1 / values, { NAN, NAN, 0, INF, -INF })
  end
end

function tests.test_a_float_with_no_infinity()
  local x = lf.tensor({ NAN, 448, -448, 256, -NAN, 288 }, { dtype = "f8_e4m3" })
  local values, indices = x:sort()
  expect.values(values, { -448, 256, 288, 448, NAN, NAN })
  expect.values(indices, { 3, 4, 6, 2, 1, 5 })
end

function tests.test_empty_and_single_elements()
  for _, case in ipairs { { { 0, 3 }, 2 }, { { 3, 0 }, 0 }, { { 2, 1 }, 1 }, { { 2, 3 }, 0 } } do
    local values, indices = lf.ones(case[1]):topk(case[2])
    lu.assertEquals(values:shape(), { case[1][1], case[2] })
    lu.assertEquals({ indices:shape(), indices:dtype() }, { values:shape(), "i64" })
  end
  local value, index = lf.tensor(7):sort()
  lu.assertEquals({ value:item(), index:item() }, { 7, 1 })
end

function tests.test_bad_arguments()
  local x = lf.ones { 2, 3 }
  expect.error(function()
    x:topk(4)
  end, "topk: cannot take 4 elements along dimension 2 of [2, 3]")
  expect.error(function()
    x:sort(1, { descending = 1 })
  end, "descending must be true or false, not 1")
  expect.error(function()
    lf.ones({ 1 }):expand({ 1 << 32 }):topk(1)
  end, "too long")
end

function tests.test_one_command_gives_the_results_that_are_used()
  local x = lf.tensor { 2, 3, 1 }
  expect.steps("map sort map", function()
    local values, indices = (x * 2):sort()
    return values + indices
  end)
  expect.steps("sort sort", function()
    return x:sort(), select(2, x:topk(2, { largest = false }))
  end)
  expect.steps("", function()
    x:sort()
  end)
  for which, expected in ipairs { { 1, 2, 3 }, { 3, 1, 2 } } do
    local one = lf.fuse(function()
      return (select(which, x:sort()))
    end)
    expect.values(one(), expected)
  end
end

function tests.test_a_result_that_is_used_later_sees_no_later_write()
  expect.plain_and_fused(function(x)
    local values, indices = x:sort()
    local least = values[1]
    values:fill(0)
    x:fill(least)
    lu.assertEquals(x[3], 1)
    return indices
  end, function(f)
    expect.values(f(lf.tensor { 2, 3, 1 }), { 3, 1, 2 })
  end)
end

function tests.test_a_replay_starts_afresh()
  local x = lf.randn { 2, 20000 }
  local replay = lf.capture(function(t)
    return select(2, t:sort()), select(2, t:topk(9, { largest = false }))
  end, x)
  for _ = 1, 3 do
    local all, few = replay(x:copy(lf.randn { 2, 20000 }))
    lu.assertTrue(all:eq(select(2, x:sort())):all())
    lu.assertTrue(few:eq(all:narrow(2, 1, 9)):all())
  end
end

function tests.test_more_elements_than_an_i32_counts()
  formula.skip_without_gpu()
  local n = (1 << 31) + 4100
  local x <close> = lf.ones({ n }, { dtype = "u8" })
  x[n - 1], x[5] = 3, 2
  expect.values(select(2, x:topk(4)), { n - 1, 5, 1, 2 })
  local sorted <close> = lf.fuse(function()
    return (x:sort())
  end)()
  expect.values(sorted:narrow(1, n - 2, 3), { 1, 2, 3 })
end

return tests
