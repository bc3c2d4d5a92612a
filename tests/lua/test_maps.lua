-- Elementwise steps, at the edges of tiles, vectors and index widths.
local lf = require "lunafuse"
local lu = require "luaunit"
local formula = require "support.formula"

local tensor, check, noise = formula.tensor, formula.check, formula.noise
local A, B, C = noise(1), noise(2), noise(3)

local tests = {}

for _, dtype in ipairs { "u8", "i32", "i64", "f16", "bf16", "f32", "f64" } do
  tests["test_lengths_around_a_tile_" .. dtype] = function()
    for _, n in ipairs { 1, 2, 127, 129, 511, 512, 1023, 1024, 1025, 2048, 4095, 4096, 9001 } do
      local sum = tensor({ n }, A, dtype) + tensor({ n }, B, dtype)
      check(sum, { n }, function(i)
        return A(i) + B(i)
      end)
    end
  end
end

for _, dtype in ipairs { "u8", "bf16", "f32", "f64" } do
  tests["test_misaligned_views_" .. dtype] = function()
    local n = 5000
    for _, skips in ipairs { { 1, 0 }, { 0, 1 }, { 3, 2 }, { 4, 4 } } do
      local whole = lf.full({ n + 8 }, 7, { dtype = dtype })
      whole:narrow(1, skips[2] + 1, n):copy(tensor({ n }, A, dtype, skips[1]))
      check(whole, { n + 8 }, function(i)
        i = i - skips[2]
        return i >= 1 and i <= n and A(i) or 7
      end)
    end
  end

  tests["test_broadcasts_" .. dtype] = function()
    local add = lf.fuse(function(x, row, column)
      return x + row - column
    end)
    local small = noise(4, 2)
    for _, shape in ipairs { { 70, 128 }, { 70, 129 }, { 3000, 3 }, { 2, 4100 } } do
      local m, n = shape[1], shape[2]
      local row = function(j)
        return B(j) + 1
      end
      local x = tensor(shape, A, dtype)
      local sum = add(x, tensor({ n }, row, dtype), tensor({ m, 1 }, small, dtype))
      check(sum, shape, function(i, j)
        return A(i, j) + row(j) - small(i, 1)
      end)
    end
  end
end

function tests.test_relu_of_a_view_at_an_odd_offset()
  local x = lf.ones({ 1025 }, { dtype = "bf16" }):narrow(1, 2, 1024)
  check(x:relu(), { 1024 }, function()
    return 1
  end)
end

function tests.test_windows_leave_their_surroundings_alone()
  for _, window in ipairs { { 9, 64 }, { 2, 64 }, { 9, 61 } } do
    local first, width = window[1], window[2]
    local target = lf.full({ 90, 80 }, -1)
    target:narrow(2, first, width):copy(tensor({ 90, 96 }, A):narrow(2, 5, width))
    check(target, { 90, 80 }, function(i, j)
      return j >= first and j < first + width and A(i, j - first + 5) or -1
    end)
  end
end

function tests.test_every_other_element()
  local pairs_of = tensor({ 3000, 2 }, A)
  pairs_of:select(2, 1):copy(pairs_of:select(2, 2) * 2)
  check(pairs_of, { 3000, 2 }, function(i, j)
    return A(i, 2) * (3 - j)
  end)
end

function tests.test_eight_dimensions_that_do_not_merge()
  local sum = tensor({ 3, 1, 2, 1, 5, 1, 3, 1 }, A) + tensor({ 1, 2, 1, 3, 1, 2, 1, 7 }, B)
  check(sum, { 3, 2, 2, 3, 5, 2, 3, 7 }, function(a, b, c, d, e, f, g, h)
    return A(a, 1, c, 1, e, 1, g, 1) + B(1, b, 1, d, 1, f, 1, h)
  end)
end

function tests.test_several_outputs_of_different_widths()
  local n = 3001
  local less, half, wide = lf.fuse(function(a, b)
    return a:lt(b), (a + b):to("f16"), (a - b):to("f64")
  end)(tensor({ n }, A), tensor({ n }, B, "u8"))
  check(less, { n }, function(i)
    return A(i) < B(i)
  end)
  check(half, { n }, function(i)
    return A(i) + B(i)
  end)
  check(wide, { n }, function(i)
    return A(i) - B(i)
  end)
end

function tests.test_in_place()
  local x = tensor({ 5003 }, A)
  lf.fuse(function()
    x:copy(x * 2 + 1)
  end)()
  check(x, { 5003 }, function(i)
    return A(i) * 2 + 1
  end)
end

function tests.test_positions()
  check(lf.arange(5, 9004, 3), { 3000 }, function(i)
    return 2 + 3 * i
  end)
  for _, n in ipairs { 64, 67 } do
    local lower = tensor({ 50, n }, A):tril(2)
    check(lower, { 50, n }, function(i, j)
      return j - i <= 2 and A(i, j) or 0
    end)
  end
end

for _, dtype in ipairs { "bf16", "f32" } do
  tests["test_index_" .. dtype] = function()
    local function pick(i)
      return noise(5, 40)(i) + 1
    end
    local function from_either_end(i)
      return i % 3 == 0 and pick(i) - 41 or pick(i)
    end
    local ids = tensor({ 100 }, from_either_end, "i64")
    for _, n in ipairs { 64, 37 } do
      local rows, columns = tensor({ 40, n }, A, dtype), tensor({ n, 40 }, A, dtype)
      check(rows:index(1, ids), { 100, n }, function(i, j)
        return A(pick(i), j)
      end)
      check(columns:index(2, ids), { n, 100 }, function(i, j)
        return A(i, pick(j))
      end)
    end
    local odd_pitch = tensor({ 40, 67 }, A, dtype):narrow(2, 1, 64)
    check(odd_pitch:index(1, ids), { 100, 64 }, function(i, j)
      return A(pick(i), j)
    end)
  end
end

function tests.test_gather()
  local function pick(i, j)
    return noise(6, 60)(i, j) + 1
  end
  local x, ids = tensor({ 60, 60 }, A), tensor({ 60, 60 }, pick, "i64")
  check(x:gather(1, ids), { 60, 60 }, function(i, j)
    return A(pick(i, j), j)
  end)
  check(x:gather(2, ids), { 60, 60 }, function(i, j)
    return A(i, pick(i, j))
  end)
  check(x:gather(2, ids:t()), { 60, 60 }, function(i, j)
    return A(i, pick(j, i))
  end)
end

function tests.test_an_index_out_of_range_is_reported_wherever_it_is()
  local x = tensor({ 10 }, C)
  for _, bad in ipairs { 0, 11, -11, 1 << 40, math.mininteger } do
    for _, place in ipairs { 1, 2999 } do
      local ids = tensor({ 2999 }, function(i)
        return i == place and bad or 10
      end, "i64")
      lu.assertErrorMsgContains(tostring(bad), function()
        return x:index(1, ids):totable()
      end)
    end
  end
  check(x + 1, { 10 }, function(i)
    return C(i) + 1
  end)
end

function tests.test_only_a_real_zero_divisor_is_reported()
  local function divisor(i)
    return B(i) + 1
  end
  local x, y = tensor({ 1031 }, A, "i32"), tensor({ 1031 }, divisor, "i32")
  check(x // y, { 1031 }, function(i)
    return A(i) // divisor(i)
  end)
  y[1031] = 0
  lu.assertErrorMsgContains("zero", function()
    return (x // y):totable()
  end)
end

function tests.test_a_broadcast_past_two_to_the_31_elements()
  formula.skip_without_gpu()
  local rows, columns = tensor({ 65536, 1 }, A, "f16"), tensor({ 1, 32769 }, B, "f16")
  local sum <close> = rows + columns
  for _, i in ipairs { 1, 32768, 65535, 65536 } do
    check(sum[i], { 32769 }, function(j)
      return A(i, 1) + B(1, j)
    end)
  end
end

function tests.test_a_few_elements_far_apart()
  formula.skip_without_gpu()
  local whole <close> = lf.zeros({ 5, 1 << 30 }, { dtype = "u8" })
  whole:narrow(2, 1, 3):copy(tensor({ 5, 3 }, A, "u8"))
  lu.assertEquals(whole[{ 5, 3 }], A(5, 3))
  check(whole:narrow(2, 1, 3) + 1, { 5, 3 }, function(i, j)
    return A(i, j) + 1
  end)
end

return tests
