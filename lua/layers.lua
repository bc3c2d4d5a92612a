-- softmax, the norms and dropout. Each runs fused, and its reductions share one step.
local arguments = require "arguments"
local core = require "core"

local KEEP = { keepdim = true }

local layers = {}

---@param t Tensor
---@param d integer
---@return Tensor
local function below_largest(t, d)
  arguments.float_tensor(t)
  if type(d) ~= "number" then
    arguments.fail("the dimension must be an integer, such as -1, not %s", core.describe(d))
  end
  return t:numel() == 0 and t or t - t:max(d, KEEP)
end

---@param t Tensor
---@param d integer
---@return Tensor
function layers.softmax(t, d)
  local weights = below_largest(t, d):exp()
  return weights * (1 / weights:sum(d, KEEP))
end

---@param t Tensor
---@param d integer
---@return Tensor
function layers.log_softmax(t, d)
  local shifted = below_largest(t, d)
  return shifted - shifted:exp():sum(d, KEEP):log()
end

---@class Affine
---@field w Tensor?
---@field b Tensor?
---@field eps number?

---Sorts out f(t, w, b, options), where w and b may be left out.
---@param t Tensor
---@param least_dims integer
---@param ... Tensor|table|nil
---@return Affine
local function affine_arguments(t, least_dims, ...)
  arguments.float_tensor(t)
  if t:dim() < least_dims then
    arguments.fail("needs %d or more dimensions, not %s", least_dims, arguments.shape_text(t))
  end
  local w, b, options = ...
  if type(w) == "table" and b == nil and options == nil then
    w, options = nil, w
  elseif type(b) == "table" and options == nil then
    b, options = nil, b
  end
  return { w = w, b = b, eps = arguments.options(options, { eps = "number" }).eps }
end

---@param value any
---@param name string
---@param t Tensor
---@param sizes integer[] that it must have
local function check_parameter(value, name, t, sizes)
  if value == nil then
    return
  end
  arguments.tensor(value, name)
  local fits = value:dim() == #sizes
  for d = 1, #sizes do
    fits = fits and value:size(d) == sizes[d]
  end
  if not fits then
    local wanted = "[" .. table.concat(sizes, ", ") .. "]"
    local given = arguments.shape_text(value)
    arguments.fail("%s is %s, but must be %s for %s", name, given, wanted, arguments.shape_text(t))
  end
end

---Scales and shifts `normalized`, which has the elements of `t`.
---@param normalized Tensor
---@param t Tensor
---@param affine Affine
---@param sizes integer[] of w and b
---@param spread? integer[] the shape in which they broadcast, if not that one
---@return Tensor
local function apply_affine(normalized, t, affine, sizes, spread)
  check_parameter(affine.w, "w", t, sizes)
  check_parameter(affine.b, "b", t, sizes)
  if affine.w then
    normalized = normalized * (spread and affine.w:reshape(spread) or affine.w)
  end
  if affine.b then
    normalized = normalized + (spread and affine.b:reshape(spread) or affine.b)
  end
  return normalized:dtype() == t:dtype() and normalized or normalized:to(t:dtype())
end

---Zero mean and unit variance. `drift` is the rounding error of the mean, which matters far from
---zero.
---@param t Tensor
---@param dims integer[]
---@param eps? number
---@return Tensor
local function standardize(t, dims, eps)
  local total = t:sum(dims, KEEP)
  local n = t:numel() // math.max(total:numel(), 1)
  local deviation = t - total / n
  local drift = deviation:sum(dims, KEEP) / n
  local variance = ((deviation * deviation):sum(dims, KEEP) / n - drift * drift):relu()
  return (deviation - drift) * (variance + (eps or 1e-5)):rsqrt()
end

---The last dimension, or as many of the last as the parameters have.
---@param t Tensor
---@param affine Affine
---@return integer[] dims, integer[] sizes
local function trailing_dims(t, affine)
  local parameter = affine.w or affine.b
  local count = core.is_tensor(parameter) and parameter and parameter:dim() or 1
  local dims, sizes = {}, {}
  for i = 1, math.max(math.min(count, t:dim()), 1) do
    dims[i] = -i
    table.insert(sizes, 1, t:size(-i))
  end
  return dims, sizes
end

---@param t Tensor
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.layer_norm(t, w, b, options)
  local affine = affine_arguments(t, 1, w, b, options)
  local dims, sizes = trailing_dims(t, affine)
  return apply_affine(standardize(t, dims, affine.eps), t, affine, sizes)
end

---@param t Tensor
---@param w? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.rms_norm(t, w, options)
  local affine = affine_arguments(t, 1, w, options)
  if affine.b ~= nil then
    arguments.fail("takes a scale and options, but no shift")
  end
  local dims, sizes = trailing_dims(t, affine)
  local mean_square = (t * t):mean(dims, KEEP)
  local eps = affine.eps or (t:dtype() == "f64" and 0x1p-52 or 0x1p-23) -- as in PyTorch
  return apply_affine(t * (mean_square + eps):rsqrt(), t, affine, sizes)
end

---How many elements each channel of each sample has.
---@param t Tensor [samples, channels, ...]
---@return integer
local function channel_size(t)
  local size = 1
  for d = 3, t:dim() do
    size = size * t:size(d)
  end
  return size
end

---@param t Tensor [samples, channels, ...]
---@param groups integer
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.group_norm(t, groups, w, b, options)
  local affine = affine_arguments(t, 2, w, b, options)
  local channels = t:size(2)
  if type(groups) ~= "number" or groups < 1 or groups % 1 ~= 0 or channels % groups ~= 0 then
    local shape = arguments.shape_text(t)
    arguments.fail("cannot divide the channels of %s into %s groups", shape, core.describe(groups))
  end
  local spread = { groups, channels // groups, 1 }
  local grouped = t:reshape { t:size(1), groups, channels // groups, channel_size(t) }
  local normalized = standardize(grouped, { 3, 4 }, affine.eps)
  return apply_affine(normalized, t, affine, { channels }, spread):reshape(t:shape())
end

---@param t Tensor [samples, channels, ...]
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.batch_norm(t, w, b, options)
  local affine = affine_arguments(t, 2, w, b, options)
  local dims, spread = { 1 }, { t:size(2) }
  for d = 3, t:dim() do
    dims[d - 1], spread[d - 1] = d, 1
  end
  return apply_affine(standardize(t, dims, affine.eps), t, affine, { t:size(2) }, spread)
end

---@param t Tensor
---@param p number the chance that an element becomes zero
---@return Tensor
function layers.dropout(t, p)
  arguments.float_tensor(t)
  if type(p) ~= "number" or p ~= p or p < 0 or p > 1 then
    arguments.fail("the probability must be from 0 to 1, not %s", core.describe(p))
  end
  local kept = core.functions.rand(t:shape(), { device = t:device() }):ge(p)
  return t * kept * (p < 1 and 1 / (1 - p) or 0)
end

return layers
