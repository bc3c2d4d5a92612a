-- attention against the plain formula in f64, and its contract in f32: see docs/numerics.md.
local expect = require "support.expect"
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"
local on_hopper = require("matmul_reference").on_hopper()

local tests = {}
local on_gpu, NAN = lf.device() ~= "cpu", 0 / 0
local TOLERANCE = { f64 = 1e-13, f32 = 3e-6, f16 = 2e-3, bf16 = 1.5e-2 }

local LIBRARY = { engine = "cublas", precision = "ieee" }

-- Stores every score. q, k and v have four dimensions.
local function plain(dtype, q, k, v, options)
  local queries, keys = q:size(3), k:size(3)
  local owners = (lf.arange(1, q:size(2)) - 1) // (q:size(2) // k:size(2)) + 1
  q, k, v = q:to(dtype), k:to(dtype):index(2, owners), v:to(dtype):index(2, owners)
  local s = q:matmul(k:transpose(3, 4), LIBRARY) * (options.scale or q:size(4) ^ -0.5)
  local i, j = lf.arange(1, queries):unsqueeze(2), lf.arange(1, keys)
  if options.score then
    s = options.score(s, i, j, lf.arange(1, q:size(2)):reshape { -1, 1, 1 })
  end
  local count = options.length and options.length:reshape { -1, 1, 1, 1 } or keys
  local seen = j:le(options.causal and i - queries + count or count)
  s = lf.where(options.mask and seen & options.mask or seen, s, -math.huge)
  local weights = s:softmax(4)
  return lf.where(s:ne(-math.huge):any(4, { keepdim = true }), weights, 0):matmul(v, LIBRARY)
end

local function expect_close(actual, exact, label)
  lu.assertEquals(actual:shape(), exact:shape())
  local dtype = actual:dtype()
  local off = (actual:to "f64" - exact):abs():max():item() / exact:abs():max():item()
  lu.assertTrue(off <= TOLERANCE[dtype], ("%s in %s is off by %g"):format(label, dtype, off))
end

local function operands(dtype, batches, heads, key_heads, queries, keys, width, value_width)
  return lf.randn({ batches, heads, queries, width }):to(dtype),
    lf.randn({ batches, key_heads, keys, width }):to(dtype),
    lf.randn({ batches, key_heads, keys, value_width or width }):to(dtype)
end

local function check(label, q, k, v, options)
  local actual = lf.attention(q, k, v, options)
  lu.assertEquals(actual:dtype(), q:dtype())
  expect_close(actual, plain("f64", q, k, v, options), label)
end

-- Batches, heads, key heads, queries, keys, and widths. The last is for the tiles.
local DECODING, SMALL = { 2, 6, 2, 1, 700, 64 }, { 2, 2, 2, 19, 23, 20, 7 }
local LARGE = { 2, 4, 2, 200, 333, 64 }

function tests.test_a_case_by_hand()
  local q, k = lf.tensor { { { 1 }, { 1 } } }, lf.tensor { { { 0 }, { math.log(3) } } }
  local v = lf.tensor { { { 8, 0 }, { 4, 4 } } }
  expect.values(lf.attention(q, k, v), { { { 5, 3 }, { 5, 3 } } }, 1e-6)
  expect.values(lf.attention(q, k, v, { causal = true }), { { { 8, 0 }, { 5, 3 } } }, 1e-6)
  expect.values(lf.attention(q, k, v, { causal = true, length = 1 }), { { { 0, 0 }, { 8, 0 } } })
  expect.values(lf.attention(q, k, v, { scale = -1 }), { { { 7, 1 }, { 7, 1 } } }, 1e-6)
  expect.values(lf.attention(q, k:narrow(2, 1, 0), v:narrow(2, 1, 0)), { { { 0, 0 }, { 0, 0 } } })
  lu.assertEquals(lf.attention(q:narrow(2, 1, 0), k, v):shape(), { 1, 0, 2 })
end

function tests.test_huge_scores_choose_one_key()
  for _, shape in ipairs { DECODING, LARGE } do
    local q, k, v = operands("bf16", table.unpack(shape))
    check("huge scores", q * 2 ^ 17, k * 2 ^ 17, v, {})
  end
end

function tests.test_shapes()
  local shapes = {
    DECODING, SMALL, LARGE,
    { 1, 2, 1, 3, 1100, 256 },
    { 3, 10, 2, 2, 777, 128, 72 },
    { 1, 3, 3, 300, 130, 128 },
    { 1, 2, 1, 257, 257, 80, 96 },
    { 1, 2, 2, 130, 400, 192, 128 },
    { 1, 2, 2, 140, 290, 256 },
    { 1, 1, 1, 150, 150, 300 },
    on_gpu and { 3, 9, 3, 1100, 1100, 64 } or nil,
  }
  for _, dtype in ipairs { "f32", "bf16" } do
    for _, shape in ipairs(shapes) do
      local q, k, v = operands(dtype, table.unpack(shape))
      check(table.concat(shape, " "), q, k, v, {})
      check("causal " .. table.concat(shape, " "), q, k, v, { causal = true })
    end
  end
  for _, dtype in ipairs { "f16", "f64" } do
    for _, shape in ipairs { DECODING, LARGE } do
      local q, k, v = operands(dtype, table.unpack(shape))
      check(table.concat(shape, " "), q, k, v, { causal = true, scale = 0.2 })
    end
  end
end

function tests.test_views_and_batches_that_broadcast()
  for _, dtype in ipairs { "f32", "bf16" } do
    local packed = lf.randn({ 2, 260, 3, 4, 64 }):to(dtype):permute { 3, 1, 4, 2, 5 }
    local q, k, v = packed[1], packed[2], packed[3]
    check("packed", q, k, v, { causal = true })
    check("one batch of keys", q, k:narrow(1, 1, 1), v:narrow(1, 1, 1), {})
    local by_columns = v:transpose(3, 4):contiguous():transpose(3, 4)
    check("unaligned", q:narrow(4, 2, 56), k:narrow(4, 1, 56), by_columns, {})
    local shape = { 2, 2, 2, 260, 64 }
    local nested = lf.attention(q:reshape(shape), k:reshape(shape), v:reshape(shape))
    expect_close(nested:reshape(q:shape()), plain("f64", q, k, v, {}), "nested batches")
  end
end

function tests.test_keys_that_broadcast_over_several_batch_dimensions()
  for _, case in ipairs { { "f32", 1 }, { "f32", 130 }, { "bf16", 1 }, { "bf16", 130 } } do
    local dtype, queries = table.unpack(case)
    local q = lf.randn({ 2, 3, 2, 2, queries, 64 }):to(dtype)
    local k = lf.randn({ 2, 1, 2, 1, 300, 64 }):to(dtype)
    local v = lf.randn({ 3, 1, 1, 300, 64 }):to(dtype)
    local length = lf.randint({ 2, 3, 2 }, 150, 300)
    local function flat(t)
      return t:expand({ 2, 3, 2, t:size(-3), t:size(-2), 64 }):reshape { 12, t:size(-3), -1, 64 }
    end
    local exact = plain("f64", flat(q), flat(k), flat(v), { length = length })
    expect_close(flat(lf.attention(q, k, v, { length = length })), exact, queries .. " queries")
  end
end

function tests.test_blocks_that_a_mask_hides()
  local shapes = { { 2, 4, 2, 1, 1300, 64 }, { 2, 2, 1, 300, 1300, on_gpu and 64 or 8 } }
  shapes[3] = on_gpu and { 2, 2, 2, 300, 1300, 192 } or nil
  for _, dtype in ipairs { "f32", "bf16" } do
    for _, shape in ipairs(shapes) do
      local q, k, v = operands(dtype, table.unpack(shape))
      local heads, queries, keys = q:size(2), q:size(3), k:size(3)
      local i, j = lf.arange(keys - queries + 1, keys):unsqueeze(2), lf.arange(1, keys)
      local mask = lf.zeros({ 2, heads, queries, keys }, { dtype = "bool" })
      mask[1][1]:copy((i - j):lt(300) | j:le(4)) -- a window, and the first few
      mask[1][2]:copy(j:eq(129) & i:eq(keys)) -- one pair
      mask[2][2]:copy(j:gt(256) & j:le(768) & i:gt(keys - 100)) -- whole blocks, for some queries
      local length = lf.tensor({ 1300, 700 }, { dtype = "i32" })
      check("each head's", q, k, v, { mask = mask })
      check("with lengths", q, k, v, { mask = mask, causal = true, length = length })
      check("for all heads", q, k, v, { mask = mask:narrow(2, 2, 1) })
      local function banded(s, query, key, head)
        return lf.where((query + 900 - key):abs():le(head * 150), s:tanh(), -math.huge)
      end
      check("by score", q, k, v, { score = banded, mask = mask:narrow(2, 1, 1)[1] })

      local window = { mask = mask[1][1] }
      local exact = plain("f64", q, k, v, window)
      k:narrow(3, 5, 690):fill(NAN)
      v:narrow(3, 5, 690):fill(NAN)
      expect_close(lf.attention(q, k, v, window), exact, "with NaN behind the mask")
    end
  end
end

function tests.test_a_score_that_leaves_only_some_heads_or_batches_as_they_are()
  local q, k, v = operands("bf16", table.unpack(LARGE))
  local mask = lf.arange(1, k:size(3)):le(300)
  local is_first_batch = lf.arange(1, 2):eq(1):reshape { 2, 1, 1, 1 }
  local function by_head(s, _, _, head) return lf.where(head:eq(1), s, s * 2) end
  local function by_batch(s) return lf.where(is_first_batch, s, s * 2) end
  check("by head", q, k, v, { mask = mask, score = by_head })
  check("by batch", q, k, v, { mask = mask, score = by_batch })
end

function tests.test_tables_that_a_score_looks_up()
  for _, case in ipairs { { "f32", SMALL }, { "f32", LARGE }, { "bf16", LARGE } } do
    local q, k, v = operands(case[1], table.unpack(case[2]))
    local biases, by_key = lf.randn({ q:size(2), 65 }):to(case[1]), lf.randn { k:size(3) }
    local reach = lf.tensor({ 32 }, { dtype = "i32" })
    local function score(s, i, j)
      return s + biases:index(2, (i - j):clamp(-32, reach) + 33) + by_key:flip(1)
    end
    check("by distance", q, k, v, { score = score })
    reach:fill(33)
    if q:size(3) > 33 then
      expect.error(function() lf.attention(q, k, v, { score = score }) end, "66", "out of range")
    end
  end
end

function tests.test_scratch_memory_is_at_most_the_keys_and_values()
  local function extra_bytes(q, k, options)
    collectgarbage()
    lf.reset_peak_memory()
    local before = lf.memory().live
    local result = lf.attention(q, k, k, options)
    return lf.memory().peak - before - 4 * result:numel()
  end
  local tokens, biases = lf.randn { 1, 6000, 8 }, lf.randn { 12000 }
  local function score(s, i, j) return s + biases[i - j + 6000] end
  lu.assertTrue(extra_bytes(tokens, tokens, { score = score }) < (on_hopper and 1 or 64) << 20)
  if on_hopper then
    local shared = lf.randn { 2, 1, 1, 4096, 64 }
    lu.assertTrue(extra_bytes(lf.randn { 2, 50, 1, 64, 64 }, shared) < 8 * shared:numel() + 4096)
  end
end

function tests.test_scores_and_masks()
  for _, case in ipairs { { "f32", DECODING }, { "f32", LARGE }, { "bf16", LARGE } } do
    local q, k, v = operands(case[1], table.unpack(case[2]))
    local queries, keys = q:size(3), k:size(3)
    local bias, table_of_biases = lf.randn { queries, keys }, lf.randn { queries + keys }
    local function score(s, i, j, head)
      s = (s / 3):tanh() * 3 - (i - j):abs() * head / 512 + bias
      return lf.where(j:le(300), s + table_of_biases[i - j + keys], -math.huge)
    end
    local mask = lf.rand({ 2, 1, queries, keys }):lt(0.7)
    mask[2][1][1]:fill(false)
    check("cap", q, k, v, { score = function(s) return (s / 1e4):tanh() * 1e4 end })
    check("score", q, k, v, { score = score, mask = mask, causal = true })
  end
  local q, k, v = operands("f32", table.unpack(SMALL))
  local function by_key(s, _, j) return (j:to(s:dtype()) / 8):expand(s:shape()) end
  check("no scores", q, k, v, { score = by_key })
end

function tests.test_many_blocks_of_queries_see_their_own_positions()
  local q, k, v = operands("f64", 2, 16, 1, 150, 2100, 2)
  local mask = lf.rand({ 150, 2100 }):lt(0.5)
  local function score(s, i, j) return s - (i - j):abs() / 512 end
  check("blocks", q, k, v, { causal = true, mask = mask, score = score })
end

function tests.test_what_is_masked_changes_nothing()
  for _, dtype in ipairs { "f32", "bf16" } do
    for _, shape in ipairs { DECODING, LARGE } do
      local q, k, v = operands(dtype, table.unpack(shape))
      local options = { causal = true, length = lf.tensor({ 290, 0 }, { dtype = "i64" }) }
      check("length", q, k, v, options)
      local clean = lf.attention(q, k, v, options)
      k:narrow(3, 291, 9):fill(NAN)
      v:narrow(3, 291, 9):fill(NAN)
      v:narrow(3, 300, 9):fill(1e30)
      lu.assertTrue(lf.attention(q, k, v, options):eq(clean):all())

      -- Now the last query alone sees them.
      options.length:fill(291)
      local function finite(t) return lf.where(t:isfinite(), t, 0) end
      local exact = plain("f64", q, finite(k), finite(v), options)
      local spoiled, others = lf.attention(q, k, v, options), q:size(3) - 1
      lu.assertTrue(spoiled:select(3, -1):isnan():all())
      if others > 0 then
        expect_close(spoiled:narrow(3, 1, others), exact:narrow(3, 1, others), "earlier rows")
      end
    end
  end
end

local function powers(shape, most)
  return 2 ^ lf.randint(shape, -most, most):to("f32")
end

local FAMILIES = {
  normal = function(q, k, v) return q, k, v end,
  positive = function(q, k, v) return q:abs(), k:abs(), v:abs() end,
  peaked = function(q, k, v) return q * 12, k, v end,
  flat = function(q, k, v) return q * 1e-6, k, v + 100 end,
  sparse = function(q, k, v) return q * q:gt(1), k * k:gt(1), v * v:gt(2) end,
  scaled_columns = function(q, k, v)
    local scales = powers({ q:size(4) }, 40)
    return q * scales, k / scales, v * powers({ v:size(4) }, 40)
  end,
  scaled_tokens = function(q, k, v)
    local per_key = { k:size(3), 1 }
    q, k = q * powers({ q:size(3), 1 }, 3), k * powers(per_key, 20) / 2 ^ 20
    return q, k, v * powers(per_key, 40)
  end,
  scaled_elements = function(q, k, v)
    q, k = q * powers(q:shape(), 10) / 2 ^ 9, k * powers(k:shape(), 10) / 2 ^ 9
    return q, k, v * powers(v:shape(), 40)
  end,
  one_huge_key = function(q, k, v)
    k:select(3, -1):fill(1e12)
    v:select(3, -1):fill(1e20)
    return q, k, v
  end,
  tiny = function(q, k, v) return q * 1e25, k * 1e-25, v * 1e-30 end,
}

function tests.test_f32_has_at_most_twice_the_error_of_the_plain_formula()
  for name, family in pairs(FAMILIES) do
    for _, size in ipairs { { 64, 64 }, { 64, 128 }, { 900, 64 }, { 900, 128 }, { 300, 256 } } do
      local keys, width = table.unpack(size)
      lf.seed(width)
      local q, k, v = family(operands("f32", 1, on_gpu and 36 or 1, 1, 64, keys, width))
      local options = { causal = true }
      local exact = plain("f64", q, k, v, options)
      local sizes = plain("f64", q, k, v:abs(), options):max(4, { keepdim = true }) + 1e-300
      local function error_of(result) return ((result:to "f64" - exact) / sizes):norm():item() end
      local allowed = 2 * error_of(plain("f32", q, k, v, options))
      local actual = error_of(lf.attention(q, k, v, options))
      local message = ("%s, %d x %d: %g is over %g"):format(name, keys, width, actual, allowed)
      lu.assertTrue(actual <= allowed, message)
    end
  end
end

function tests.test_a_captured_step_serves_a_growing_cache()
  local q, k, v = operands("f32", table.unpack(DECODING))
  local length = lf.tensor({ 1, 1 }, { dtype = "i32" })
  local step = lf.capture(function(query)
    return lf.attention(query, k, v, { length = length, causal = true })
  end, q)
  for _, count in ipairs { 1, 255, 257, 700 } do
    length:fill(count)
    expect_close(step(q), plain("f64", q, k, v, { length = length }), count .. " keys")
  end
  length:fill(701)
  expect.error(function() step(q):totable() end, "701", "out of range")
end

function tests.test_calls_of_one_form_read_their_own_tensors()
  local q, k, v = operands("bf16", 2, 2, 2, 200, 333, 72, 64)
  for first = 1, 9 do -- only the first and the last are aligned
    local keys, mask = k:narrow(4, first, 64), lf.rand({ 333 }):lt(0.5)
    local result = lf.attention(q:narrow(4, 1, 64), keys, v)
    lu.assertTrue(result:eq(lf.attention(q:narrow(4, 1, 64), keys:contiguous(), v)):all())
    check("a mask", q, k, v, { mask = mask })
    check("a length", q, k, v, { length = lf.tensor { 30 * first, 7 }:to "i32" })
  end
end

function tests.test_a_replay_writes_nothing_after_a_bad_length()
  local q, k, v = operands("f32", table.unpack(DECODING))
  local options, count = { length = lf.tensor({ 1, 1 }, { dtype = "i32" }) }, lf.zeros {}
  lf.attention(q, k, v, options) -- so that the captured call is a known one
  local step = lf.capture(function()
    local result = lf.attention(q, k, v, options)
    count:copy(count + 1)
    return result
  end)
  options.length:fill(701)
  local before = count:item()
  expect.error(function() step():totable() end, "701", "out of range")
  lu.assertEquals(count:item(), before)
end

function tests.test_uneven_tiles_give_the_same_bits_each_time()
  formula.skip_without_gpu()
  for _, dtype in ipairs { "f32", "bf16" } do
    local q, k, v = operands(dtype, 41, 6, 3, 300, 700, 64)
    local options = { causal = true, length = lf.randint({ 41 }, 0, 700) }
    check("uneven", q, k, v, options)
    lu.assertTrue(lf.attention(q, k, v, options):eq(lf.attention(q, k, v, options)):all())
  end
end

function tests.test_a_later_write_does_not_reach_the_scores()
  local q, k, v = operands("f32", table.unpack(SMALL))
  local bias = lf.randn { 23 }
  local options = { score = function(s) return s + bias end }
  local exact = plain("f64", q, k, v, options)
  local result = lf.fuse(function()
    local attended = lf.attention(q, k, v, options)
    bias:fill(0)
    bias:sum():item()
    return attended
  end)()
  expect_close(result, exact, "the result")
end

function tests.test_a_long_fused_function_is_not_cut_in_the_scores()
  local x, step = lf.randn { 1, 8, 8 }, lf.ones { 8 }
  for depth = 252, 256 do
    local result = lf.fuse(function()
      local bias = step
      for _ = 1, depth do bias = bias + step end
      return lf.attention(x, x, x, { score = function(s) return (s + bias) * 1 - bias end })
    end)()
    lu.assertTrue((result - lf.attention(x, x, x)):abs():max():item() < 1e-3)
  end
end

function tests.test_large_values_do_not_overflow()
  for _, queries in ipairs { 1, 128 } do
    local q, k = lf.zeros { 1, queries, 64 }, lf.zeros { 1, 4096, 64 }
    expect.values(lf.attention(q, k, k + 1e37):max(), 1e37, 1e-5)
  end
end

function tests.test_it_is_one_step_on_hopper()
  lu.skipIf(not on_hopper, "needs Hopper")
  for kernel, shape in pairs { attention_rows = DECODING, attention_tiles = LARGE } do
    local steps = expect.steps("attention", function(q, k, v)
      return lf.attention(q, k, v, { score = function(s, i, j) return s + i - j end })
    end, operands("bf16", table.unpack(shape)))
    lu.assertStrContains(steps[1].kernel, kernel)
  end
end

function tests.test_errors()
  local q, k, v = operands("f32", table.unpack(SMALL))
  local function refused(options, ...)
    expect.error(function() lf.attention(q, k, v, options):totable() end, ...)
  end
  refused({ casual = true }, "unknown option", "causal")
  refused({ mask = lf.ones { 23 } }, "mask must be bool")
  refused({ mask = lf.ones({ 22 }):gt(0) }, "mask is [22]", "[2, 2, 19, 23]")
  refused({ length = 24 }, "from 0 to 23")
  refused({ length = lf.tensor({ 1, -1 }, { dtype = "i32" }) }, "out of range")
  refused({ length = lf.ones { 2 } }, "must hold integers")
  refused({ score = function() end }, "the result of score must be a tensor")
  refused({ score = function(s) return s - s:mean(-1, { keepdim = true }) end }, "elementwise")
  refused({ score = function(s) return s:flip(-1) end }, "elementwise")
  refused({ score = function(s) return s:totable() end }, "elementwise")
  expect.error(function() lf.attention(q, v, v) end, "one width")
  expect.error(function() lf.attention(q, k, v:to "f64") end, "f32, f32, f64")
  expect.error(function() lf.attention(q[1][1], k, v) end, "[batch..., heads, tokens, width]")
  expect.error(function() lf.attention(q:narrow(2, 1, 1), k, v) end, "must divide")
end

return tests
