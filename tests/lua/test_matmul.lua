-- Products of every shape, layout and dtype, and the programs fused after them.
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"
local reference = require "matmul_reference"

local DTYPES = { "f32", "f64", "bf16", "f16" }
local on_gpu = lf.device() ~= "cpu"

-- A random matrix, or batch, in one of several layouts. The memory around it holds NaN.
local function matrix(shape, dtype, layout)
  local rank, stored = #shape, { table.unpack(shape) }
  local transposed, padding = layout:find("transposed"), layout:find("offset") and 3 or 0
  if transposed then
    stored[rank - 1], stored[rank] = shape[rank], shape[rank - 1]
  end
  local length = stored[rank]
  stored[rank], stored[rank + 1] = length + padding, layout:find("gapped") and 2 or 1
  local t = lf.full(stored, 0 / 0, { dtype = dtype }):select(-1, 1)
  t = t:narrow(-1, padding > 0 and 2 or 1, length)
  t = transposed and t:transpose() or t
  t:copy(lf.randn(shape))
  return t
end

local negated = lf.fuse(function(a, b, options)
  return -a:matmul(b, options)
end)

-- Bare, a product often goes to cuBLAS, and with an epilogue to a kernel of ours.
local function check_both_ways(a, b, label, options)
  local exact, sizes = reference.product(a, b)
  reference.assert_close(a:matmul(b, options), exact, sizes, label)
  reference.assert_close(-negated(a, b, options), exact, sizes, label .. ", with an epilogue")
end

local function check(m, k, n, dtype, a_layout, b_layout, options)
  local a, b = matrix({ m, k }, dtype, a_layout), matrix({ k, n }, dtype, b_layout)
  local label = ("%s %d x %d x %d, %s by %s"):format(dtype, m, k, n, a_layout, b_layout)
  check_both_ways(a, b, label, options)
end

-- The CPU needs no large size to reach all of its code.
local function large(size)
  return on_gpu and size or size // 64 * 8 + size % 8
end

local tests = {}

function tests.test_a_product_worked_by_hand()
  for _, dtype in ipairs(DTYPES) do
    local a = lf.tensor({ { 1, 2, 3 }, { 4, 5, 6 } }, { dtype = dtype })
    local v = lf.tensor({ 1, 0, -2 }, { dtype = dtype })
    lu.assertEquals(a:matmul(a:t()):totable(), { { 14, 32 }, { 32, 77 } })
    lu.assertEquals(a:matmul(v):totable(), { -5, -8 })
    lu.assertEquals(v:matmul(a:t()):totable(), { -5, -8 })
    lu.assertEquals(v:matmul(v):item(), 5)
  end
end

for _, dtype in ipairs(DTYPES) do
  tests["test_layouts_" .. dtype] = function()
    for _, a_layout in ipairs { "plain", "transposed" } do
      for _, b_layout in ipairs { "plain", "transposed" } do
        check(large(1416), large(584), large(2312), dtype, a_layout, b_layout)
      end
    end
  end

  tests["test_unaligned_" .. dtype] = function()
    check(large(1411), large(709), large(1283), dtype, "plain", "plain")
    check(large(1283), large(709), large(1411), dtype, "transposed", "offset")
    check(large(1280), large(704), large(1408), dtype, "gapped", "gapped transposed")
  end

  tests["test_few_rows_or_columns_" .. dtype] = function()
    for _, few in ipairs { 1, 3, 24 } do
      check(few, large(4096), large(2056), dtype, "plain", "transposed")
      check(few, large(4099), large(2051), dtype, "plain", "plain")
      check(large(2056), large(4096), few, dtype, "transposed", "offset")
      check(large(2051), large(4099), few, dtype, "offset", "plain")
    end
  end

  tests["test_extreme_inner_sizes_" .. dtype] = function()
    check(large(2104), 1, large(2200), dtype, "plain", "plain")
    check(large(2104), 24, large(2200), dtype, "plain", "plain")
    check(136, large(40000), 72, dtype, "plain", "plain")
    check(1, large(100003), 1, dtype, "plain", "gapped")
  end

  tests["test_batches_" .. dtype] = function()
    local m, k, n = large(392), large(328), large(520)
    for i, shapes in ipairs {
      { { 300, 5, 7 }, { 300, 7, 3 } },
      { { 700, 24, 40 }, { 700, 40, 16 } },
      { { 6, 1, k }, { 6, k, n } },
      { { 12, m, k }, { 12, k, n } },
      { { 3, 1, m, k }, { 4, k, n } },
      { { 2, 1, 3, m, k + 1 }, { 2, 1, k + 1, n + 1 } },
    } do
      local a, b = matrix(shapes[1], dtype, "plain"), matrix(shapes[2], dtype, "transposed")
      check_both_ways(a, b, "case " .. i)
    end
  end

  tests["test_cublas_engine_" .. dtype] = function()
    local cublas = { engine = "cublas" }
    check(33, 70, 21, dtype, "offset", "offset transposed", cublas)
    check(33, 70, 21, dtype, "gapped", "plain", cublas)
    check(1, 70, 1, dtype, "transposed", "offset", cublas)
    check(9, 1, 5, dtype, "offset", "transposed", cublas)
    local a, b = matrix({ 3, 1, 20, 30 }, dtype, "plain"), matrix({ 4, 30, 10 }, dtype, "plain")
    check_both_ways(a, b, "broadcast batches", cublas)
  end
end

-- Each block of Hopper's grid takes several tiles, and hands their epilogues over as it goes on.
function tests.test_many_waves_of_tiles()
  check(large(5000), 520, large(3080), "bf16", "plain", "transposed")
  check(large(3083), 584, large(4201), "f16", "transposed", "plain")
  check(large(40000), 520, 120, "bf16", "plain", "plain")
  check(large(5000), 264, large(3080), "f32", "plain", "plain")
end

function tests.test_sizes_of_zero()
  for _, dtype in ipairs(DTYPES) do
    local function ones(...)
      return lf.ones({ ... }, { dtype = dtype })
    end
    lu.assertEquals(ones(0, 3):linear(ones(2, 3), ones(2)):shape(), { 0, 2 })
    lu.assertEquals(ones(2, 3):matmul(ones(3, 0)):shape(), { 2, 0 })
    lu.assertEquals(ones(2, 0):linear(ones(1, 0), ones(1)):totable(), { { 1 }, { 1 } })
    local out = ones(2, 2):fill(0 / 0)
    lf.fuse(function(a, b)
      out:copy(a:matmul(b))
    end)(ones(2, 0), ones(0, 2))
    lu.assertEquals(out:totable(), { { 0, 0 }, { 0, 0 } })
  end
end

function tests.test_past_two_to_the_31_outputs()
  formula.skip_without_gpu()
  local half = { dtype = "f16" }
  local a <close> = lf.ones({ 131073, 128, 32 }, half)
  a[-1]:fill(2)
  local product <close> = a:matmul(lf.ones({ 32, 128 }, half))
  lu.assertEquals(
    {
      product[{ 1, 1, 1 }],
      product[{ -2, -1, -1 }],
      product[{ -1, 1, 1 }],
      product[{ -1, -1, -1 }],
    },
    { 32, 32, 64, 64 }
  )
end

function tests.test_expanded_factors()
  for _, dtype in ipairs { "f32", "bf16" } do
    for _, size in ipairs { 2, large(1280) } do
      local a = matrix({ 1, size }, dtype, "plain"):expand { size, size }
      local b = matrix({ 1, size }, dtype, "plain"):expand { size, size }
      check_both_ways(a, b, dtype)
      check_both_ways(a, b, dtype, { engine = "cublas" })
    end
  end
end

function tests.test_sixteen_bit_sums_are_f32_until_stored()
  for _, engine in ipairs { "auto", "cublas" } do
    local widened = lf.fuse(function(a, b)
      return a:matmul(b, { engine = engine }):to("f32")
    end)
    local less_4096 = lf.fuse(function(a, b)
      return a:matmul(b, { engine = engine }) - 4096
    end)
    local ones = lf.ones({ 64, 4097 }, { dtype = "f16" })
    lu.assertTrue(widened(ones, ones:t()):eq(4097):all())
    lu.assertTrue(less_4096(ones, ones:t()):eq(1):all())
    local big = lf.tensor({ { 256, 256 }, { 256, -256 } }, { dtype = "f16" })
    lu.assertEquals(big:matmul(big, { engine = engine })[{ 1, 2 }], 0)
  end
end

-- Small integers, so that every route must give exactly the same answers.
local function integers(shape, dtype)
  return lf.randint(shape, -2, 2):to(dtype)
end

local function assert_same(actual, expected, label)
  expected = reference.widen(expected:to(actual:dtype()))
  lu.assertTrue(reference.widen(actual):eq(expected):all(), label)
end

-- Calls `test` with x, w, their exact product and options, for shapes that reach each kernel.
local function for_each_route(test)
  for _, case in ipairs {
    { 19, 10, 5, "f64" },
    { 3, 600, 500, "f32" },
    { large(1100), 256, large(1604), "f32" },
    { large(1604), 256, large(1101), "bf16" },
    { 70, 90, 52, "f32", "cublas" },
    { 70, 90, 51, "f16", "cublas" },
  } do
    local m, k, n, dtype, engine = table.unpack(case)
    local x, w = integers({ m, k }, dtype), integers({ n, k }, dtype)
    local exact = reference.product(x, w:t()):to(lf.device())
    test(x, w, exact, { engine = engine }, ("%s %d x %d x %d"):format(dtype, m, k, n))
  end
end

function tests.test_an_epilogue_reads_operands_of_any_shape_and_dtype()
  for_each_route(function(x, w, exact, options, label)
    local m, n = exact:size(1), exact:size(2)
    local bias = integers({ n + 1 }, x:dtype()):narrow(1, 2, n)
    local per_row, scalar = integers({ m, 1 }, "i32"), lf.tensor(3)
    local across, keep = integers({ n, m }, "f16"):t(), integers({ m, n }, "i64"):gt(-2)
    local function finish(v)
      local y = lf.where(keep, (v + bias) * per_row + across - scalar, -7):tril(2)
      return y, v:gt(0), v:to("i64")
    end
    local function fused()
      return finish(lf.linear(x, w, nil, options))
    end
    lu.assertEquals(#lf.explain(fused), 1, label)
    local actual, expected = { lf.fuse(fused)() }, { finish(exact) }
    for i = 1, 3 do
      assert_same(actual[i], expected[i], label .. ", output " .. i)
    end
  end)
end

function tests.test_a_product_never_reads_what_its_target_held()
  for_each_route(function(x, w, exact, options, label)
    local target = lf.full(exact:shape(), 0 / 0, { dtype = x:dtype() })
    lf.fuse(function()
      target:copy(lf.linear(x, w, nil, options))
    end)()
    assert_same(target, exact, label)
  end)
end

function tests.test_an_epilogue_updates_in_place_and_touches_nothing_else()
  for_each_route(function(x, w, exact, options, label)
    local m, n = exact:size(1), exact:size(2)
    for _, transposed in ipairs { false, true } do
      local whole = integers(transposed and { n + 2, m + 8 } or { m + 2, n + 8 }, x:dtype())
      local expected = whole:to("f64"):clone()
      local function window(t)
        t = t:narrow(1, 2, t:size(1) - 2):narrow(2, 5, t:size(2) - 8)
        return transposed and t:t() or t
      end
      window(expected):copy(window(expected) * 2 + exact)
      lf.fuse(function(y)
        y:copy(y * 2 + lf.linear(x, w, nil, options))
      end)(window(whole))
      assert_same(whole, expected, label)
    end
  end)
end

function tests.test_a_product_may_overwrite_its_own_factor()
  local size = large(1024)
  local a = lf.ones { size, size }
  lf.fuse(function()
    a:copy(a:matmul(a))
  end)()
  lu.assertTrue(a:eq(size):all())
end

function tests.test_cublas_works_through_a_large_epilogue_in_pieces()
  local x, w = integers({ large(4200), 8 }, "bf16"), integers({ large(4100), 8 }, "bf16")
  local y = lf.fuse(function()
    return (lf.linear(x, w, nil, { engine = "cublas" }) + 1):triu()
  end)()
  assert_same(y, (reference.product(x, w:t()) + 1):triu())
end

function tests.test_a_product_runs_with_no_memory_to_spare()
  if not on_gpu then
    return lu.skip("only the GPU's kernels have a choice")
  end
  for _, dtype in ipairs { "f32", "bf16" } do
    local a, b = matrix({ 1201, 1203 }, dtype, "plain"), matrix({ 1203, 1205 }, dtype, "plain")
    local c = lf.empty({ 1201, 1205 }, { dtype = dtype })
    lf.trim()
    lf.set_memory_limit(lf.memory().live)
    local ok, message = pcall(lf.fuse(function()
      c:copy(-a:matmul(b))
    end))
    lf.set_memory_limit(nil)
    lu.assertTrue(ok, message)
    local exact, sizes = reference.product(a, b)
    reference.assert_close(-c, exact, sizes, dtype)
  end
end

return tests
