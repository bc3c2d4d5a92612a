-- Pooling is a reduction over a view of the windows, so it runs fused, as one step.
local arguments = require "arguments"
local core = require "core"

local DTYPES = core.dtypes()
local EACH = "number or table"
local MAX_OPTIONS = { stride = EACH, padding = EACH, dilation = EACH, ceil_mode = "boolean" }
local AVG_OPTIONS =
  { stride = EACH, padding = EACH, ceil_mode = "boolean", count_include_pad = "boolean" }
local LEADING = 2 -- the batch and the channels
local LARGEST = 1 << 31 -- of a size or an option, so that no product of two overflows

local pooling = {}

---@class PoolAxis
---@field length integer of the input
---@field taps integer
---@field stride integer
---@field padding integer
---@field dilation integer
---@field span integer from a window's first element to its last
---@field windows integer

---An integer for each pooled dimension, from one for all or a list of them.
---@param given any
---@param name string
---@param least integer
---@param t Tensor
---@return integer[]
local function for_each_axis(given, name, least, t)
  local count, values = t:dim() - LEADING, {}
  if type(given) == "table" and #given ~= count then
    local shape = arguments.shape_text(t)
    arguments.fail("%s has %d numbers, but must have %d for %s", name, #given, count, shape)
  end
  for i = 1, count do
    local value = given
    if type(given) == "table" then
      value = given[i]
    end
    values[i] = type(value) == "number" and math.tointeger(value) or least - 1
    if values[i] < least or values[i] > LARGEST then
      local format = "%s must be an integer from %d to 2^31, not %s"
      arguments.fail(format, name, least, core.describe(value))
    end
  end
  return values
end

---With `ceil_mode` the last window may overhang the padding, but it never starts in it.
---@param axis PoolAxis
---@param ceil_mode boolean?
---@return integer
local function count_windows(axis, ceil_mode)
  local room = axis.length + 2 * axis.padding - axis.span
  local last = (ceil_mode and room + axis.stride - 1 or room) // axis.stride
  return last * axis.stride < axis.length + axis.padding and last + 1 or last
end

---@param t Tensor
---@param size any
---@param options MaxPoolOptions|AvgPoolOptions
---@return PoolAxis[]
local function axes_of(t, size, options)
  local shape = arguments.shape_text(t)
  if t:dim() <= LEADING or t:dim() > LEADING + 3 then
    arguments.fail("needs [batch, channels] and 1 to 3 more dimensions, not %s", shape)
  end
  local taps = for_each_axis(size, "size", 1, t)
  local stride = for_each_axis(options.stride or taps, "stride", 1, t)
  local padding = for_each_axis(options.padding or 0, "padding", 0, t)
  local dilation = for_each_axis(options.dilation or 1, "dilation", 1, t)
  local axes = {}
  for i = 1, #taps do
    if 2 * padding[i] > taps[i] then
      arguments.fail("a padding of %d is more than half of the size %d", padding[i], taps[i])
    end
    local axis = {
      length = t:size(LEADING + i),
      taps = taps[i],
      stride = stride[i],
      padding = padding[i],
      dilation = dilation[i],
      span = (taps[i] - 1) * dilation[i] + 1,
      windows = 0,
    }
    axis.windows = count_windows(axis, options.ceil_mode)
    if axis.windows < 1 or axis.length == 0 then
      local format = "a window that spans %d does not fit dimension %d of %s with a padding of %d"
      arguments.fail(format, axis.span, LEADING + i, shape, axis.padding)
    end
    axes[i] = axis
  end
  return axes
end

---@param axis PoolAxis
---@return integer how far the last window reaches past the input
local function overhang(axis)
  return math.max((axis.windows - 1) * axis.stride + axis.span - axis.padding - axis.length, 0)
end

---@param t Tensor
---@param axes PoolAxis[]
---@param padding_of fun(axis: PoolAxis): table the options of `pad`
---@return Tensor windows with one more dimension for each axis
---@return integer[] dims those dimensions
local function windows_of(t, axes, padding_of)
  local dims, ranges = {}, {}
  for i, axis in ipairs(axes) do
    if axis.padding + overhang(axis) > 0 then
      t = t:pad(LEADING + i, axis.padding, overhang(axis), padding_of(axis))
    end
  end
  for i, axis in ipairs(axes) do
    t = t:unfold(LEADING + i, axis.span, axis.stride)
    dims[i] = t:dim()
  end
  for d = 1, t:dim() do
    local axis = axes[d - LEADING - #axes]
    ranges[d] = axis and { 1, axis.span, axis.dilation } or {}
  end
  return t[ranges], dims
end

---@param dtype DType
---@return number|boolean
local function lowest(dtype)
  local info = DTYPES[dtype]
  if info.is_float then
    return -math.huge
  end
  return dtype ~= "bool" and (info.digits < 8 * info.bytes and -1 << info.digits or 0)
end

---@param t Tensor
---@param size integer|integer[]
---@param options? MaxPoolOptions
---@return Tensor
function pooling.max_pool(t, size, options)
  arguments.tensor(t, "argument 1")
  local axes, dtype = axes_of(t, size, arguments.options(options, MAX_OPTIONS)), t:dtype()
  local lacks_infinity = dtype == "f8_e4m3"
  local windows, dims = windows_of(lacks_infinity and t:to("f32") or t, axes, function(axis)
    -- A window without gaps holds the edge that it overhangs, and repeating that needs no test.
    return axis.dilation == 1 and { mode = "replicate" } or { value = lowest(dtype) }
  end)
  return lacks_infinity and windows:max(dims):to(dtype) or windows:max(dims)
end

---How many of each window's elements lie in the input, or within `margin` of it.
---@param axis PoolAxis
---@param margin integer
---@param device string
---@return Tensor|integer
local function counts_along(axis, margin, device)
  if axis.padding <= margin and overhang(axis) <= margin then
    return axis.taps
  end
  local first = core.functions.arange(0, axis.windows - 1, { device = device }) * axis.stride
    - axis.padding
  return (first + axis.taps):minimum(axis.length + margin) - first:maximum(-margin)
end

---@param t Tensor
---@param size integer|integer[]
---@param options? AvgPoolOptions
---@return Tensor
function pooling.avg_pool(t, size, options)
  arguments.float_tensor(t)
  options = arguments.options(options, AVG_OPTIONS)
  local axes = axes_of(t, size, options)
  local windows, dims = windows_of(t, axes, function()
    return { value = 0 }
  end)
  local divisor = 1 ---@type any
  for _, axis in ipairs(axes) do
    local margin = options.count_include_pad == false and 0 or axis.padding
    if type(divisor) ~= "number" then
      divisor = divisor:unsqueeze(-1)
    end
    divisor = divisor * counts_along(axis, margin, t:device())
  end
  local sum = windows:sum(dims)
  if type(divisor) == "number" then
    return sum / divisor
  end
  return (sum / divisor:to(DTYPES[t:dtype()].computed_in)):to(sum:dtype())
end

return pooling
