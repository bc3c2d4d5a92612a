-- Casts to and from the narrow floats and the bytes, against each format's own definition.
local expect = require "support.expect"
local experiments = require "support.experiments"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

-- The bits of the exponent and of the stored significand, and the last finite pattern.
local FORMATS = {
  f16 = { 5, 10, 0x7bff },
  bf16 = { 8, 7, 0x7f7f },
  f8_e4m3 = { 4, 3, 0x7e, saturates = true },
  f8_e5m2 = { 5, 2, 0x7b },
}
local INF, NAN = math.huge, 0 / 0

local function typed(dtype, values) return lf.tensor(values, { dtype = dtype }) end

local function value_of(format, pattern)
  local exponent, fraction = pattern >> format[2], pattern % (1 << format[2]) / (1 << format[2])
  local bias = (1 << format[1] - 1) - 1
  return exponent == 0 and fraction * 2.0 ^ (1 - bias) or (1 + fraction) * 2.0 ^ (exponent - bias)
end

-- Every finite value, every tie and its two neighbours, and what each rounds to.
local function cases_of(format, neighbour)
  local given, rounded = {}, {}
  local function add(value, result)
    local count = #given
    given[count + 1], given[count + 2] = value, -value
    rounded[count + 1], rounded[count + 2] = result, -result
  end
  local overflow = format.saturates and value_of(format, format[3]) or INF
  for pattern = 0, format[3] do
    local low, high = value_of(format, pattern), value_of(format, pattern + 1)
    local tie, up = (low + high) / 2, pattern == format[3] and overflow or high
    add(low, low)
    add(tie, pattern % 2 == 0 and low or up)
    add(tie - (high - low) * neighbour, low)
    add(tie + (high - low) * neighbour, up)
  end
  add(3.4e38, overflow)
  add(INF, overflow)
  add(NAN, NAN)
  return given, rounded
end

local function assert_all(t, given, rounded, what)
  for i, value in ipairs(t:totable()) do
    local right = rounded[i]
    if 1 / value ~= 1 / right and (value == value or right == right) then
      lu.fail(("%s: %a became %a, not %a"):format(what, given[i], value, right))
    end
  end
end

function tests.test_every_value_and_tie_is_rounded_once()
  for dtype, format in pairs(FORMATS) do
    for source, neighbour in pairs { f32 = 0x1p-12, f64 = 0x1p-40 } do
      local given, rounded = cases_of(format, neighbour)
      local wide = typed(source, given)
      local function check(how, t) assert_all(t, given, rounded, source .. how .. dtype) end
      check(" to ", wide:to(dtype))
      check(" as a table of ", typed(dtype, given))
      check(" written to ", lf.empty({ #given }, { dtype = dtype }):copy(wide))
      check(" through ", lf.fuse(function() return wide:to(dtype):to "f64" end)())
      check(" and back from ", wide:to(dtype):to "f32")
    end
  end
end

function tests.test_arithmetic_in_bf16_is_that_of_f32_rounded()
  local x, y = lf.randn { 1000 }, lf.randn { 1000 }
  x[70], x[333], y[333], y[501] = 0 / 0, math.huge, math.huge, 3e38
  x, y = x:to "bf16", y:to "bf16"
  for _, name in ipairs { "sub", "mul", "div", "maximum", "neg", "abs", "floor", "sqrt" } do
    local is_binary = not pcall(lf[name], x)
    local function apply(a, b) return is_binary and lf[name](a, b) or lf[name](a) end
    lf.check(apply(x, y), apply(x:to "f32", y:to "f32"):to "bf16", { atol = 0, rtol = 0 })
  end
end

function tests.test_a_number_is_rounded_once()
  local number, right = 1 + 2 ^ -11 + 2 ^ -40, 1 + 2 ^ -10
  local one, yes = typed("f16", { 1 }), lf.tensor { true }
  expect.values(lf.full({ 1 }, number, { dtype = "f16" }), { right })
  expect.values(one:clone():fill(number), { right })
  expect.values(lf.arange(number, number, { dtype = "f16" }), { right })
  expect.values(one:clamp(number), { right })
  expect.values((one * 2):minimum(number), { right })
  expect.values(lf.where(yes, number, one), { right })
  expect.values(lf.where(yes, typed("f64", number), one), { right })
end

function tests.test_an_integer_is_rounded_once()
  for dtype, top in pairs { i32 = 30, i64 = 62 } do
    local tie = (1 << top) + (1 << top - 8)
    local given = { tie - 1, tie, tie + 1, 1 - tie, -tie, -tie - 1 }
    local low, high = 2.0 ^ top, 2.0 ^ top + 2.0 ^ (top - 7)
    local rounded = { low, low, high, -low, -low, -high }
    expect.values(typed(dtype, given):to "bf16", rounded)
    expect.values(typed("bf16", given), rounded)
    expect.values(lf.full({}, tie + 1, { dtype = "bf16" }), high)
  end
end

local function safetensors_of(kind, bytes)
  local header = ('{"t":{"dtype":"%s","shape":[%d],"data_offsets":[0,%d]}}'):format(
    kind, #bytes, #bytes)
  return ("<s8"):pack(header) .. bytes
end

function tests.test_every_byte_has_its_value()
  local bytes, path = {}, os.tmpname()
  for pattern = 0, 255 do bytes[pattern + 1] = string.char(pattern) end
  for _, dtype in ipairs { "f8_e4m3", "f8_e5m2", "i8" } do
    local format, patterns, values = FORMATS[dtype], {}, {}
    for pattern = 0, 255 do
      local size, value = pattern % 128, pattern < 128 and pattern or pattern - 256
      if format then
        local special = size == format[3] + 1 and not format.saturates and INF or NAN
        value = (size > format[3] and special or value_of(format, size)) * (value < 0 and -1 or 1)
      end
      patterns[pattern + 1], values[pattern + 1] = pattern, value
    end
    assert(io.open(path, "wb")):write(safetensors_of(dtype:upper(), table.concat(bytes))):close()
    local t = lf.load(path).t
    lu.assertEquals(t:dtype(), dtype)
    assert_all(t, patterns, values, dtype)
    for _, wider in ipairs { "f16", "bf16", "f32", "f64" } do
      assert_all(t:to(wider), patterns, values, dtype .. " to " .. wider)
      assert_all(t:to(wider):to(dtype), patterns, values, dtype .. " by way of " .. wider)
      assert_all(lf.load(path, { dtype = wider }).t, patterns, values, dtype .. " as " .. wider)
    end
  end
  os.remove(path)
end

function tests.test_i8_wraps_and_promotes()
  local t = typed("i8", { -128, -7, 0, 127 })
  expect.values(t + 1, { -127, -6, 1, -128 })
  expect.values(t // 2, { -64, -4, 0, 63 })
  expect.values(t % 5, { 2, 3, 0, 2 })
  expect.values(t:abs(), { -128, 7, 0, 127 })
  expect.values(t:lt(0), { true, true, false, false })
  expect.values(t:to "u8", { 128, 249, 0, 127 })
  expect.values(lf.tensor { -129.5, -1.9, 200 }:to "i8", { 127, -1, -56 })
  lu.assertEquals({ t:sum():item(), t:min():item(), t:argmax():item() }, { -8, -128, 4 })
  expect.values(t + typed("u8", { 255 }), { 127, 248, 255, 382 })
  expect.values(lf.arange(1, 3)[typed("i8", { -1, 1 })], { 3, 1 })
  expect.error(function() return typed("i8", { 128 }) end, "128 does not fit in i8")
end

function tests.test_arithmetic_on_8_bit_floats_gives_f32()
  for _, dtype in ipairs { "f8_e4m3", "f8_e5m2" } do
    local t = typed(dtype, { { 448, 448 }, { 1.5, -2 } })
    expect.plain_and_fused(function()
      return t * 1000, t:sum(2), t:mean(2), t:matmul(t), t:layer_norm(), t:norm(1)
    end, function(f)
      local results = { f() }
      for _, result in ipairs(results) do lu.assertEquals(result:dtype(), "f32") end
      expect.values(results[1], { { 448000, 448000 }, { 1500, -2000 } })
      expect.values(results[2], { 896, -0.5 })
      expect.values(results[4], { { 201376, 199808 }, { 669, 676 } })
    end)
    for _, moved in ipairs { t:t():clone(), t:max(1), t:tril(), t:flip(1), lf.cat { t, t } } do
      lu.assertEquals(moved:dtype(), dtype)
    end
    lu.assertEquals((t * typed("bf16", { 2 })):dtype(), "bf16")
    lu.assertTrue(lf.rand({ 1000 }, { dtype = dtype }):lt(1):all())
    lu.assertEquals(tostring(t[2]), "[ 1.5000, -2.0000]\n" .. dtype .. " [2] on " .. t:device())
  end
  lu.assertEquals(lf.cat { typed("f8_e4m3", { 1 }), typed("f8_e5m2", { 1 }) }:dtype(), "f16")
end

-- Each kernel packs bytes into words in its own way.
function tests.test_bytes_keep_their_values_in_every_kernel()
  for _, dtype in ipairs { "i8", "f8_e4m3", "f8_e5m2" } do
    for _, shape in ipairs { { 256, 512 }, { 67, 131 } } do
      local wide = lf.randint(shape, -8, 7, { dtype = "f32" })
      local t, identity = wide:to(dtype), lf.eye(shape[2])
      local function same(a, b) lu.assertTrue(a:to "f32":eq(b):all(), dtype) end
      same(t:t():contiguous(), wide:t())
      same(t[{ {}, { 2, -2 } }]:clone(), wide[{ {}, { 2, -2 } }])
      same(t:sum(1), wide:sum(1))
      same(t:min(2), wide:min(2))
      same(t:argmax(2), wide:argmax(2))
      same(t:index(1, { 5, 1 }), wide:index(1, { 5, 1 }))
      same(lf.fuse(function() return (wide:matmul(identity) + t - wide):to(dtype) end)(), wide)
    end
  end
end

function tests.test_the_checker_judges_8_bit_results()
  for _, dtype in ipairs { "f8_e4m3", "f8_e5m2" } do
    local function quantize(x) return (x * 3):to(dtype) end
    experiments.expect_verdicts({
      same = { quantize, "pass" },
      ["by way of bf16"] = { function(x) return (x * 3):to "bf16":to(dtype) end, "pass" },
      ["wrong scale"] = { function(x) return (x * 3.2):to(dtype) end, "fail" },
    }, { inputs = function() return lf.randn { 64, 256 } end, reference = quantize })
  end
  for _, dtype in ipairs { "i8", "f8_e4m3" } do
    local function layer(x, w) return lf.linear(x, w:to(x:dtype()) * 0.125) end
    experiments.expect_verdicts({
      same = { layer, "pass" },
      unsigned = { function(x, w) return layer(x, w:abs()) end, "fail" },
    }, {
      inputs = function()
        return lf.randn({ 4, 256 }, { dtype = "bf16" }), (lf.randn { 64, 256 } * 20):to(dtype)
      end,
      reference = layer,
    })
  end
end

return tests
