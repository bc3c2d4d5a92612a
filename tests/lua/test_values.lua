-- Values at the edges of their dtypes: in tests, in selections and in sums of squares.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local INF = math.huge

local function typed(dtype, values) return lf.tensor(values, { dtype = dtype }) end

function tests.test_a_test_rounds_a_number_to_the_dtype()
  local EQUAL = { eq = true, le = true, ge = true, ne = false, lt = false, gt = false }
  for _, dtype in ipairs { "f64", "f32", "f16", "bf16", "f8_e4m3", "f8_e5m2" } do
    for _, number in ipairs { 3.14, -0.1, 257, 1e-3 } do
      local t = typed(dtype, { number })
      for name, answer in pairs(EQUAL) do
        expect.values(lf[name](t, number), { answer })
        expect.values(lf[name](number, t), { answer })
        expect.values(lf[name](t, typed("f64", number)), { answer })
      end
    end
  end
  expect.plain_and_fused(function(t) return t:clamp(0, 0.1):le(0.1) end, function(f)
    expect.values(f(typed("bf16", { 5 })), { true })
  end)
  expect.values(typed("f8_e4m3", { 448 }):lt(1000), { true })
  expect.values(typed("f8_e4m3", { -448 }):eq(-INF), { false })
end

function tests.test_integers_are_compared_as_they_are()
  expect.values(typed("i32", { 16777216, 16777217 }):eq(16777217.0), { false, true })
  expect.values(lf.lt(16777216.5, typed("i64", { 16777217 })), { true })
  expect.values(typed("u8", { 44 }):eq(typed("i64", 300)), { false })
  expect.values(typed("u8", { 255 }):minimum(typed("i64", 300)), { 255 })
  expect.values(typed("u8", { 255 }) // typed("i64", 300), { 0 })
end

-- In f16 the squares of these overflow, underflow, round up to 1, and tie.
local ROOTS = { 300, 1e-4, 1 - 2 ^ -11, 2, 1.4140625, -1.4140625 }

function tests.test_a_test_sees_an_intermediate_in_its_own_dtype()
  local x, ids = typed("f16", ROOTS), typed("i64", { 1, 2, 3 })
  local y_of = {
    function() return x * x end,
    function() return x * 1.0003 end,
    function() return (x * x):reshape { 3, 2 }:t() end,
    function() return (x * x):clone() end,
    function() return lf.where(x:gt(0), x * x, 0) end,
    function() return (x * x):index(1, ids) end,
    function() return (x * x):reshape { 3, 2 }:max(2) end,
    function() return (x:unsqueeze(2) * 150):expand { 6, 2 }:sum(2) end,
    function() return x:unsqueeze(2):matmul(x:unsqueeze(1)) end,
  }
  local readers = {
    lf.isfinite, lf.sign, lf.floor, lf.ceil, lf.round, lf.argmin,
    function(y) return y:eq(0) end,
    function(y) return y:gt(1e5 * lf.ones {1}) end,
    function(y) return y:ge(2) end,
    function(y) return y // 2, y % 2 end,
    function(y) return y:to "bool", y:to "i32", y:all(-1) end,
    function(y) return lf.empty(y:shape(), { dtype = "i64" }):copy(y) end,
  }
  for _, make in ipairs(y_of) do
    local function read_all()
      local y, results = make(), {}
      for _, read in ipairs(readers) do
        for _, result in ipairs { read(y) } do results[#results + 1] = result end
      end
      return results
    end
    local fused = lf.fuse(read_all)()
    for i, plain in ipairs(read_all()) do expect.values(fused[i], plain:totable()) end
  end
end

function tests.test_a_guard_catches_an_overflow_that_the_result_shows()
  expect.plain_and_fused(function(x)
    local y = x * x
    return y, lf.where(y:isfinite(), y, 0)
  end, function(f)
    local y, guarded = f(typed("f16", { 300 }))
    expect.values(y, { INF })
    expect.values(guarded, { 0 })
  end)
end

function tests.test_a_test_leaves_other_readers_their_f32()
  local f = lf.fuse(function(x)
    local y = x * x
    return y:isfinite(), y / x, y - y:logsumexp()
  end)
  local finite, quotient, shifted = f(typed("f16", { 300 }))
  expect.values(finite, { false })
  expect.values(quotient, { 300 })
  expect.values(shifted, { 0 })
end

function tests.test_a_number_that_would_be_the_result_must_fit()
  local yes = lf.tensor { true }
  local ranges = { u8 = { 0, 255 }, i8 = { -128, 127 }, i32 = { -1 << 31, (1 << 31) - 1 } }
  for dtype, range in pairs(ranges) do
    local t, below, above = typed(dtype, { 5 }), range[1] - 1, range[2] + 1
    for _, call in ipairs {
      { lf.clamp, t, above },
      { lf.clamp, t, below, below },
      { lf.maximum, above, t },
      { lf.minimum, t, below },
      { lf.where, yes, above, t },
      { lf.where, yes, t, below },
    } do
      expect.error(function() call[1](table.unpack(call, 2)) end, "does not fit in " .. dtype)
    end
    expect.values(t:clamp(below, above), { 5 })
    expect.values(t:clamp(range[2]), { range[2] })
  end
end

local EXTREMES = {
  f64 = { 1e200, 1e-200, 2 ^ 1020, 2 ^ -1070, 1e154, 1e-160, tolerance = 1e-14 },
  f32 = { 1e30, 1e-30, 2 ^ 124, 2 ^ -146, 1e19, 1e-21, tolerance = 1e-6 },
  bf16 = { 2 ^ 100, 2 ^ -100, 2 ^ 124, 2 ^ -130, tolerance = 1e-2 },
}

function tests.test_clamp_keeps_nan()
  for _, dtype in ipairs { "f64", "f32", "f16", "bf16" } do
    local t = typed(dtype, { 0 / 0, -INF, 0.25, 3 }):expand { 50, 4 }:contiguous()
    expect.values(t:clamp(-1, 2)[-1], { 0 / 0, -1, 0.25, 2 })
    expect.values(t:clamp(0, 2)[1], { 0 / 0, 0, 0.25, 2 })
    lu.assertTrue(t:clamp(-1, 0 / 0):isnan():all())
  end
end

function tests.test_a_norm_is_right_wherever_it_fits()
  for dtype, sizes in pairs(EXTREMES) do
    for _, size in ipairs(sizes) do
      local t = typed(dtype, { { 3 * size, -4 * size }, { 3, 4 }, { 0, 0 } })
      local norms = t:norm(2):totable()
      lu.assertAlmostEquals(norms[1] / size, 5, 5 * sizes.tolerance)
      lu.assertEquals({ norms[2], norms[3] }, { 5, 0 })
    end
    local long = lf.full({ 1 << 18 }, sizes[1], { dtype = dtype })
    lu.assertAlmostEquals(long:norm():item() / sizes[1], 512, 512 * sizes.tolerance)
    -- The sum leaves the range part of the way along each row, or comes into it.
    for _, ends in ipairs { { 1, sizes[1] }, { sizes[2], 1 }, { 0, sizes[2] } } do
      local rows = lf.full({ 40, 9000 }, ends[1], { dtype = dtype })
      rows[{ {}, { -4, -1 } }] = ends[2]
      for _, norms in ipairs { rows:norm(2), rows:t():contiguous():norm(1) } do
        expect.values((norms:to "f64" / ends[2]):max(), 2, sizes.tolerance)
        expect.values((norms:to "f64" / ends[2]):min(), 2, sizes.tolerance)
      end
    end
    expect.values(typed(dtype, { { INF, 1 }, { 0 / 0, 1 } }):norm(2), { INF, 0 / 0 })
  end
end

function tests.test_normalizing_does_not_depend_on_the_scale()
  for dtype, sizes in pairs(EXTREMES) do
    for size, options in pairs { [sizes[1]] = {}, [sizes[2]] = { eps = 0 }, [sizes[3]] = {} } do
      local t = typed(dtype, { { 7 * size, -size } })
      expect.values(t:rms_norm(options), { { 1.4, -0.2 } }, sizes.tolerance)
      expect.values(t:layer_norm(options), { { 1, -1 } }, sizes.tolerance)
      expect.values(t:group_norm(1, options), { { 1, -1 } }, sizes.tolerance)
      expect.values(t:t():batch_norm(options), { { 1 }, { -1 } }, sizes.tolerance)
    end
    lu.assertTrue(lf.full({ 7 }, sizes[1], { dtype = dtype }):layer_norm():abs():le(1):all())
  end
end

function tests.test_a_cube_is_rounded_once()
  expect.values(lf.tensor { -3, 0.5, INF, 2 ^ 50, 0 / 0 } ^ 3, { -27, 0.125, INF, INF, 0 / 0 })
  expect.values(typed("i32", { -5, 7 }) ^ 3, { -125, 343 })
  expect.values(typed("i32", { -5, 7 }) ^ 3.0, { -125, 343 })
  expect.values(typed("bf16", { 19, 25 }) ^ 3, typed("bf16", { 6859, 15625 }):totable())
end

function tests.test_a_variance_fits_though_its_sum_does_not()
  for dtype, size in pairs { f32 = 2 ^ 63, f64 = 2 ^ 511 } do
    local t = typed(dtype, { { size, -size } }):expand { 500, 2 }
    expect.values(t:var { correction = 0 }, size * size)
  end
end

function tests.test_the_variance_of_a_large_tensor_whose_start_is_unlike_the_rest()
  for _, dtype in ipairs { "f32", "bf16" } do
    local t = lf.ones({ 2, 1 << 21 }, { dtype = dtype })
    t[{ {}, { 1, 1 << 20 } }] = -1
    expect.values(t:var { correction = 0 }, 1, 1e-6)
  end
end

function tests.test_ipairs_and_pairs_end_with_the_last_row()
  for _, iterate in ipairs { ipairs, pairs } do
    for _, rows in ipairs { { 1, 2, 3 }, { true, false, true }, { { 1 }, { 2 } }, {} } do
      local seen = {}
      for i, row in iterate(lf.tensor(rows)) do
        seen[i] = type(row) == "userdata" and row:totable() or row
      end
      lu.assertEquals(seen, rows)
    end
  end
  local t = lf.ones { 2 }
  expect.error(function() for _ in function() return t[3] end do end end, "out of range")
  expect.error(function() table.move(t, 1, 3, 1, {}) end, "out of range")
end

return tests
