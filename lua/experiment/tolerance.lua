-- How far a result may be from what was expected.
local arguments = require "arguments"
local core = require "core"

local lf = core.functions

local tolerance = { EXACT = { rtol = 0.0, atol = 0.0, rounds = false } }

---@class Precision a float dtype's defaults
---@field rtol number
---@field outlier_factor number?
---@field bias number? how far the values as a whole may be too large or too small
---@field faint number times rtol: the share of a usual element that rounding may wipe out
---@field underflow number below this, a formula's intermediate values may be flushed to zero

-- In f32 this passes any order of summation, and fails TF32 and half precision. Rounding errors
-- have a long tail: of a million long sums, a few are ten times as far off as most. So where the
-- errors as a whole are well within their allowance, outliers may go beyond it.
-- A constant or a sum that is rounded once biases a result by up to 2^-8 in bf16 and 2^-11 in f16.
-- Tensor cores truncate f32 to TF32, which makes a product 7e-4 too small.
---@type table<DType|"tf32", Precision>
local PRECISIONS = {
  f64 = { rtol = 1e-12, outlier_factor = 4, faint = 0.02, underflow = 0x1p-996 },
  f32 = { rtol = 5e-5, outlier_factor = 4, faint = 0.02, underflow = 0x1p-100 },
  tf32 = { rtol = 2e-3, outlier_factor = 4, bias = 2.5e-3, faint = 1, underflow = 0x1p-100 },
  f16 = { rtol = 4e-3, bias = 1e-3, faint = 1, underflow = 0x1p-14 },
  bf16 = { rtol = 3e-2, bias = 6e-3, faint = 1, underflow = 0x1p-100 },
  -- These are only stored, so a value may be the neighbour of the right one and no more.
  f8_e4m3 = { rtol = 0.125, bias = 1e-2, faint = 1, underflow = 0x1p-6 },
  f8_e5m2 = { rtol = 0.25, bias = 2e-2, faint = 1, underflow = 0x1p-14 },
}
-- Masks fill with -1e4 or less, and with a few times that where several are added. A fill is far
-- from all other values.
local LEAST_FILL, FEWEST_FILLED, MOST_MASKS, FILL_GAP = 9e3, 4, 4, 100
local COARSE_FACTOR, COARSEST, SENSITIVITY_FACTOR = 100, 0.5, 16

---@class GivenTolerance: Tolerance
---@field precision LowerPrecision? that the candidate owns up to

---@class Bounds an element may be off by atol + rtol * |expected|
---@field rtol number
---@field atol number|Tensor
---@field rounds boolean whether the expected value, rounded to the dtype, is always right
---@field outlier_factor number?
---@field bias number?
---@field precision Precision? of a float
---@field coarse_rtol number? of the bounds for small elements, if there are any

---@param t Tensor
---@return Tensor # f64, with 0 for NaN and Inf
function tolerance.finite_size(t)
  t = t:to "f64"
  return lf.where(t:isfinite(), t:abs(), 0)
end

---@type fun(expected: Tensor): Tensor, Tensor
local measure_scale = lf.fuse(function(expected)
  local size = tolerance.finite_size(expected)
  local largest = size:max():clamp(0x1p-1022) -- dividing by it keeps the squares finite
  return (((size / largest) ^ 2):sum() / size:gt(0):sum():clamp(1)):sqrt() * largest, largest
end)

---Gives the values with 0 for a mask's fill, and whether that is what the largest ones are.
---@type fun(expected: Tensor, largest: number): Tensor, Tensor
local remove_fill = lf.fuse(function(expected, largest)
  local filled = expected:isfinite() & expected:le(-largest / MOST_MASKS)
  local rest = lf.where(filled, 0, expected)
  local size = tolerance.finite_size(rest):max()
  return rest, filled:sum():ge(FEWEST_FILLED) & size:gt(0) & size:le(largest / FILL_GAP)
end)

---The root mean square of the elements that are finite and not zero. Zeros are left out because a
---ReLU or a mask makes them without making the rounding errors of the rest any smaller. A mask's
---fill, such as -1e9, is left out too, or anything would pass for the rest.
---@param expected Tensor
---@return number scale
---@return Tensor values those that count, and zeros
function tolerance.scale(expected)
  if expected:numel() == 0 then
    return 0, expected
  end
  local scale, largest = measure_scale(expected)
  local size = largest:item() --[[@as number]]
  if size >= LEAST_FILL and arguments.is_float(expected) then
    local rest, is_masked = remove_fill(expected, size)
    if is_masked:item() then
      scale, expected = measure_scale(rest), rest
    end
  end
  local value = scale:item() --[[@as number]]
  return value, expected
end

---@param given Tolerance
function tolerance.check(given)
  for _, key in ipairs { "rtol", "atol" } do
    local value = given[key] or 0
    if value < 0 or value ~= value then
      arguments.fail("%s must be 0 or more, not %s", key, core.describe(value))
    end
  end
end

---@param dtype DType
---@param declared LowerPrecision?
---@return Precision? precision the coarser of the two, if the dtype is a float
local function precision_of(dtype, declared)
  local own, lower = PRECISIONS[dtype], PRECISIONS[declared]
  return own and lower and lower.rtol > own.rtol and lower or own
end

---Scaling with the output is what fails zeros where the answer is tiny.
---@param given GivenTolerance|Tolerance
---@param dtype DType of the result
---@param scale number
---@return Bounds
function tolerance.bounds(given, dtype, scale)
  local precision = precision_of(dtype, given.precision)
  local default = precision and precision.rtol or 0
  local rtol, atol = given.rtol, given.atol
  if precision ~= PRECISIONS[dtype] then -- what the script gives is meant for full precision
    rtol = rtol and rtol > default and rtol or nil
    atol = atol and atol > (rtol or default) * scale and atol or nil
  end
  local bounds = { rtol = (rtol or default) + 0.0, rounds = false, precision = precision }
  bounds.atol = (atol or bounds.rtol * scale) + 0.0
  if precision and not atol then
    bounds.coarse_rtol = math.max(bounds.rtol, math.min(COARSE_FACTOR * bounds.rtol, COARSEST))
    bounds.rounds = not rtol
    bounds.outlier_factor = bounds.rounds and precision.outlier_factor or nil
    bounds.bias = bounds.rounds and precision.bias or nil
  end
  return bounds
end

---@type fun(values: Tensor, size: number): Tensor
local count_over = lf.fuse(function(values, size)
  return tolerance.finite_size(values):gt(size):sum()
end)

---The upper quartile of the sizes that count, rounded up to a power of two.
---@param expected Tensor
---@return number
local function usual_size(expected)
  local _, values = tolerance.scale(expected)
  local quarter, below, above = count_over(values, 0.0):item() / 4, -1075, 1023
  while above - below > 1 do
    local middle = (below + above) // 2
    if count_over(values, 2.0 ^ middle):item() > quarter then
      below = middle
    else
      above = middle
    end
  end
  return 2.0 ^ above
end

---The scale of an output that spans many orders of magnitude is that of its few largest elements.
---These bounds ask that the others be roughly right too, down to where formulas such as 1 + erf(x)
---lose all their digits. An element that is small because large terms cancel has none either, and
---only the reference's sensitivity tells which those are.
---@param bounds Bounds
---@param expected Tensor
---@param sensitivity Tensor? how far rounding moves each element
---@return Bounds
function tolerance.for_small_elements(bounds, expected, sensitivity)
  local precision = bounds.precision --[[@as Precision]]
  local share = bounds.rtol * (sensitivity and precision.faint or 1)
  local floor = math.max(share * usual_size(expected), precision.underflow)
  return {
    rtol = bounds.coarse_rtol,
    atol = sensitivity and sensitivity * SENSITIVITY_FACTOR + floor or floor,
    rounds = bounds.rounds,
  }
end

return tolerance
