-- Whether a result matches what was expected. The work stays on the device.
local arguments = require "arguments"
local core = require "core"

local lf = core.functions

local comparison = {}

-- In f32 this passes any order of summation, and fails TF32 and half precision.
local RELATIVE_TOLERANCE = { f64 = 1e-12, f32 = 5e-5, f16 = 4e-3, bf16 = 3e-2 }
-- Rounding errors have a long tail: of a million long sums, a few are ten times as far off as most.
-- So where the errors as a whole are well within their allowance, single ones may go beyond it.
local OUTLIER_FACTOR, TYPICAL_SHARE = { f32 = 4, f64 = 4 }, 0.5
-- Masks fill with -1e4 or less, and with a few times that where several are added. A fill is far
-- from all other values.
local LEAST_FILL, FEWEST_FILLED, MOST_MASKS, FILL_GAP = 9e3, 4, 4, 100

---@class Bounds an element may be off by atol + rtol * |expected|
---@field rtol number
---@field atol number
---@field rounds boolean whether the expected value, rounded to the dtype, is always right
---@field outlier_factor number?

---@param t Tensor
---@return Tensor # f64, with 0 for NaN and Inf
function comparison.finite_size(t)
  t = t:to "f64"
  return lf.where(t:isfinite(), t:abs(), 0)
end

---@type fun(expected: Tensor): Tensor, Tensor
local measure_scale = lf.fuse(function(expected)
  local size = comparison.finite_size(expected)
  local largest = size:max():clamp(0x1p-1022) -- dividing by it keeps the squares finite
  return (((size / largest) ^ 2):sum() / size:gt(0):sum():clamp(1)):sqrt() * largest, largest
end)

---Gives the values with 0 for a mask's fill, and whether that is what the largest ones are.
---@type fun(expected: Tensor, largest: number): Tensor, Tensor
local remove_fill = lf.fuse(function(expected, largest)
  local filled = expected:isfinite() & expected:le(-largest / MOST_MASKS)
  local rest = lf.where(filled, 0, expected)
  local size = comparison.finite_size(rest):max()
  return rest, filled:sum():ge(FEWEST_FILLED) & size:gt(0) & size:le(largest / FILL_GAP)
end)

---The root mean square of the elements that are finite and not zero. Zeros are left out because a
---ReLU or a mask makes them without making the rounding errors of the rest any smaller. A mask's
---fill, such as -1e9, is left out too, or anything would pass for the rest.
---@param expected Tensor
---@return number
function comparison.scale(expected)
  if expected:numel() == 0 then
    return 0
  end
  local scale, largest = measure_scale(expected)
  local size = largest:item() --[[@as number]]
  if size >= LEAST_FILL and arguments.is_float(expected) then
    local rest, is_masked = remove_fill(expected, size)
    scale = is_masked:item() and measure_scale(rest) or scale
  end
  return scale:item() --[[@as number]]
end

---@param tolerance Tolerance
function comparison.check_tolerance(tolerance)
  for _, key in ipairs { "rtol", "atol" } do
    local value = tolerance[key] or 0
    if value < 0 or value ~= value then
      arguments.fail("%s must be 0 or more, not %s", key, core.describe(value))
    end
  end
end

---Scaling with the output is what fails zeros where the answer is tiny.
---@param tolerance Tolerance
---@param dtype DType of the result
---@param scale number
---@return Bounds
function comparison.bounds(tolerance, dtype, scale)
  local rtol = tolerance.rtol or RELATIVE_TOLERANCE[dtype] or 0
  local rounds = RELATIVE_TOLERANCE[dtype] ~= nil and not tolerance.rtol and not tolerance.atol
  return {
    rtol = rtol + 0.0,
    atol = (tolerance.atol or rtol * scale) + 0.0,
    rounds = rounds,
    outlier_factor = rounds and OUTLIER_FACTOR[dtype] or nil,
  }
end

---@param actual Tensor
---@param expected Tensor
---@param bounds Bounds
---@return Tensor distance
---@return Tensor share of the allowance that each element takes: over 1 where it is wrong
local function deviations(actual, expected, bounds)
  local same = actual:eq(expected) | (actual:isnan() & expected:isnan())
  local distance = (actual:to "f64" - expected:to "f64"):abs()
  distance = lf.where(same, 0, lf.where(distance:isnan(), math.huge, distance))
  if bounds.rounds then -- as where the dtype overflows or underflows
    same = same | actual:eq(expected:to(actual:dtype()))
  end
  -- It is NaN for large integers that f64 cannot tell apart, and for Inf over Inf.
  local share = distance / (comparison.finite_size(expected) * bounds.rtol + bounds.atol)
  return distance, lf.where(same, 0, lf.where(share:isnan(), math.huge, share))
end

---@type fun(actual: Tensor, expected: Tensor, bounds: Bounds): Tensor, Tensor
local measure = lf.fuse(function(actual, expected, bounds)
  local distance, share = deviations(actual, expected, bounds)
  return share:gt(1):sum(), distance:max()
end)

---Gives the place of the worst element, and whether the wrong ones are only outliers.
---@type fun(actual: Tensor, expected: Tensor, bounds: Bounds): Tensor, Tensor
local investigate = lf.fuse(function(actual, expected, bounds)
  local distance, share = deviations(actual, expected, bounds)
  local typical = ((share ^ 2):sum() / share:gt(0):sum()):sqrt()
  local excused = share:max():le(bounds.outlier_factor or 0) & typical:le(TYPICAL_SHARE)
  return lf.where(share:gt(1), distance, -1):argmax(), excused
end)

---@param t Tensor
---@param position integer in row-major order
---@return integer[]
local function index_of(t, position)
  local index, rest = {}, position - 1
  for d = t:dim(), 1, -1 do
    index[d], rest = rest % t:size(d) + 1, rest // t:size(d)
  end
  return index
end

---@param actual Tensor
---@param expected Tensor
---@param bounds Bounds
---@return Comparison
function comparison.within(actual, expected, bounds)
  if not arguments.same_shape(actual, expected) then
    local shapes = { arguments.shape_text(actual), arguments.shape_text(expected) }
    local reason = ("the shape is %s, not %s"):format(table.unpack(shapes))
    return { reason = reason, max_diff = math.huge, mismatches = expected:numel() }
  elseif actual:numel() == 0 then
    return { max_diff = 0, mismatches = 0 }
  end
  expected = expected:to(actual:device())
  local mismatches, max_diff = measure(actual, expected, bounds)
  local stats = { mismatches = mismatches:item(), max_diff = max_diff:item() }
  if stats.mismatches == 0 then
    return stats
  end
  local worst, excused = investigate(actual, expected, bounds)
  if excused:item() then
    stats.mismatches = 0
  else
    local index = index_of(actual, worst:item() --[[@as integer]])
    stats.index, stats.actual, stats.expected = index, actual[index], expected[index]
    local values = ("is %s and should be %s"):format(
      stats.actual ~= stats.actual and "nan" or stats.actual,
      stats.expected ~= stats.expected and "nan" or stats.expected
    )
    local where = ("%d of %d elements differ; the worst, at [%s], "):format(
      stats.mismatches,
      actual:numel(),
      table.concat(index, ", ")
    )
    stats.reason = (#index > 0 and where or "the value ") .. values
  end
  return stats
end

---In f64, unless they are whole numbers for an i64 result, which f64 might round.
---@param values table|number
---@param actual Tensor
---@return Tensor
local function as_tensor(values, actual)
  local floats = lf.tensor(values, { dtype = "f64", device = actual:device() })
  if actual:dtype() ~= "i64" then
    return floats
  end
  local fits, integers = pcall(lf.tensor, values, { dtype = "i64", device = actual:device() })
  return fits and integers:to("f64"):eq(floats):all() and integers or floats
end

---@param actual Tensor
---@param expected Tensor|table|number
---@param tolerance? Tolerance
---@return boolean ok, Comparison stats
function comparison.compare(actual, expected, tolerance)
  arguments.tensor(actual, "argument 1")
  tolerance = arguments.options(tolerance, { rtol = "number", atol = "number" })
  comparison.check_tolerance(tolerance)
  if not core.is_tensor(expected) then
    expected = as_tensor(expected --[[@as table]], actual)
  end
  ---@cast expected Tensor
  local scale = tolerance.atol and 0 or comparison.scale(expected)
  local stats =
    comparison.within(actual, expected, comparison.bounds(tolerance, actual:dtype(), scale))
  return not stats.reason, stats
end

---@param actual Tensor
---@param expected Tensor|table|number
---@param tolerance? Tolerance
---@return Comparison
function comparison.check(actual, expected, tolerance)
  local ok, stats = comparison.compare(actual, expected, tolerance)
  if not ok then
    arguments.fail("%s", stats.reason)
  end
  return stats
end

return comparison
