-- multinomial. Bad weights are found on the device, so it can be captured.
local arguments = require "arguments"
local core = require "core"

local KEEP, OPTIONS = { keepdim = true }, { replacement = "boolean" }

local sampling = {}

---In [0, 1). With the 24 bits of an f32, any weight at all would win once in 16 million draws.
---@param weights Tensor
---@param count integer for each row
---@return Tensor
local function uniform(weights, count)
  local shape = weights:shape()
  shape[#shape] = count
  return core.functions.rand(shape, { dtype = "f64", device = weights:device() })
end

---The largest logarithms of the weights, each with Gumbel noise added (Kool and others, 2019).
---@param weights Tensor
---@param n integer
---@return Tensor
local function without_replacement(weights, n)
  local dtype = core.promote(weights:dtype(), "f32")
  local u = uniform(weights, weights:size(-1)):to(dtype):maximum(2 ^ -54):minimum(1 - 2 ^ -24)
  local scores = weights:to(dtype):log() - (-(-u):log1p()):log()
  local best, indices
  if n == 1 then
    best, indices = scores:max(-1, KEEP), scores:argmax(-1, KEEP)
  else
    best, indices = scores:topk(n)
  end
  return indices * core.require_weights(best:isfinite())
end

---A binary search of the running sums. Those are integers, so that a weight of zero gets no share.
---@param weights Tensor
---@param n integer
---@return Tensor
local function with_replacement(weights, n)
  local length, largest = weights:size(-1), weights:max(-1, KEEP)
  local are_valid = weights:min(-1, KEEP):ge(0) & largest:gt(0) & largest:isfinite()
  local sums = (weights:to "f64" / largest * ((1 << 52) // length)):ceil():to("i64"):cumsum(-1)
  local draws = (uniform(weights, n) * sums:narrow(-1, length, 1)):to "i64"
  local passed, step = draws * 0, 1
  while 2 * step < length do
    step = 2 * step
  end
  while step > 0 do
    local probe = (passed + step):minimum(length)
    passed, step = sums:gather(-1, probe):le(draws):where(probe, passed), step // 2
  end
  return passed + core.require_weights(are_valid)
end

---@param weights Tensor
---@param n integer
---@param options? {replacement: boolean?}
---@return Tensor
function sampling.multinomial(weights, n, options)
  arguments.float_tensor(weights)
  local replaces = arguments.options(options, OPTIONS).replacement
  local count = type(n) == "number" and math.tointeger(n) or 0
  if count < 1 then
    arguments.fail("the number of draws must be a positive integer, not %s", core.describe(n))
  end
  local length = weights:dim() > 0 and weights:size(-1) or 0
  if length == 0 then
    arguments.fail("there is nothing to draw from in %s", arguments.shape_text(weights))
  elseif count > length and not replaces then
    arguments.fail("cannot draw %d of %d without {replacement = true}", count, length)
  end
  return (replaces and count > 1 and with_replacement or without_replacement)(weights, count)
end

return sampling
