-- KernelBench 0.1, level 2: the 37 tasks that start with a linear layer, v = linear(x, w, b).
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

local around, normal, uniform = inputs.around, inputs.normal, inputs.uniform
local KEEP = { keepdim = true }
local tasks = {} ---@type kernelbench.Task[]

-- What a task may take besides v. The norms' terms are random, so that ignoring them cannot pass.
local EXTRAS = {
  p = function(_, n) return normal(n) end,
  q = function(_, n) return normal(1, n, 1, 1) end,
  s = function() return around(1, 0.5, 1) end,
  y = function(m, n) return uniform(m, n) end,
  scale = function(_, n) return around(1, 0.5, n) end,
  shift = function(_, n) return around(0, 0.5, n) end,
  w2 = function(_, n, n2) return around(0, n ^ -0.5, n2, n) end,
  b2 = function(_, n, n2) return around(0, n ^ -0.5, n2) end,
}

---@class kernelbench.LayerOptions
---@field bias? number|false the bias's centre, or false for none
---@field flat? "always"|"bf16"

---@param id integer
---@param size integer[]
---@param extras string names from EXTRAS
---@param finish function is given v, those extras, and x
---@param options? kernelbench.LayerOptions
local function task(id, size, extras, finish, options)
  options = options or {}
  local has_bias = options.bias ~= false

  local function make_inputs(m, k, n, n2)
    local list = { uniform(m, k), around(0, k ^ -0.5, n, k) }
    if has_bias then list[3] = around(options.bias or 0, k ^ -0.5, n) end
    for name in extras:gmatch "%S+" do list[#list + 1] = EXTRAS[name](m, n, n2) end
    return list
  end

  local function model(x, w, ...)
    local rest = { ... }
    local b = has_bias and table.remove(rest, 1) or nil
    rest[#rest + 1] = x
    return finish(lf.linear(x, w, b), table.unpack(rest))
  end

  tasks[#tasks + 1] =
    { id = id, size = size, inputs = make_inputs, model = model, flat = options.flat }
end

local USUAL = { 1024, 8192, 8192 }
local TALLER = { 2048, 8192, 8192 }
local TALL = { 16384, 4096, 4096 }
local WIDE = { 128, 16384, 16384 }
local WIDER = { 128, 32768, 32768 }

-- With KernelBench's bias v never reaches 2, so that task 9's answer is all zeros, and task 68's
-- minimum does nothing. Centred on 2, half of the values lie on each side.
local BIAS_OF_TWO = { bias = 2 }
local NO_BIAS = { bias = false }
-- A sum over thousands of like columns differs between rows by less than bf16 can show.
local FLAT_IN_BF16 = { flat = "bf16" }

task(9, USUAL, "", function(v) return ((v - 2) * 1.5):relu() end, BIAS_OF_TWO)
task(12, USUAL, "", function(v) return (v * 2):leaky_relu(0.1) end)
task(14, USUAL, "", function(v) return (v / 2):sum(2, KEEP) * 1.5 end, NO_BIAS)
task(18, USUAL, "", function(v)
  return v:sum(2, KEEP):max(2, KEEP):mean(2, KEEP):logsumexp(2, KEEP):logsumexp(2, KEEP)
end)
task(22, USUAL, "", function(v)
  local scaled = v * 2
  local r = (scaled + scaled):clamp(-10, 10):logsumexp(2, KEEP)
  return r * r:mish()
end, FLAT_IN_BF16)
task(28, USUAL, "y", function(v, y) return (v:layer_norm() + y) * y end)
task(29, USUAL, "", function(v) return v:mish():mish() end)
task(30, USUAL, "scale shift", function(v, scale, shift)
  return v:group_norm(16, scale, shift):clamp(-2, 2)
end)
task(33, USUAL, "p scale shift", function(v, p, scale, shift)
  return (v * p):batch_norm(scale, shift)
end)
task(37, { 32768, 1024, 4096 }, "p scale shift", function(v, p, scale, shift)
  return (v:silu() + p):group_norm(64, scale, shift)
end)
task(39, TALL, "p scale shift", function(v, p, scale, shift)
  return (v * p):batch_norm(scale, shift)
end)
task(40, TALL, "", function(v) return v * 0.5 + v end)
task(41, TALL, "scale shift", function(v, scale, shift)
  return v:batch_norm(scale, shift):gelu():relu()
end)
task(45, { 16384, 2048, 4096, 1024 }, "w2 b2", function(v, w2, b2)
  return v:sigmoid():linear(w2, b2):logsumexp(2, KEEP)
end, FLAT_IN_BF16)
task(51, TALLER, "p", function(v, p, x)
  return (v - p):mean(2, KEEP):logsumexp(2, KEEP):gelu() + x
end, { bias = 1 }) -- with none, the answer is nearly x itself
task(53, TALLER, "", function(v) return (v * 0.5):clamp(-2, 2):gelu() end)
task(55, WIDER, "", function(v)
  return v:reshape { #v, -1, 2 }:max(3):sum(2, KEEP) * 0.5
end, FLAT_IN_BF16)
task(56, WIDER, "", function(v) return v:sigmoid():sum(2, KEEP) end, FLAT_IN_BF16)
task(59, WIDER, "", function(v) return v:silu() * 2 end)
task(62, USUAL, "scale shift", function(v, scale, shift)
  local r = v:group_norm(512, scale, shift):leaky_relu(0.01)
  return r + r
end)
task(63, USUAL, "", function(v) return v:relu() / 2 end)
task(64, USUAL, "", function(v)
  return v:logsumexp(2, KEEP):leaky_relu(0.01):leaky_relu(0.01):gelu():gelu()
end, FLAT_IN_BF16)
task(66, WIDE, "", function(v) return v:dropout(0.2):softmax(2) end)
task(68, WIDE, "", function(v) return v:minimum(2) - 2 end, BIAS_OF_TWO)
task(70, USUAL, "", function(v) return v:sigmoid() * 2 + v end)
task(75, USUAL, "scale shift q", function(v, scale, shift, q)
  return v:group_norm(512, scale, shift):min(2, KEEP) + q
end)
task(76, USUAL, "p", function(v, p) return (v + p):relu() end, NO_BIAS)
-- The mean of one value is that value, so the answer is zero whatever the inputs.
task(80, USUAL, "", function(v)
  local r = v:max(2, KEEP)
  return (r - r:mean(2, KEEP)):gelu()
end, { flat = "always" })
task(81, USUAL, "", function(v) return (v:silu() / 2):clamp(-1, 1):tanh():clamp(-1, 1) end)
task(84, USUAL, "scale shift s", function(v, scale, shift, s)
  return (s * v:batch_norm(scale, shift)):softmax(2)
end)
task(86, USUAL, "", function(v) return (v / 10):gelu() end)
task(88, USUAL, "scale shift p", function(v, scale, shift, p)
  return (v:group_norm(256, scale, shift):silu() * p):silu()
end)
task(94, USUAL, "p scale shift", function(v, p, scale, shift)
  return (v + p):clamp(-1, 1):mish():group_norm(256, scale, shift)
end)
task(95, USUAL, "p", function(v, p) return (v + p):silu():tanh():gelu():clamp(-1, 1) end)
task(97, USUAL, "scale shift s", function(v, scale, shift, s)
  return ((v:batch_norm(scale, shift) + s) / 1):silu()
end)
task(98, USUAL, "", function(v)
  return (v:reshape { #v, -1, 16 }:mean(3):gelu() * 2):max(2, KEEP)
end)
task(99, USUAL, "", function(v) return v:gelu():softmax(2) end)

-- n stays large enough for 512 groups of several values each.
return { tasks = tasks, small = { 16, 40, 4096, 24 } }
