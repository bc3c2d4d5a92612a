-- A task's inputs as data, and how they are drawn.
local lf = require "lunafuse"

---@class kernelbench.Input
---@field draw "normal"|"uniform"|"symmetric"|"upper"|"lower" the last three: uniform, then shaped
---@field shape integer[]
---@field scale number what is drawn is multiplied by this
---@field shift number and then this is added

---@class kernelbench.Task
---@field id integer KernelBench's number for it, within its level
---@field size integer[] m, k and n, then any other sizes
---@field inputs fun(...: integer): kernelbench.Input[] given those sizes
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

---Uniform within `radius` of `centre`.
---@param centre number
---@param radius number
---@param ... integer the shape
---@return kernelbench.Input
function inputs.around(centre, radius, ...)
  return { draw = "uniform", shape = { ... }, scale = 2 * radius, shift = centre - radius }
end

local SHAPERS = {
  symmetric = function(t) return (t + t:t()) / 2 end,
  upper = lf.triu,
  lower = lf.tril,
}

---@type fun(input: kernelbench.Input, dtype: DType): Tensor
inputs.draw = lf.fuse(function(input, dtype)
  local t = input.draw == "normal" and lf.randn(input.shape) or lf.rand(input.shape)
  if SHAPERS[input.draw] then t = SHAPERS[input.draw](t) end
  if input.scale ~= 1 or input.shift ~= 0 then t = t * input.scale + input.shift end
  return t:to(dtype)
end)

return inputs
