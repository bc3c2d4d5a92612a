-- Whether a result matches what was expected. The work stays on the device.
local arguments = require "arguments"
local bias = require "experiment.bias"
local core = require "core"
local text = require "report.text"
local tolerance = require "experiment.tolerance"

local lf = core.functions

local comparison = {}

-- Outliers are excused if the errors as a whole take no more than this of their allowance.
local TYPICAL_SHARE = 0.5
-- A few elements in any output are small by chance, and so have few right digits.
local LOST_SHARE, LOST_BY_CHANCE = 0.02, 2
local SAMPLE_SIZE = 1 << 13
-- For fewer elements, saving memory is not worth the kernels that it takes.
comparison.MANY_ELEMENTS = 1 << 17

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
  local share = distance / (tolerance.finite_size(expected) * bounds.rtol + bounds.atol)
  return distance, lf.where(same, 0, lf.where(share:isnan(), math.huge, share))
end

---Gives how many are wrong, the largest distance, and how many are not even roughly right.
---@type fun(actual: Tensor, expected: Tensor, bounds: Bounds): Tensor, Tensor, Tensor
local measure = lf.fuse(function(actual, expected, bounds)
  local distance, share = deviations(actual, expected, bounds)
  local lost = distance:gt(tolerance.finite_size(expected) * (bounds.coarse_rtol or 0.0))
  return share:gt(1):sum(), distance:max(), lost:sum()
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
---@return Comparison stats, integer lost
local function count_mismatches(actual, expected, bounds)
  local mismatches, max_diff, lost = measure(actual, expected, bounds)
  local count = lost:item() --[[@as integer]]
  return { mismatches = mismatches:item(), max_diff = max_diff:item() }, count
end

---Says where the mismatches are, unless they are only outliers.
---@param stats Comparison
---@param actual Tensor
---@param expected Tensor
---@param bounds Bounds
local function locate_mismatches(stats, actual, expected, bounds)
  local worst, excused = investigate(actual, expected, bounds)
  if excused:item() then
    stats.mismatches = 0
    return
  end
  local index = index_of(actual, worst:item() --[[@as integer]])
  stats.index, stats.actual, stats.expected = index, actual[index], expected[index]
  local values = text.number(
    "is %s and should be %s",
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

---@param actual Tensor
---@param expected Tensor
---@param bounds Bounds
---@param sensitivity? fun(rtol: number): Tensor?
---@return Comparison
function comparison.within(actual, expected, bounds, sensitivity)
  if not arguments.same_shape(actual, expected) then
    local shapes = { arguments.shape_text(actual), arguments.shape_text(expected) }
    local reason = ("the shape is %s, not %s"):format(table.unpack(shapes))
    return { reason = reason, max_diff = math.huge, mismatches = expected:numel() }
  elseif actual:numel() == 0 then
    return { max_diff = 0, mismatches = 0 }
  end
  expected = expected:to(actual:device())
  local stats, lost = count_mismatches(actual, expected, bounds)
  if stats.mismatches > 0 then
    locate_mismatches(stats, actual, expected, bounds)
  end
  local may_be_lost = LOST_SHARE * actual:numel() + LOST_BY_CHANCE
  if stats.reason or not bounds.coarse_rtol or lost <= may_be_lost then
    return stats
  end

  local moves = sensitivity and sensitivity(bounds.rtol)
  local small_bounds = tolerance.for_small_elements(bounds, expected, moves)
  local small = count_mismatches(actual, expected, small_bounds)
  if small.mismatches <= may_be_lost then
    return stats
  end
  locate_mismatches(small, actual, expected, small_bounds)
  small.reason = small.reason and small.reason .. "; if elements so small do not matter, give atol"
  return small
end

---Whether any element is out of bounds, with no excuses and no search for the worst.
---@param actual Tensor with at least one element
---@param expected Tensor
---@param bounds Bounds
---@return boolean
function comparison.differs(actual, expected, bounds)
  return not arguments.same_shape(actual, expected)
    or measure(actual, expected:to(actual:device()), bounds):item() > 0
end

---A small tensor itself, or a copy of some evenly spaced elements of a large one. An odd step does
---not keep to one column of a usual matrix.
---@param t Tensor
---@return Tensor
function comparison.sample(t)
  if t:numel() < comparison.MANY_ELEMENTS then
    return t
  end
  local flat, step = t:reshape { t:numel() }, t:numel() // SAMPLE_SIZE | 1
  local count = #flat // step
  local spaced = flat:narrow(1, #flat % step + 1, count * step):reshape { count, step }
  return spaced:select(2, step):clone()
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
---@param given? Tolerance
---@return boolean ok, Comparison stats
function comparison.compare(actual, expected, given)
  arguments.tensor(actual, "argument 1")
  given = arguments.options(given, { rtol = "number", atol = "number" })
  tolerance.check(given)
  if not core.is_tensor(expected) then
    expected = as_tensor(expected --[[@as table]], actual)
  end
  ---@cast expected Tensor
  local scale = given.atol and 0 or tolerance.scale(expected)
  local bounds = tolerance.bounds(given, actual:dtype(), scale)
  local stats = comparison.within(actual, expected, bounds)
  if bounds.bias and not stats.reason then
    stats.reason = bias.find(bias.sums(actual, expected, scale), bounds)
  end
  return not stats.reason, stats
end

---@param actual Tensor
---@param expected Tensor|table|number
---@param given? Tolerance
---@return Comparison
function comparison.check(actual, expected, given)
  local ok, stats = comparison.compare(actual, expected, given)
  if not ok then
    arguments.fail("%s", stats.reason)
  end
  return stats
end

return comparison
