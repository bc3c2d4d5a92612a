-- Tensors given by a formula of their coordinates, so that expected values come from plain Lua.
local lf = require "lunafuse"
local lu = require "luaunit"

local formula = {}

formula.DTYPES = { "bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64" }

-- Calls visit(coordinates...) in row-major order.
function formula.each(shape, visit)
  local at, rank = {}, #shape
  for d = 1, rank do
    at[d] = 1
  end
  repeat
    visit(table.unpack(at))
    local d = rank
    while d > 0 and at[d] == shape[d] do
      at[d], d = 1, d - 1
    end
    if d > 0 then
      at[d] = at[d] + 1
    end
  until d == 0
end

-- Irregular integers in [0, limit). The default limit keeps them exact in every dtype but bool.
function formula.noise(seed, limit)
  return function(...)
    local hash = seed
    for d = 1, select("#", ...) do
      hash = (hash ~ hash >> 29) * 0x5851f42d4c957f2d + select(d, ...) * 0x9e3779b97f4a7c15
    end
    return ((hash ~ hash >> 31) * 0x2545f4914f6cdd1d >> 33) % (limit or 100)
  end
end

-- `skip` elements come before the tensor in its storage, to misalign it.
function formula.tensor(shape, value, dtype, skip)
  skip = skip or 0
  local flat, count = {}, skip
  for i = 1, skip do
    flat[i] = 0
  end
  formula.each(shape, function(...)
    count = count + 1
    flat[count] = value(...)
  end)
  return lf.tensor(flat, { dtype = dtype }):narrow(1, skip + 1, count - skip):reshape(shape)
end

-- The tolerance is relative to the expected value, or to 1 if that is larger.
function formula.check(tensor, shape, value, tolerance, label)
  lu.assertEquals(tensor:shape(), shape, label)
  local flat, count = tensor:reshape { -1 }:totable(), 0
  formula.each(shape, function(...)
    count = count + 1
    local actual, expected = flat[count], value(...)
    if type(actual) == "boolean" and type(expected) == "number" then
      actual = actual and 1 or 0
    end
    if actual == expected or (actual ~= actual and expected ~= expected) then
      return
    end
    if tolerance and math.abs(actual - expected) / math.max(1, math.abs(expected)) <= tolerance then
      return
    end
    lu.fail(
      ("%s %s [%s]: at {%s} expected %s, got %s"):format(
        label or "",
        tensor:dtype(),
        table.concat(shape, ", "),
        table.concat({ ... }, ", "),
        expected,
        actual
      )
    )
  end)
end

function formula.skip_without_gpu()
  lu.skipIf(lf.device() == "cpu", "needs a GPU")
end

return formula
