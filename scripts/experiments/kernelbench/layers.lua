-- Tasks that start with a linear or a convolutional layer, with weights drawn as in PyTorch.
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

local around, normal, uniform = inputs.around, inputs.normal, inputs.uniform
local unpack = table.unpack

---@class kernelbench.Layer
---@field size integer[]
---@field small? integer[]
---@field shapes fun(...: integer): integer[], integer[], integer[] of x, w and v, given the sizes
---@field apply fun(x: Tensor, w: Tensor, b: Tensor?): Tensor gives v

---@class kernelbench.TaskOptions
---@field bias? number|false the bias's centre, or false for none
---@field flat? "always"|"bf16"
---@field before? fun(x: Tensor): Tensor what is done to x before the layer

local layers = {}

---@param ... integer m, k and n, and the width of a second layer if there is one
---@return kernelbench.Layer
function layers.linear(...)
  local function shapes(m, k, n) return { m, k }, { n, k }, { m, n } end
  return { size = { ... }, shapes = shapes, apply = lf.linear }
end

---An option's value along one spatial dimension.
---@param option integer|integer[]|nil
---@param d integer
---@param default? integer
---@return integer
local function along(option, d, default)
  return type(option) == "table" and option[d] or option or default --[[@as integer]]
end

-- How many windows a small run has along each of 1, 2 or 3 spatial dimensions.
local SMALL_COUNTS = { { 21 }, { 8, 11 }, { 4, 5, 7 } }

---@param transposed boolean
---@return function
local function convolution(transposed)
  ---@param x integer[] the input's shape
  ---@param outputs integer
  ---@param window integer|integer[]
  ---@param options? table as for lf.conv
  ---@return kernelbench.Layer
  return function(x, outputs, window, options)
    options = options or {}
    local small, reach = { 3, 4, 16 }, {}
    for d, count in ipairs(SMALL_COUNTS[#x - 2]) do
      reach[d] = (along(window, d) - 1) * along(options.dilation, d, 1) + 1
      small[3 + d] = transposed and count or reach[d] + (count - 1) * along(options.stride, d, 1)
    end

    local function shapes(batch, channels, width, ...)
      local groups, v = options.groups or 1, { batch, width }
      local w = transposed and { channels, width // groups } or { width, channels // groups }
      for d, n in ipairs { ... } do
        local stride = along(options.stride, d, 1)
        local margin = reach[d] - 2 * along(options.padding, d, 0)
        w[2 + d] = along(window, d)
        v[2 + d] = transposed and (n - 1) * stride + margin + along(options.output_padding, d, 0)
          or (n - margin) // stride + 1
      end
      return { batch, channels, ... }, w, v
    end

    local convolve = transposed and lf.conv_transpose or lf.conv
    local function apply(t, w, b) return convolve(t, w, b, options) end
    local size = { x[1], x[2], outputs, unpack(x, 3) }
    return { size = size, small = small, shapes = shapes, apply = apply }
  end
end

layers.conv, layers.conv_transpose = convolution(false), convolution(true)

---A convolution of each channel by itself.
---@param x integer[] the input's shape
---@param window integer|integer[]
---@param padding? integer
---@return kernelbench.Layer
function layers.depthwise(x, window, padding)
  local dense = layers.conv(x, x[2], window, { padding = padding })
  local function shapes(batch, channels, _, ...)
    local input, w, v = dense.shapes(batch, channels, channels, ...)
    w[2] = 1
    return input, w, v
  end
  local function apply(t, w, b) return lf.conv(t, w, b, { padding = padding, groups = #w }) end
  return { size = dense.size, small = dense.small, shapes = shapes, apply = apply }
end

---The shape in which a value for each channel broadcasts over v.
---@param v integer[]
---@return integer ...
local function per_channel(v) return v[2], unpack({ 1, 1, 1 }, 1, #v - 2) end

-- What a task may take besides v, given v's shape and the task's sizes. The norms' terms are
-- random, so that ignoring them cannot pass.
---@type table<string, fun(v: integer[], size: integer[]): kernelbench.Input>
local EXTRAS = {
  p = function(v) return normal(per_channel(v)) end,
  q = function(v) return normal(1, v[2], 1, 1) end,
  s = function() return around(1, 0.5, 1) end,
  two = function() return around(2, 0, 1) end,
  y = function(v) return uniform(unpack(v)) end,
  gain = function(v) return around(1, 0.5, per_channel(v)) end,
  offset = function() return around(0, 0.5, 1) end,
  scale = function(v) return around(1, 0.5, v[2]) end,
  shift = function(v) return around(0, 0.5, v[2]) end,
  row_scale = function(v) return around(1, 0.5, v[#v]) end,
  row_shift = function(v) return around(0, 0.5, v[#v]) end,
  w2 = function(v, size) return around(0, v[2] ^ -0.5, size[4], v[2]) end,
  b2 = function(v, size) return around(0, v[2] ^ -0.5, size[4]) end,
  pointwise = function(v) return around(0, v[2] ^ -0.5, 2 * v[2], v[2], 1, 1) end,
}

---@param id integer
---@param layer kernelbench.Layer
---@param extras string names from EXTRAS
---@param finish function is given v, those extras, and x
---@param options kernelbench.TaskOptions
---@return kernelbench.Task
local function make_task(id, layer, extras, finish, options)
  local has_bias = options.bias ~= false

  local function make_inputs(...)
    local x, w, v = layer.shapes(...)
    local fan_in = 1
    for d = 2, #w do fan_in = fan_in * w[d] end
    local list = { uniform(unpack(x)), around(0, fan_in ^ -0.5, unpack(w)) }
    if has_bias then list[3] = around(options.bias or 0, fan_in ^ -0.5, v[2]) end
    for name in extras:gmatch "%S+" do list[#list + 1] = EXTRAS[name](v, { ... }) end
    return list
  end

  local function model(x, w, ...)
    local rest = { ... }
    local b = has_bias and table.remove(rest, 1) or nil
    rest[#rest + 1] = x
    return finish(layer.apply(options.before and options.before(x) or x, w, b), unpack(rest))
  end

  return {
    id = id,
    size = layer.size,
    small = layer.small,
    inputs = make_inputs,
    model = model,
    flat = options.flat,
  }
end

---An empty list, and a function that adds a task to it, given the arguments of `make_task`.
---@return kernelbench.Task[], function
function layers.task_list()
  local tasks = {}
  return tasks, function(id, layer, extras, finish, options)
    tasks[#tasks + 1] = make_task(id, layer, extras, finish, options or {})
  end
end

return layers
