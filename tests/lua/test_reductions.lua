-- Reduction steps, with rows that take a thread, a warp, a block, a cluster and many blocks.
local lf = require "lunafuse"
local lu = require "luaunit"
local formula = require "support.formula"

local tensor, check, noise = formula.tensor, formula.check, formula.noise
local A, B, C = noise(1), noise(2), noise(3)
local NAN, INF = 0 / 0, math.huge
local TOLERANCE = { f64 = 1e-12, f32 = 1e-5, f16 = 2e-3, bf16 = 1e-2 }

-- Each is {rows, length}.
local ALONG_ROWS = {
  thread = { { 1100, 2 }, { 700, 3 } },
  lanes = { { 300, 16 }, { 150, 17 }, { 131, 101 }, { 33, 200 }, { 9, 255 } },
  block = { { 5, 1024 }, { 3, 2051 }, { 2, 8192 } },
  cluster = { { 2, 8200 }, { 2, 32768 }, { 1, 40001 } },
  split = { { 1, 270000 }, { 1, 263001 } },
}
local DOWN_COLUMNS = {
  thread = { { 1032, 2 }, { 301, 7 } },
  block = { { 72, 100 }, { 3, 500 } },
  cluster = { { 40, 1000 }, { 33, 2001 }, { 16, 9000 } },
  split = { { 8, 40000 }, { 3, 90001 } },
}

-- A matrix whose rows, in the sense of a reduction, run along dimension `dim`.
local function matrix(rows, length, dim, value, dtype)
  if dim == 2 then
    return tensor({ rows, length }, value, dtype)
  end
  return tensor({ length, rows }, function(j, i)
    return value(i, j)
  end, dtype)
end

local function check_matrix(actual, rows, length, dim, value, tolerance, label)
  if dim == 2 then
    return check(actual, { rows, length }, value, tolerance, label)
  end
  check(actual, { length, rows }, function(j, i)
    return value(i, j)
  end, tolerance, label)
end

local function statistics(length, value)
  local s = { sum = 0, max = -INF, min = INF, squares = 0, exps = 0 }
  local values = {}
  for j = 1, length do
    local x = value(j)
    values[j], s.sum = x, s.sum + x
    if x > s.max then
      s.max, s.argmax = x, j
    end
    if x < s.min then
      s.min, s.argmin = x, j
    end
  end
  s.mean = s.sum / length
  for _, x in ipairs(values) do
    s.squares, s.exps = s.squares + (x - s.mean) ^ 2, s.exps + math.exp(x - s.max)
  end
  s.scale = 1 / math.sqrt(s.squares / length + 1e-5)
  return s
end

local function row_statistics(rows, length, value)
  local all = {}
  for i = 1, rows do
    all[i] = statistics(length, function(j)
      return value(i, j)
    end)
  end
  return all
end

local summarize = lf.fuse(function(x, dim)
  local results = {}
  for _, name in ipairs { "sum", "max", "min", "argmax", "argmin" } do
    results[name] = lf[name](x, dim)
  end
  return results
end)

local function check_summary(rows, length, dim, dtype)
  local value = noise(1, 50)
  local expected = row_statistics(rows, length, value)
  for name, actual in pairs(summarize(matrix(rows, length, dim, value, dtype), dim)) do
    local rounding = name == "sum" and dtype == "bf16" and TOLERANCE.bf16 or nil
    check(actual, { rows }, function(i)
      return expected[i][name]
    end, rounding, name)
  end
end

local function check_softmax(rows, length, dim, dtype)
  local function value(i, j)
    return A(i, j) / 8
  end
  local s = row_statistics(rows, length, value)
  local scaled = lf.softmax(matrix(rows, length, dim, value, dtype), dim):to("f64") * length
  check_matrix(scaled, rows, length, dim, function(i, j)
    return math.exp(value(i, j) - s[i].max) / s[i].exps * length
  end, TOLERANCE[dtype], "softmax")
end

local function check_norm(rows, length, dim, dtype)
  local s = row_statistics(rows, length, A)
  local x = matrix(rows, length, dim, A, dtype)
  local function weight(k)
    return B(k) / 64
  end
  local w, b = tensor({ x:size(2) }, weight, dtype), tensor({ x:size(2) }, C, dtype)
  local norm = dim == 2 and lf.layer_norm or lf.batch_norm
  check_matrix(norm(x, w, b), rows, length, dim, function(i, j)
    local k = dim == 2 and j or i
    return (A(i, j) - s[i].mean) * s[i].scale * weight(k) + C(k)
  end, TOLERANCE[dtype], "norm")
end

local tests = {}

for dim, groups in ipairs { DOWN_COLUMNS, ALONG_ROWS } do
  for group, shapes in pairs(groups) do
    local function define(name, check_shape, dtype)
      tests[("test_%s_%s_along_%d_by_%s"):format(name, dtype, dim, group)] = function()
        for _, shape in ipairs(shapes) do
          check_shape(shape[1], shape[2], dim, dtype)
        end
      end
    end
    define("summary", check_summary, "f32")
    define("softmax", check_softmax, "bf16")
    define("norm", check_norm, "f32")
  end
end

for _, dtype in ipairs { "u8", "i32", "i64", "bf16", "f64" } do
  tests["test_summary_" .. dtype] = function()
    check_summary(9, 208, 2, dtype)
    check_summary(2, 70000, 2, dtype)
    check_summary(64, 2100, 1, dtype)
  end
end

function tests.test_norms_of_narrow_elements()
  check_norm(300, 50, 2, "f16")
  check_norm(2, 20000, 2, "bf16")
  check_norm(72, 3000, 1, "bf16")
end

function tests.test_short_odd_rows_of_several_operands()
  local shape = { 259, 19 }
  local s = row_statistics(259, 19, function(i, j)
    return A(i, j) + B(i, j)
  end)
  local below, is_top = lf.fuse(function(a, b)
    local sum = a + b
    local top = sum:max(2, { keepdim = true })
    return top - sum, sum:eq(top)
  end)(tensor(shape, A, "u8"), tensor(shape, B, "f16"))
  check(below, shape, function(i, j)
    return s[i].max - A(i, j) - B(i, j)
  end)
  check(is_top, shape, function(i, j)
    return s[i].max == A(i, j) + B(i, j)
  end)
  check_summary(259, 19, 2, "u8")
end

function tests.test_a_long_program()
  local rows, length = 3, 5001
  local function value(i, j)
    return math.sin(A(i, j)) ^ 2 + math.cos(B(j))
  end
  local s = row_statistics(rows, length, value)
  local centred = lf.fuse(function(a, b)
    local x = a:sin() ^ 2 + b:cos()
    return x - x:mean(2, { keepdim = true })
  end)(tensor({ rows, length }, A), tensor({ length }, B))
  check(centred, { rows, length }, function(i, j)
    return value(i, j) - s[i].mean
  end, TOLERANCE.f32)
end

function tests.test_doubles_in_a_cluster()
  check_softmax(2, 20000, 2, "f64")
  check_norm(20, 1500, 1, "f64")
end

function tests.test_any_and_all()
  for _, length in ipairs { 5, 4096, 100003 } do
    local x = tensor({ 3, length }, function(i, j)
      return (i == 3 or i == 2 and j == length) and 1 or 0
    end, "bool")
    lu.assertEquals(x:any(2):totable(), { false, true, true })
    lu.assertEquals(x:all(2):totable(), { false, false, true })
  end
end

function tests.test_integer_sums_are_exact()
  local x = tensor({ 50000 }, function(i)
    return (1 << 40) + i
  end, "i64")
  lu.assertEquals(x:sum():item(), 50000 * (1 << 40) + 50000 * 50001 // 2)
end

for dim = 1, 2 do
  tests["test_nan_and_infinities_along_" .. dim] = function()
    for _, length in ipairs { 9, 70001 } do
      local s = summarize(
        matrix(4, length, dim, function(i, j)
          if i == 1 then
            return (j == 4 or j == length) and NAN or j == 2 and INF or 1
          end
          if i == 2 then
            return -INF
          end
          if i == 3 then
            return j == 3 and INF or 1
          end
          return j == 1 and INF or j == length and -INF or 1
        end),
        dim
      )
      for name, expected in pairs {
        sum = { NAN, -INF, INF, NAN },
        max = { NAN, -INF, INF, INF },
        min = { NAN, -INF, 1, -INF },
        argmax = { 4, 1, 3, 1 },
        argmin = { 4, 1, 1, length },
      } do
        check(s[name], { 4 }, function(i)
          return expected[i]
        end, nil, name)
      end
    end
  end
end

function tests.test_the_middle_of_three_dimensions()
  for _, shape in ipairs { { 5, 30, 24 }, { 50, 30, 6 }, { 2, 600, 35 } } do
    check(tensor(shape, A):sum(2), { shape[1], shape[3] }, function(i, k)
      return statistics(shape[2], function(j)
        return A(i, j, k)
      end).sum
    end)
  end
end

function tests.test_views()
  local x = tensor({ 40, 72 }, A, "f32", 1)
  local s = row_statistics(40, 64, function(i, j)
    return A(i, j + 2)
  end)
  local window = x:narrow(2, 3, 64)
  check(window:sum(2), { 40 }, function(i)
    return s[i].sum
  end)
  check(window:t():argmax(1), { 40 }, function(i)
    return s[i].argmax
  end)
  local turned = statistics(64 * 40, function(k)
    return A((k - 1) % 40 + 1, (k - 1) // 40 + 3)
  end)
  lu.assertEquals(window:t():argmax():item(), turned.argmax)
  check(x:narrow(2, 1, 1):expand { 40, 50 }:sum(2), { 40 }, function(i)
    return 50 * A(i, 1)
  end)
end

function tests.test_batch_norm_over_two_dimensions()
  for _, shape in ipairs { { 6, 5, 64 }, { 6, 5, 49 }, { 40, 2, 500 } } do
    local n, channels, area = table.unpack(shape)
    local s = row_statistics(channels, n * area, function(c, k)
      return A((k - 1) // area + 1, c, (k - 1) % area + 1)
    end)
    check(lf.batch_norm(tensor(shape, A), tensor({ channels }, B)), shape, function(i, c, k)
      return (A(i, c, k) - s[c].mean) * s[c].scale * B(c)
    end, TOLERANCE.f32)
  end
end

function tests.test_group_norm()
  for _, area in ipairs { 1, 49, 64 } do
    local shape = { 3, 12, area }
    local s = row_statistics(9, 4 * area, function(row, k)
      return A((row - 1) // 3 + 1, (row - 1) % 3 * 4 + (k - 1) // area + 1, (k - 1) % area + 1)
    end)
    local y = lf.group_norm(tensor(shape, A), 3, tensor({ 12 }, B), tensor({ 12 }, C))
    check(y, shape, function(i, c, k)
      local row = s[(i - 1) * 3 + (c - 1) // 4 + 1]
      return (A(i, c, k) - row.mean) * row.scale * B(c) + C(c)
    end, 1e-4)
  end
end

function tests.test_in_place_with_a_result_for_each_row()
  for _, case in ipairs { { 70, 33, 2 }, { 2, 9000, 2 }, { 1, 270001, 2 }, { 12, 300, 1 } } do
    local rows, length, dim = table.unpack(case)
    local x, s = matrix(rows, length, dim, A), row_statistics(rows, length, A)
    local top = lf.fuse(function()
      local max = x:max(dim, { keepdim = true })
      x:copy(x - max)
      return max
    end)()
    check(top:reshape { rows }, { rows }, function(i)
      return s[i].max
    end)
    check_matrix(x, rows, length, dim, function(i, j)
      return A(i, j) - s[i].max
    end)
  end
end

function tests.test_long_sums_stay_accurate_and_repeat_exactly()
  local n = 1 << 23
  local tenth = string.unpack("f", string.pack("f", 0.1))
  local x = lf.full({ n }, 0.1)
  lu.assertAlmostEquals(x:sum():item() / n, tenth, 1e-7)
  check(x:reshape { -1, 4 }:sum(1) / (n / 4), { 4 }, function()
    return tenth
  end, 1e-7)
  local random = lf.randn { n }
  local first = random:sum():item()
  for _ = 1, 5 do
    lu.assertEquals(random:sum():item(), first)
  end
end

function tests.test_many_long_rows()
  formula.skip_without_gpu()
  local rows, length = 5000, 20001
  local x <close> = tensor({ rows, 1 }, A) + tensor({ length }, B)
  local total = statistics(length, B).sum
  check(x:sum(2), { rows }, function(i)
    return total + length * A(i, 1)
  end)
end

-- Each group of blocks takes several rows in turn. The references are plain steps of one pass.
function tests.test_many_rows_that_each_take_many_blocks()
  formula.skip_without_gpu()
  local KEEP = { keepdim = true }
  for _, shape in ipairs { { 67, 300000 }, { 7, 1500001 } } do
    local x <close> = lf.randn(shape) * 2 + lf.randn { shape[1], 1 }
    local deviation = x:to "f64" - x:to("f64"):mean(2, KEEP)
    local expected = deviation / ((deviation * deviation):mean(2, KEEP) + 1e-5):sqrt()
    lu.assertStrContains(lf.explain(lf.layer_norm, x)[1].kernel, "blocks to a row")
    lu.assertTrue((x:layer_norm() - expected):abs():max():item() < TOLERANCE.f32)
    local lower = lf.capture(function()
      x:copy(x - x:max(2, KEEP))
    end)
    for _ = 1, 2 do
      x:copy(x + lf.randn { shape[1], 1 })
      lower()
      lu.assertTrue(x:max(2):eq(0):all())
    end
  end
end

function tests.test_past_two_to_the_31_elements()
  formula.skip_without_gpu()
  local n = (1 << 31) + 48
  local x <close> = lf.ones({ n }, { dtype = "u8" })
  x[n - 1] = 3
  lu.assertEquals(x:sum():item(), n + 2)
  lu.assertEquals(x:argmax():item(), n - 1)
  local tops <close> = x:reshape { -1, 16 }:max(2)
  lu.assertEquals({ tops[1], tops[-2], tops[-1] }, { 1, 1, 3 })
  check(x:reshape { -1, 16 }:sum(1), { 16 }, function(j)
    return n // 16 + (j == 15 and 2 or 0)
  end)
end

function tests.test_the_variance_of_a_large_tensor_whose_start_is_unlike_the_rest()
  for _, shape in ipairs { { 1 << 22 }, { 2048, 2048 }, { 2, 1 << 21 } } do
    local x = lf.full(shape, 1000.1)
    local long = shape[1] == 2 and 2 or 1
    x:narrow(long, 1, shape[long] // 8):fill(1003.3)
    local gap = x:max():item() - x:min():item()
    local expected = gap * gap * 7 / 64
    lu.assertAlmostEquals(x:var({ correction = 0 }):item(), expected, 4e-6 * expected)
    lu.assertEquals(x:var({ keepdim = true }):dim(), #shape)
  end
end

return tests
