-- softmax, the norms and dropout. Each runs fused, and its reductions share one step.
local arguments = require "arguments"
local core = require "core"
local squares = require "squares"

-- Looking a method up costs as much as calling these.
local dim, size, numel, dtype =
  core.methods.dim, core.methods.size, core.methods.numel, core.methods.dtype
local DTYPES = core.dtypes()
local KEEP, NORM_OPTIONS = { keepdim = true }, { eps = "number" }
local BATCH_NORM_OPTIONS = { eps = "number", mean = "tensor", var = "tensor" }
local DEFAULT_EPS = 1e-5

local layers = {}

---@param t Tensor
---@param d integer
---@return Tensor
local function below_largest(t, d)
  arguments.float_tensor(t)
  if type(d) ~= "number" then
    arguments.fail("the dimension must be an integer, such as -1, not %s", core.describe(d))
  end
  return numel(t) == 0 and t or t - t:max(d, KEEP)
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

---Sorts out f(t, w, b, options), where w and b may be left out.
---@param t Tensor
---@param least_dims integer
---@param w any
---@param b any
---@param options any
---@param types? table<string, string> of the options
---@return Tensor? w, Tensor? b, number? eps, table options
local function affine_arguments(t, least_dims, w, b, options, types)
  arguments.float_tensor(t)
  if dim(t) < least_dims then
    arguments.fail("needs %d or more dimensions, not %s", least_dims, arguments.shape_text(t))
  end
  if type(w) == "table" and b == nil and options == nil then
    w, options = nil, w
  elseif type(b) == "table" and options == nil then
    b, options = nil, b
  end
  if w ~= nil then
    arguments.tensor(w, "w")
  end
  if b ~= nil then
    arguments.tensor(b, "b")
  end
  options = arguments.options(options, types or NORM_OPTIONS)
  return w, b, options.eps, options
end

---@param parameter Tensor
---@param name string
---@param t Tensor
---@param first integer the first of the dimensions of `t` that it must have
---@param last integer
local function check_parameter(parameter, name, t, first, last)
  local fits = dim(parameter) == last - first + 1
  for d = first, last do
    fits = fits and size(parameter, d - first + 1) == size(t, d)
  end
  if not fits then
    local wanted = "[" .. table.concat(t:shape(), ", ", first, last) .. "]"
    local given = arguments.shape_text(parameter)
    arguments.fail("%s is %s, but must be %s for %s", name, given, wanted, arguments.shape_text(t))
  end
end

---Scales and shifts `normalized`, which has the elements of `t`.
---@param normalized Tensor
---@param t Tensor
---@param w Tensor?
---@param b Tensor?
---@param first integer the first of the dimensions of `t` that w and b have
---@param last integer
---@param spread? integer[] the shape in which they broadcast, if not their own
---@return Tensor
local function apply_affine(normalized, t, w, b, first, last, spread)
  if w then
    check_parameter(w, "w", t, first, last)
    normalized = normalized * (spread and w:reshape(spread) or w)
  end
  if b then
    check_parameter(b, "b", t, first, last)
    normalized = normalized + (spread and b:reshape(spread) or b)
  end
  local wanted = DTYPES[dtype(t)].bytes == 1 and "f32" or dtype(t)
  return dtype(normalized) == wanted and normalized or normalized:to(wanted)
end

---Zero mean and unit variance.
---@param t Tensor
---@param dims integer|integer[]
---@param eps? number
---@return Tensor
local function standardize(t, dims, eps)
  local n = squares.row_length(t, dims)
  local deviation = t - squares.centre(t, dims, KEEP, n)
  local drift = squares.drift(deviation, dims, KEEP, n)
  eps = eps or DEFAULT_EPS
  local factor = squares.reduce(deviation, dims, KEEP, eps, function(sum, scale, floor)
    local variance = squares.without_drift(sum, drift, scale, n) * (1 / n)
    return squares.times((variance + floor):rsqrt(), scale)
  end)
  return (drift and deviation - drift or deviation) * factor
end

---The last dimension, or as many of the last as a parameter has.
---@param t Tensor
---@param parameter Tensor?
---@return integer|integer[] dims, integer first, integer last
local function trailing_dims(t, parameter)
  local last, count = dim(t), parameter and dim(parameter) or 1
  if count <= 1 then
    return last, last, last
  end
  local dims = {}
  for d = math.max(last - count + 1, 1), last do
    dims[#dims + 1] = d
  end
  return dims, dims[1], last
end

---@param t Tensor
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.layer_norm(t, w, b, options)
  local scale, shift, eps = affine_arguments(t, 1, w, b, options)
  local dims, first, last = trailing_dims(t, scale or shift)
  return apply_affine(standardize(t, dims, eps), t, scale, shift, first, last)
end

---@param t Tensor
---@param w? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.rms_norm(t, w, options)
  local scale, shift, eps = affine_arguments(t, 1, w, options)
  if shift then
    arguments.fail("takes a scale and options, but no shift")
  end
  local dims, first, last = trailing_dims(t, scale)
  eps = eps or (dtype(t) == "f64" and 0x1p-52 or 0x1p-23) -- as in PyTorch
  local factor = squares.reduce(t, dims, KEEP, eps, function(sum, rescale, floor)
    local n = numel(t) // math.max(numel(sum), 1)
    return squares.times((sum * (1 / n) + floor):rsqrt(), rescale)
  end)
  return apply_affine(t * factor, t, scale, nil, first, last)
end

---How many elements each channel of each sample has.
---@param t Tensor [samples, channels, ...]
---@return integer
local function channel_size(t)
  local count = 1
  for d = 3, dim(t) do
    count = count * size(t, d)
  end
  return count
end

---@param t Tensor [samples, channels, ...]
---@param groups integer
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function layers.group_norm(t, groups, w, b, options)
  local scale, shift, eps = affine_arguments(t, 2, w, b, options)
  local channels = size(t, 2)
  if type(groups) ~= "number" or groups < 1 or groups % 1 ~= 0 or channels % groups ~= 0 then
    local shape = arguments.shape_text(t)
    arguments.fail("cannot divide the channels of %s into %s groups", shape, core.describe(groups))
  end
  local spread = { groups, channels // groups, 1 }
  local grouped = t:reshape { size(t, 1), groups, channels // groups, channel_size(t) }
  local normalized = standardize(grouped, { 3, 4 }, eps)
  return apply_affine(normalized, t, scale, shift, 2, 2, spread):reshape(t:shape())
end

---One of batch_norm's given statistics, in the dtype that `t` is computed in.
---@param value Tensor
---@param name string
---@param t Tensor
---@param spread integer[]
---@return Tensor
local function statistic(value, name, t, spread)
  check_parameter(value, name, t, 2, 2)
  return value:reshape(spread):to(DTYPES[dtype(t)].computed_in)
end

---@param t Tensor [samples, channels, ...]
---@param w? Tensor|BatchNormOptions
---@param b? Tensor|BatchNormOptions
---@param options? BatchNormOptions
---@return Tensor
function layers.batch_norm(t, w, b, options)
  local scale, shift, eps, given = affine_arguments(t, 2, w, b, options, BATCH_NORM_OPTIONS)
  local dims, spread = { 1 }, { size(t, 2) }
  for d = 3, dim(t) do
    dims[d - 1], spread[d - 1] = d, 1
  end
  if given.mean == nil and given.var == nil then
    return apply_affine(standardize(t, dims, eps), t, scale, shift, 2, 2, spread)
  elseif given.mean == nil or given.var == nil then
    local missing = given.mean and "var" or "mean"
    arguments.fail("needs both mean and var, or neither, but %s is missing", missing)
  end
  local mean, var = statistic(given.mean, "mean", t, spread), statistic(given.var, "var", t, spread)
  local normalized = (t - mean) * (var + (eps or DEFAULT_EPS)):rsqrt()
  return apply_affine(normalized, t, scale, shift, 2, 2, spread)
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
