-- Maps that read along another dimension than they write.
local lf = require "lunafuse"
local lu = require "luaunit"
local formula = require "support.formula"

local tensor, check, noise = formula.tensor, formula.check, formula.noise
local A, B, C = noise(1), noise(2), noise(3)

local function check_transpose(m, n, dtype, skip)
  local value = dtype == "bool" and noise(1, 2) or A
  local x = tensor({ m, n }, value, dtype, skip)
  check(x:t():contiguous(), { n, m }, function(i, j)
    return value(j, i)
  end)
end

local function check_permutation(shape, order, dtype)
  local permuted, from = {}, {}
  for d, source in ipairs(order) do
    permuted[d] = shape[source]
  end
  check(tensor(shape, A, dtype):permute(order):contiguous(), permuted, function(...)
    for d, source in ipairs(order) do
      from[source] = select(d, ...)
    end
    return A(table.unpack(from))
  end, nil, table.concat(order))
end

local tests = {}

for _, dtype in ipairs(formula.DTYPES) do
  tests["test_whole_and_ragged_tiles_" .. dtype] = function()
    check_transpose(256, 128, dtype)
    check_transpose(272, 144, dtype)
    check_transpose(259, 131, dtype)
  end
end

for _, dtype in ipairs { "u8", "bf16", "f32", "f64" } do
  tests["test_skinny_" .. dtype] = function()
    for _, shape in ipairs { { 2, 4100 }, { 3, 4099 }, { 17, 1040 }, { 5, 7 } } do
      check_transpose(shape[1], shape[2], dtype)
      check_transpose(shape[2], shape[1], dtype)
    end
  end

  tests["test_one_side_misaligned_" .. dtype] = function()
    check_transpose(144, 160, dtype, 1)
    check_transpose(130, 160, dtype)
  end
end

function tests.test_every_order_of_three_dimensions()
  for _, order in ipairs { { 1, 3, 2 }, { 2, 1, 3 }, { 2, 3, 1 }, { 3, 1, 2 }, { 3, 2, 1 } } do
    check_permutation({ 12, 36, 40 }, order)
    check_permutation({ 33, 70, 3 }, order, "f16")
  end
end

function tests.test_batches()
  check_permutation({ 3, 8, 1100 }, { 1, 3, 2 })
  check_permutation({ 2, 1030, 3, 20 }, { 3, 1, 4, 2 })
  check_permutation({ 700, 3, 3 }, { 1, 3, 2 })
end

function tests.test_a_short_run_that_stays_together()
  check_permutation({ 50, 70, 8 }, { 2, 1, 3 })
  check_permutation({ 50, 70, 17 }, { 2, 1, 3 }, "bf16")
  check_permutation({ 9, 5, 33, 3, 4 }, { 3, 2, 1, 4, 5 }, "f64")
end

function tests.test_eight_dimensions()
  check_permutation({ 2, 3, 4, 2, 3, 2, 5, 4 }, { 8, 7, 6, 5, 4, 3, 2, 1 })
  check_permutation({ 2, 3, 4, 2, 3, 2, 5, 4 }, { 3, 8, 1, 6, 2, 7, 5, 4 }, "bf16")
end

function tests.test_work_and_casts_are_fused_in()
  local f = lf.fuse(function(a, b, c, bias, out)
    out:copy((a:t() - b:t() * 2 + c + bias):relu())
  end)
  for _, shape in ipairs { { 136, 200 }, { 67, 45 } } do
    local m, n = shape[1], shape[2]
    local out = lf.empty(shape, { dtype = "f16" })
    local a, b = tensor({ n, m }, A, "f64"), tensor({ n, m }, B, "u8")
    f(a, b, tensor(shape, C, "bf16"), tensor({ n }, A), out)
    check(out, shape, function(i, j)
      return math.max(A(j, i) - B(j, i) * 2 + C(i, j) + A(j), 0)
    end)
  end
end

function tests.test_the_narrowest_elements_to_the_widest_and_back()
  for _, types in ipairs { { "u8", "f64" }, { "i64", "u8" } } do
    local out = lf.empty({ 160, 96 }, { dtype = types[2] })
    out:copy(tensor({ 96, 160 }, A, types[1]):t())
    check(out, { 160, 96 }, function(i, j)
      return A(j, i)
    end)
  end
end

function tests.test_loads_that_cross_along_different_dimensions()
  local out = lf.empty { 20, 24, 28 }
  lf.fuse(function(a, b)
    out:copy(a:permute { 3, 2, 1 } + b:permute { 1, 3, 2 })
  end)(tensor({ 28, 24, 20 }, A), tensor({ 1, 28, 24 }, B))
  check(out, { 20, 24, 28 }, function(i, j, k)
    return A(k, j, i) + B(1, k, j)
  end)
end

function tests.test_in_place_adds_once()
  local y, x = tensor({ 100, 150 }, A), tensor({ 150, 100 }, B)
  lf.fuse(function()
    y:copy(y + x:t())
  end)()
  check(y, { 100, 150 }, function(i, j)
    return A(i, j) + B(j, i)
  end)
end

function tests.test_a_window_leaves_its_surroundings_alone()
  local target = lf.full({ 80, 90 }, -1)
  target[{ { 3, 72 }, { 5, 84 } }] = tensor({ 80, 70 }, A):t()
  check(target, { 80, 90 }, function(i, j)
    return i >= 3 and i <= 72 and j >= 5 and j <= 84 and A(j - 4, i - 2) or -1
  end)
end

function tests.test_explain_names_the_kernel()
  formula.skip_without_gpu()
  local plan = lf.explain(function(x)
    return x:t():contiguous()
  end, lf.zeros { 300, 200 })
  lu.assertStrContains(tostring(plan), "transpose")
end

function tests.test_more_tiles_than_a_grid_has_rows()
  local n = 2097153
  local counting = lf.arange(0, 2 * n - 1):to("f32")
  local wide = counting:reshape { n, 2 }:t():contiguous():narrow(2, n - 99, 100)
  local tall = counting:reshape { 2, n }:t():contiguous():narrow(1, n - 99, 100)
  check(wide, { 2, 100 }, function(i, j)
    return 2 * (n - 101 + j) + i - 1
  end)
  check(tall, { 100, 2 }, function(i, j)
    return (j - 1) * n + n - 101 + i
  end)
end

function tests.test_past_two_to_the_31_elements()
  formula.skip_without_gpu()
  local x <close> = tensor({ 65552, 1 }, A, "u8") + tensor({ 1, 32784 }, B, "u8")
  local turned <close> = x:t():contiguous()
  for _, i in ipairs { 1, 16400, 32784 } do
    check(turned[i], { 65552 }, function(j)
      return A(j, 1) + B(1, i)
    end)
  end
end

return tests
