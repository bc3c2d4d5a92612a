-- Every elementwise operation and every cast, in each dtype, against references in plain Lua.
local files = require "support.files"
local lf = require "lunafuse"
local lu = require "luaunit"

local INF, NAN = math.huge, 0 / 0
local abs, exp, log = math.abs, math.exp, math.log

-- Significant bits, and the exponents of the least and the greatest normal values.
local FLOATS = {
  f16 = { bits = 11, least = -14, most = 15 },
  bf16 = { bits = 8, least = -126, most = 127 },
  f32 = { bits = 24, least = -126, most = 127 },
  f64 = { bits = 53, least = -1022, most = 1023 },
}
local INTEGERS = {
  u8 = { low = 0, high = 255 },
  i8 = { low = -128, high = 127 },
  i32 = { low = -(1 << 31), high = (1 << 31) - 1 },
  i64 = { low = math.mininteger, high = math.maxinteger },
}
local DTYPES = { "bool", "u8", "i8", "i32", "i64", "f16", "bf16", "f32", "f64" }

local function is_finite(x) return abs(x) < INF end
local function is_negative(x) return string.pack(">d", x):byte() >= 128 end
local function signed_like(x, sign) return is_negative(sign) and -abs(x) or abs(x) end
local function floor(x) return is_finite(x) and x // 1.0 or x end

local function round_to_even(x)
  if not is_finite(x) then return x end
  local below = floor(abs(x))
  local rest = abs(x) - below
  return signed_like(below + ((rest > 0.5 or rest == 0.5 and below % 2 == 1) and 1 or 0), x)
end

local function spacing(x, dtype)
  local format = FLOATS[dtype]
  local exponent = (string.unpack("i8", string.pack("d", x)) >> 52 & 0x7ff) - 1023
  return 2.0 ^ (math.max(exponent, format.least) + 1 - format.bits)
end

local function round_to(x, dtype)
  if not is_finite(x) then return x end
  local rounded = round_to_even(x / spacing(x, dtype)) * spacing(x, dtype)
  return abs(rounded) >= 2.0 ^ (FLOATS[dtype].most + 1) and signed_like(INF, x) or rounded
end

local function wrap(n, dtype)
  local range = INTEGERS[dtype]
  return (n - range.low & range.high - range.low) + range.low
end

local function special_values(dtype)
  if dtype == "bool" then return { false, true } end
  local range, format = INTEGERS[dtype], FLOATS[dtype]
  if range then
    local values = { range.low, range.low + 1, range.high - 1, range.high, range.high // 2 + 1 }
    for _, n in ipairs { 0, 1, 2, 3, 7, 100, -1, -2, -7, 257, 65520, (1 << 24) + 1, 1 << 32 } do
      values[#values + 1] = wrap(n, dtype)
    end
    return values
  end
  local largest = (2 - 2.0 ^ (1 - format.bits)) * 2.0 ^ format.most
  local sizes = { 0.0, spacing(0, dtype), 2.0 ^ format.least, 1e-3, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0 }
  local large = { 7.25, 19.0, 21.0, 88.0, 100.0, 300.0, 1000.0, largest, INF }
  table.move(large, 1, #large, #sizes + 1, sizes)
  local values = { NAN }
  for _, size in ipairs(sizes) do
    values[#values + 1] = round_to(size, dtype)
    values[#values + 1] = -round_to(size, dtype)
  end
  return values
end

-- Kahan's forms, in which the error of exp or of the addition cancels.
local function expm1(x)
  local u = exp(x)
  if u == 1 then return x end
  return abs(x) < 1 and (u - 1) * x / log(u) or u - 1
end

local function log1p(x)
  local u = 1 + x
  if u == 1 then return x end
  return abs(x) < 1 and log(u) * x / (u - 1) or log(u)
end

local function tanh(x)
  if abs(x) > 25 then return signed_like(1, x) end
  return signed_like(expm1(2 * abs(x)) / (expm1(2 * abs(x)) + 2), x)
end

-- A series near zero, and the continued fraction for erfc away from it.
local function erf(x)
  local size, rest = abs(x), 0
  if size > 6 then return signed_like(1, x) end
  for n = 400, 1, -1 do
    rest = size < 1 and (1 + rest) * 2 * x * x / (2 * n + 1) or n / 2 / (size + rest)
  end
  local weight = exp(-x * x) / math.sqrt(math.pi)
  return size < 1 and x * ((1 + rest) * 2 * weight) or signed_like(1 - weight / (size + rest), x)
end

-- As Python's. A quotient that overflows is infinite.
local function float_floor_div(a, b)
  if b == 0 then return a / b end
  local remainder = math.fmod(a, b)
  local borrow = remainder ~= 0 and (remainder < 0) ~= (b < 0) and 1 or 0
  return signed_like(round_to_even((a - remainder) / b) - borrow, a / b)
end

local function float_mod(a, b)
  local remainder = math.fmod(a, b)
  return remainder ~= 0 and (remainder < 0) ~= (b < 0) and remainder + b or remainder
end

local function integer_pow(base, exponent)
  if exponent < 0 then return abs(base) == 1 and (exponent % 2 == 0 and 1 or base) or 0 end
  if exponent == 0 then return 1 end
  local root = integer_pow(base, exponent // 2)
  return root * root * (exponent % 2 == 1 and base or 1)
end

local function keeping_nan(choose)
  return function(a, b) return (a ~= a or b ~= b) and NAN or choose(a, b) end
end

-- float, integer, bool  the references; `any` serves for all. An operation without `integer` gives
--                       f32 for integers, unless it has no `float` either.
-- call                  how to run it, if it is not lf[name](a, b)
-- inexact               may be a few units in the last place out; otherwise correctly rounded
-- cancels               is only that accurate relative to its argument
-- either_zero           may give 0 of either sign
-- divides               an integer b must not be 0
local OPERATIONS = {
  { "add", any = function(a, b) return a + b end, bool = function(a, b) return a or b end },
  { "sub", any = function(a, b) return a - b end },
  { "mul", any = function(a, b) return a * b end, bool = function(a, b) return a and b end },
  { "div", float = function(a, b) return a / b end },
  {
    "floor_div", divides = true, inexact = true,
    float = float_floor_div, integer = function(a, b) return a // b end,
  },
  { "mod", divides = true, float = float_mod, integer = function(a, b) return a % b end },
  { "pow", inexact = true, float = function(a, b) return a ^ b end, integer = integer_pow },
  { "neg", unary = true, any = function(a) return -a end },
  { "abs", unary = true, any = abs },
  { "sign", unary = true, any = function(a) return a > 0 and 1 or a < 0 and -1 or 0 end },
  { "floor", unary = true, float = floor, integer = math.floor },
  { "ceil", unary = true, float = function(a) return -floor(-a) end, integer = math.ceil },
  { "round", unary = true, float = round_to_even, integer = math.floor },
  {
    "minimum", either_zero = true,
    any = keeping_nan(math.min), bool = function(a, b) return a and b end,
  },
  {
    "maximum", either_zero = true,
    any = keeping_nan(math.max), bool = function(a, b) return a or b end,
  },
  {
    "where", call = function(a, b) return lf.where(a:ne(0), b, a) end,
    any = function(a, b) return a ~= 0 and b or a end, bool = function(a, b) return a and b end,
  },

  { "sqrt", unary = true, float = math.sqrt },
  { "rsqrt", unary = true, inexact = true, float = function(a) return 1 / math.sqrt(a) end },
  { "exp", unary = true, inexact = true, float = exp },
  { "expm1", unary = true, inexact = true, float = expm1 },
  { "log", unary = true, inexact = true, float = log },
  { "log1p", unary = true, inexact = true, float = log1p },
  { "sin", unary = true, inexact = true, float = math.sin },
  { "cos", unary = true, inexact = true, float = math.cos },
  { "tanh", unary = true, inexact = true, float = tanh },
  { "erf", unary = true, inexact = true, float = erf },

  { "relu", unary = true, either_zero = true, any = function(a) return a < 0 and 0 or a end },
  { "leaky_relu", float = function(a, slope) return a > 0 and a or a * slope end },
  {
    "elu", inexact = true, call = function(a) return lf.elu(a, 1.5) end,
    float = function(a) return a > 0 and a or 1.5 * expm1(a) end,
  },
  { "sigmoid", unary = true, inexact = true, float = function(a) return 1 / (1 + exp(-a)) end },
  { "silu", unary = true, inexact = true, float = function(a) return a / (1 + exp(-a)) end },
  {
    "softplus", unary = true, inexact = true,
    float = function(a) return a > 20 and a or log1p(exp(a)) end,
  },
  { "mish", unary = true, inexact = true, float = function(a) return a * tanh(log1p(exp(a))) end },
  {
    "gelu", unary = true, inexact = true, cancels = true,
    float = function(a) return a / 2 * (1 + erf(a / math.sqrt(2))) end,
  },
  {
    "gelu_tanh", inexact = true, cancels = true,
    call = function(a) return lf.gelu(a, { approximate = "tanh" }) end,
    float = function(a)
      return a / 2 * (1 + tanh(math.sqrt(2 / math.pi) * (a + 0.044715 * a ^ 3)))
    end,
  },

  { "eq", test = function(a, b) return a == b end },
  { "ne", test = function(a, b) return a ~= b end },
  { "lt", test = function(a, b) return a < b end },
  { "le", test = function(a, b) return a <= b end },
  { "gt", test = function(a, b) return a > b end },
  { "ge", test = function(a, b) return a >= b end },
  { "isnan", unary = true, test = function(a) return a ~= a end },
  { "isfinite", unary = true, test = is_finite },

  { "band", integer = function(a, b) return a & b end, bool = function(a, b) return a and b end },
  { "bor", integer = function(a, b) return a | b end, bool = function(a, b) return a or b end },
  { "bxor", integer = function(a, b) return a ~ b end, bool = function(a, b) return a ~= b end },
}

local function as_number(x) return x == true and 1 or x == false and 0 or x end

-- The reference for inputs of a dtype, and the result's dtype; nothing if it is not defined.
local function reference_for(op, dtype)
  if op.test then
    return function(a, b) return op.test(as_number(a), as_number(b)) end, "bool"
  elseif dtype == "bool" then
    return op.bool, "bool"
  end
  local float, integer = op.float or op.any, op.integer or op.any
  if INTEGERS[dtype] and integer then
    return function(a, b) return wrap(integer(a, b), dtype) end, dtype
  end
  local result_dtype = FLOATS[dtype] and dtype or "f32"
  return float and function(a, b)
    a, b = round_to(a * 1.0, result_dtype), round_to(b * 1.0, result_dtype)
    return round_to((op.unary and float(a) or float(a, b)) * 1.0, result_dtype)
  end, result_dtype
end

local function agrees(op, dtype, actual, expected, a)
  if not FLOATS[dtype] then return actual == expected end
  if expected ~= expected then return actual ~= actual end
  if actual == expected then
    return op.either_zero or op.cancels or is_negative(actual) == is_negative(expected)
  end
  if not op.inexact or not is_finite(expected) then return false end
  -- 16-bit results are rounded from f32. An intermediate that leaves its range costs tiny results.
  local wide = FLOATS[dtype].bits > 11
  local computed = wide and dtype or "f32"
  local tolerance = (wide and 6 or 1) * spacing(expected, dtype)
  if op.cancels then tolerance = tolerance + 2 * spacing(a * 1.0, computed) end
  if abs(a) >= 100 and abs(expected) < 1 then
    tolerance = tolerance + 2.0 ^ FLOATS[computed].least
  end
  return abs(actual - expected) <= tolerance
end

local function show(x) return math.type(x) == "float" and ("%.17g"):format(x) or tostring(x) end

-- Every pair of the values, with a second list of b in which 1 stands in for an integer 0.
local function pairs_of(values)
  local as, bs, divisors = {}, {}, {}
  for _, a in ipairs(values) do
    for _, b in ipairs(values) do
      as[#as + 1], bs[#bs + 1] = a, b
      divisors[#as] = math.type(b) == "integer" and b == 0 and 1 or b
    end
  end
  return as, bs, divisors
end

local run_together = lf.fuse(function(ops, a, b, divisor)
  local results = {}
  for i, op in ipairs(ops) do
    local call = op.call or lf[op[1]]
    results[i] = op.unary and call(a) or call(a, op.divides and divisor or b)
  end
  return results
end)

local function check_operations(dtype)
  local ops, wrong, options = {}, {}, { dtype = dtype }
  for _, op in ipairs(OPERATIONS) do
    ops[#ops + 1] = reference_for(op, dtype) and op or nil
  end
  local as, bs, divisors = pairs_of(special_values(dtype))
  local results =
    run_together(ops, lf.tensor(as, options), lf.tensor(bs, options), lf.tensor(divisors, options))
  for i, op in ipairs(ops) do
    local reference, result_dtype = reference_for(op, dtype)
    lu.assertEquals(results[i]:dtype(), result_dtype, op[1])
    for j, actual in ipairs(results[i]:totable()) do
      local a, b = as[j], (op.divides and divisors or bs)[j]
      local expected = reference(a, b)
      if not agrees(op, result_dtype, actual, expected, a) then
        local text = "%s(%s, %s) is %s, not %s"
        wrong[#wrong + 1] = text:format(op[1], show(a), show(b), show(actual), show(expected))
        break
      end
    end
  end
  lu.assertEquals(wrong, {})
end

-- Floats truncate and saturate, and NaN becomes 0; bytes then wrap from i32.
local function cast(x, dtype)
  x = as_number(x)
  if dtype == "bool" then return x ~= 0 end
  if FLOATS[dtype] then return round_to(x * 1.0, dtype) end
  if math.type(x) == "float" then
    local range = INTEGERS[dtype == "i64" and "i64" or "i32"]
    if x ~= x then return 0 end
    x = x >= range.high and range.high or x <= range.low and range.low or math.modf(x)
    x = math.tointeger(x)
  end
  return wrap(x, dtype)
end

-- Ties, and the edges of each narrower type.
local CAST_EDGES = {
  1 + 2 ^ -8, 1 + 3 * 2 ^ -8, 1 + 2 ^ -11, 1 + 3 * 2 ^ -11, 1 + 2 ^ -24, 1 + 3 * 2 ^ -24, 2 ^ -25,
  3 * 2 ^ -25, 2 ^ -134, 2 ^ -150, 0.999, 255.5, 256.0, 65519.0, 65520.0, 2 ^ 31 - 128, 2 ^ 31 - 1,
  2 ^ 31, 2 ^ 32, 2 ^ 63 - 2 ^ 39, 2 ^ 63, 2 ^ 128 - 2 ^ 119, 2 ^ 128 - 2 ^ 103,
}

local cast_to_all = lf.fuse(function(t)
  local results = {}
  for _, dtype in ipairs(DTYPES) do
    results[dtype] = t:to(dtype)
  end
  return results
end)

local function check_casts(from)
  local values = special_values(from)
  for _, edge in ipairs(FLOATS[from] and CAST_EDGES or {}) do
    values[#values + 1] = round_to(edge, from)
    values[#values + 1] = round_to(-edge, from)
  end
  for dtype, result in pairs(cast_to_all(lf.tensor(values, { dtype = from }))) do
    lu.assertEquals(result:dtype(), dtype)
    for i, actual in ipairs(result:totable()) do
      local expected = cast(values[i], dtype)
      local text = "%s as %s is %s, not %s"
      text = text:format(show(values[i]), dtype, show(actual), show(expected))
      lu.assertTrue(agrees({}, dtype, actual, expected), text)
    end
  end
end

local tests = {}

for _, dtype in ipairs(DTYPES) do
  tests["test_operations_on_" .. dtype] = function() check_operations(dtype) end
  tests["test_casts_from_" .. dtype] = function() check_casts(dtype) end
end

function tests.test_every_row_of_the_table_has_a_reference()
  local source = files.read(files.in_repository "kernels/ops.def")
  local rows, covered = {}, {}
  for name in source:gmatch("\nOP%([%u%d_]+,%s*([%w_]+)") do
    rows[#rows + 1] = name
  end
  for i, op in ipairs(OPERATIONS) do
    covered[i] = op[1]
  end
  lu.assertItemsEquals(covered, rows)
end

function tests.test_exp_is_accurate_over_its_whole_range()
  local x = lf.arange(-110, 90, 0.0037)
  local results = x:exp():totable()
  for i, a in ipairs(x:totable()) do
    local expected = exp(a)
    if round_to(expected, "f32") == INF then
      lu.assertEquals(results[i], INF)
    else
      lu.assertAlmostEquals(results[i], expected, 2 * spacing(expected, "f32"))
    end
  end
end

-- Where the quotient rounds up to a whole number, a naive remainder has the wrong sign.
function tests.test_remainders_are_exact_beside_multiples_of_the_divisor()
  math.randomseed(7)
  for _, dtype in ipairs { "f32", "f64" } do
    local as, bs = {}, {}
    for i = 1, 3000 do
      bs[i] = round_to((math.random() - 0.5) * 2.0 ^ math.random(-40, 40), dtype)
      local multiple = round_to(bs[i] * math.floor(2 ^ (math.random() * 60)), dtype)
      as[i] = (multiple + math.random(-1, 1) * spacing(multiple, dtype)) * (i % 2 * 2 - 1)
    end
    local a, b = lf.tensor(as, { dtype = dtype }), lf.tensor(bs, { dtype = dtype })
    as = a:totable()
    for i, actual in ipairs((a % b):totable()) do
      lu.assertEquals(actual, round_to(float_mod(as[i], bs[i]), dtype))
    end
  end
end

return tests
