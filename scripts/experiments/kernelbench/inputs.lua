-- A task's inputs as data, and how they are drawn.
local lf = require "lunafuse"

---@class kernelbench.Input
---@field draw string "normal", "uniform", "classes", or a key of SHAPERS
---@field shape integer[]
---@field scale number what is drawn is multiplied by this
---@field shift number and then this is added
---@field count? integer of classes
---@field varied? boolean

---@class kernelbench.Task
---@field id integer KernelBench's number for it, within its level
---@field size integer[] for a product, m, k and n and then any others
---@field small? integer[] the most that each size may be in a small run, if not its group's
---@field inputs fun(...: integer): kernelbench.Input[] given the sizes; in the order of their use
---@field model function
---@field flat? "always"|"bf16" when a constant would pass for its answer

local inputs = {}

---@param draw string
---@return fun(...: integer): kernelbench.Input
local function of_shape(draw)
  return function(...) return { draw = draw, shape = { ... }, scale = 1, shift = 0 } end
end

inputs.normal = of_shape "normal"
inputs.uniform = of_shape "uniform"
inputs.symmetric = of_shape "symmetric"
inputs.upper = of_shape "upper"
inputs.lower = of_shape "lower"
inputs.probabilities = of_shape "probabilities"
inputs.signs = of_shape "signs"
inputs.mask = of_shape "mask"

---Indices from 1 to `count`.
---@param count integer
---@param ... integer the shape
---@return kernelbench.Input
function inputs.classes(count, ...)
  return { draw = "classes", shape = { ... }, scale = 1, shift = 0, count = count }
end

---Uniform within `radius` of `centre`.
---@param centre number
---@param radius number
---@param ... integer the shape
---@return kernelbench.Input
function inputs.around(centre, radius, ...)
  return { draw = "uniform", shape = { ... }, scale = 2 * radius, shift = centre - radius }
end

---The same input, but each draw is first multiplied by one random number from 0 to 8.
---@param input kernelbench.Input
---@return kernelbench.Input
function inputs.varied(input)
  input.varied = true
  return input
end

-- These are drawn as uniform values first.
local SHAPERS = {
  symmetric = function(t) return (t + t:t()) / 2 end,
  upper = lf.triu,
  lower = lf.tril,
  probabilities = function(t) return t:softmax(-1) end,
  signs = function(t) return t:lt(0.5) * 2 - 1 end,
  mask = function(t) return t:lt(0.5) end,
}
local OWN_DTYPES = { mask = "bool", classes = "i64" }

---@param input kernelbench.Input
---@param dtype DType the task's
---@return DType
function inputs.dtype(input, dtype) return OWN_DTYPES[input.draw] or dtype end

---@type fun(input: kernelbench.Input, dtype: DType): Tensor
inputs.draw = lf.fuse(function(input, dtype)
  if input.draw == "classes" then return lf.randint(input.shape, 1, input.count) end
  local t = input.draw == "normal" and lf.randn(input.shape) or lf.rand(input.shape)
  if input.varied then t = t * (lf.rand { 1 } * 8) end
  if SHAPERS[input.draw] then t = SHAPERS[input.draw](t) end
  if input.scale ~= 1 or input.shift ~= 0 then t = t * input.scale + input.shift end
  return t:to(inputs.dtype(input, dtype))
end)

return inputs
