-- Whether a result matches what was expected. The work stays on the device.
local arguments = require "arguments"
local core = require "core"

local lf = core.functions

local comparison = {}

-- In f32 this passes any order of summation, and fails TF32 and half precision.
local RELATIVE_TOLERANCE = { f64 = 1e-12, f32 = 5e-5, f16 = 4e-3, bf16 = 3e-2 }

---@class Tolerance
---@field rtol number?
---@field atol number? by default, rtol times the root mean square of what is expected

---@class Comparison
---@field reason string? why they differ
---@field max_diff number
---@field mismatches integer

---How far each element may be off. Scaling with the output is what fails zeros where the answer is
---tiny.
---@param expected Tensor f64
---@param dtype DType of the result
---@param tolerance Tolerance
---@return Tensor
function comparison.allowance(expected, dtype, tolerance)
  local rtol = tolerance.rtol or RELATIVE_TOLERANCE[dtype] or 0
  local size = lf.where(expected:isfinite(), expected:abs(), 0)
  if tolerance.atol then
    return size * rtol + tolerance.atol
  end
  local largest = size:max():clamp(0x1p-1022) -- dividing by it keeps the squares finite
  return (size + ((size / largest) ^ 2):mean():sqrt() * largest) * rtol
end

---@type fun(actual: Tensor, expected: Tensor, dtype: DType, tolerance: Tolerance): Tensor, Tensor, Tensor
local measure = lf.fuse(function(actual, expected, dtype, tolerance)
  local same = actual:eq(expected) | (actual:isnan() & expected:isnan())
  actual, expected = actual:to("f64"), expected:to("f64")
  local distance = (actual - expected):abs()
  distance = lf.where(same, 0, lf.where(distance:isnan(), math.huge, distance))
  local allowance = comparison.allowance(expected, dtype, tolerance)
  local wrong = ~same & (distance:gt(allowance) | allowance:eq(0))
  return wrong:sum(), distance:max(), lf.where(wrong, distance, -1):argmax()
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
---@param expected Tensor|table|number
---@param tolerance? Tolerance
---@return boolean ok, Comparison stats
function comparison.compare(actual, expected, tolerance)
  arguments.tensor(actual, "argument 1")
  tolerance = arguments.options(tolerance, { rtol = "number", atol = "number" })
  if not core.is_tensor(expected) then
    expected = lf.tensor(expected --[[@as table]], { dtype = "f64", device = actual:device() })
  end
  ---@cast expected Tensor
  if not arguments.same_shape(actual, expected) then
    local shapes = { arguments.shape_text(actual), arguments.shape_text(expected) }
    local reason = ("the shape is %s, not %s"):format(table.unpack(shapes))
    return false, { reason = reason, max_diff = math.huge, mismatches = expected:numel() }
  elseif actual:numel() == 0 then
    return true, { max_diff = 0, mismatches = 0 }
  end
  local mismatches, max_diff, worst = measure(actual, expected:to(actual:device()), actual:dtype(), tolerance)
  local stats = { mismatches = mismatches:item(), max_diff = max_diff:item() }
  if stats.mismatches > 0 then
    local index = index_of(actual, worst:item() --[[@as integer]])
    stats.reason = ("%d of %d elements differ; the worst, at [%s], is %s and should be %s"):format(
      stats.mismatches, actual:numel(), table.concat(index, ", "), actual[index], expected[index])
  end
  return stats.mismatches == 0, stats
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
