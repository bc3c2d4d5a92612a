-- One element of the plain-Lua reference: an f64 value, and a radius within which any honest
-- implementation's value lies. Small multiples of 1/16 add and multiply without rounding, so most
-- cells have a radius of 0 and must match exactly, in every dtype and in any order of summation.
local cell = {}

local GRID, LARGEST, LOOSEST = 16, 1024, 0.1
local BITS = { f16 = 11, bf16 = 8, f32 = 24, f64 = 53 }

-- Raised for whatever is an error, or has no single right answer; the generator then tries again.
cell.UNSUITABLE = {}

function cell.require(condition)
  if not condition then error(cell.UNSUITABLE) end
end

function cell.is_float(dtype) return BITS[dtype] ~= nil end

local function on_grid(value) return value * GRID % 1 == 0 end

local function arithmetic_error(dtype) return 2.0 ^ -math.max(BITS[dtype], BITS.f32) end

-- To nearest, ties to even: adding a large enough number makes f64 do just that.
local function round(value, dtype)
  if value == 0 or dtype == "f64" then return value end
  local exponent = 0
  while 2.0 ^ exponent <= math.abs(value) do exponent = exponent + 1 end
  local shift = 1.5 * 2.0 ^ (exponent - BITS[dtype] + 52)
  return value + shift - shift
end

local function new_integer(dtype, value)
  if dtype == "bool" then return { value = value ~= 0 and 1 or 0, radius = 0 } end
  return { value = dtype == "u8" and value % 256 or value, radius = 0 }
end

-- A result, whose radius grows if it may have been rounded.
function cell.new(dtype, value, radius, approximate)
  local size = math.abs(value)
  cell.require(size <= LARGEST)
  if not cell.is_float(dtype) then return new_integer(dtype, value) end
  if approximate or radius > 0 or not on_grid(value) or round(value, dtype) ~= value then
    radius = radius + 2.0 ^ -BITS[dtype] * 2 * (size + radius)
      + 16 * arithmetic_error(dtype) * (size + 1)
  end
  cell.require(radius <= LOOSEST * math.max(1, size))
  return { value = value, radius = radius }
end

-- As `to` and writes do: these always round.
function cell.cast(from, dtype)
  if cell.is_float(dtype) then
    return cell.new(dtype, from.radius == 0 and round(from.value, dtype) or from.value, from.radius)
  end
  cell.require(from.radius == 0 and (dtype ~= "u8" or from.value >= 0 and from.value < 256))
  return new_integer(dtype, dtype == "bool" and from.value or (math.modf(from.value)))
end

-- As promotion does: to a float type with or without rounding, to others only without change.
function cell.promote(from, dtype)
  local to = cell.new(dtype, from.value, from.radius)
  cell.require(to.value == from.value)
  return to
end

local ZERO, CENTRE, CORNERS = { value = 0, radius = 0 }, { 0 }, { -1, 1 }

-- f(a, b, c), and how far it strays at the corners of the inputs' ranges.
function cell.apply(f, a, b, c)
  b, c = b or ZERO, c or ZERO
  local value, radius = f(a.value, b.value, c.value), 0
  if a.radius + b.radius + c.radius == 0 then return value, 0 end
  for _, i in ipairs(a.radius > 0 and CORNERS or CENTRE) do
    for _, j in ipairs(b.radius > 0 and CORNERS or CENTRE) do
      for _, k in ipairs(c.radius > 0 and CORNERS or CENTRE) do
        local corner = f(a.value + i * a.radius, b.value + j * b.radius, c.value + k * c.radius)
        cell.require(corner == corner)
        radius = math.max(radius, math.abs(corner - value))
      end
    end
  end
  -- Inputs that are in doubt keep the result in doubt, which rules out ties and discontinuities.
  return value, radius + 2.0 ^ -60
end

-- The sum of `terms`, taken in any order.
function cell.sum(dtype, terms)
  local value, radius, size, exact = 0, 0, 0, true
  for _, term in ipairs(terms) do
    value, radius, size = value + term.value, radius + term.radius, size + math.abs(term.value)
    exact = exact and term.radius == 0 and on_grid(term.value)
  end
  if cell.is_float(dtype) and (not exact or size > 4 * LARGEST) then
    radius = radius + math.max(#terms, 64) * arithmetic_error(dtype) * size
  end
  return cell.new(dtype, value, radius)
end

return cell
