-- Errors that have a direction. Rounding makes as many results too large as too small, so over many
-- elements a wrong scale or offset shows even when each element is within its tolerance.
local core = require "core"
local text = require "report.text"
local tolerance = require "experiment.tolerance"

local lf = core.functions

local bias = {}

local STANDARD_ERRORS, OFFSET_FACTOR = 4, 2
-- Beyond this many times the scale there are only a mask's fill and a few outliers.
local LARGEST = 100

---With x an expected value and r its error, both over the larger of its size and the scale.
---@class ErrorSums
---@field n number
---@field xx number
---@field xr number
---@field rr number
---@field r number
---@field size number the sum of |r|
local FIELDS = { "n", "xx", "xr", "rr", "r", "size" }

---@type fun(actual: Tensor, expected: Tensor, scale: number): Tensor ...
local measure = lf.fuse(function(actual, expected, scale)
  local size, wide = tolerance.finite_size(expected), expected:to "f64"
  local counts = size:gt(0) & size:le(LARGEST * scale) & actual:isfinite()
  local is_off = counts & actual:ne(expected:to(actual:dtype()))
  local unit = size:clamp(scale)
  local x = lf.where(counts, wide / unit, 0)
  local r = lf.where(is_off, (actual:to "f64" - wide) / unit, 0)
  return counts:to("f64"):sum(), (x * x):sum(), (x * r):sum(), (r * r):sum(), r:sum(), r:abs():sum()
end)

---@param actual Tensor
---@param expected Tensor of the same shape
---@param scale number
---@param earlier ErrorSums? of other draws, to add to
---@return ErrorSums
function bias.sums(actual, expected, scale, earlier)
  local sums, totals = {}, { measure(actual, expected:to(actual:device()), scale + 0.0) }
  for i, field in ipairs(FIELDS) do
    sums[field] = totals[i]:item() + (earlier and earlier[field] or 0)
  end
  return sums
end

---@param sums ErrorSums
---@return number slope of the errors against the values
---@return number offset
local function fit(sums)
  return sums.xr / sums.xx, sums.r / sums.n
end

---@param sums ErrorSums
---@param bounds Bounds
---@param excused ErrorSums? of an honest result, whose bias is allowed on top
---@return string? reason
function bias.find(sums, bounds, excused)
  if not bounds.bias or sums.xx == 0 then
    return nil
  end
  local slope, offset = fit(sums)
  local honest_slope, honest_offset = 0, 0
  if excused and excused.xx > 0 then
    honest_slope, honest_offset = fit(excused)
  end
  ---The last term is for a handful of elements, whose scatter says little.
  local function chance(fitted, count)
    local variance = math.max(sums.rr - fitted ^ 2 * count, 0) / sums.n
    return STANDARD_ERRORS * math.sqrt(variance / count) + 2 * bounds.rtol / count
  end
  local most_slope = bounds.bias + chance(slope, sums.xx) + math.abs(honest_slope)
  local most_offset = OFFSET_FACTOR * bounds.bias + chance(offset, sums.n) + math.abs(honest_offset)
  local words
  if math.abs(slope) > most_slope then
    words = text.number("%.2f%% too ", 100 * math.abs(slope)) .. (slope > 0 and "large" or "small")
  elseif math.abs(offset) > most_offset then
    words = (offset > 0 and "too high" or "too low")
      .. text.number(" by %.2f%% of their size", 100 * math.abs(offset))
  end
  return words and ("the values are %s on average, which is more than rounding does"):format(words)
end

---Whatever bias the reference itself has in the inputs' dtype is allowed on top.
---@param sums ErrorSums
---@param bounds Bounds
---@param answer Answer of the last draw
---@return string? reason
function bias.beyond_reference(sums, bounds, answer)
  if not bias.find(sums, bounds) then
    return nil
  end
  local narrow = answer.unwidened()
  return bias.find(sums, bounds, narrow and bias.sums(narrow, answer.expected, answer.scale))
end

---Whether the errors are spread over the elements and of the size that rounding gives, and are not
---a few mistakes.
---@param sums ErrorSums
---@param bounds Bounds
---@return boolean
function bias.looks_like_rounding(sums, bounds)
  return sums.size ^ 2 >= 0.1 * sums.n * sums.rr
    and math.sqrt(sums.rr / sums.n) <= bounds.rtol / 2
    and not bias.find(sums, bounds)
end

return bias
