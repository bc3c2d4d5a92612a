-- KernelBench 0.1, level 2: the 37 tasks that start with a linear layer, v = linear(x, w, b).
local layers = require "kernelbench.layers"

local linear = layers.linear
local KEEP = { keepdim = true }
local tasks, task = layers.task_list()

local USUAL = linear(1024, 8192, 8192)
local TALLER = linear(2048, 8192, 8192)
local TALL = linear(16384, 4096, 4096)
local WIDE = linear(128, 16384, 16384)
local WIDER = linear(128, 32768, 32768)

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
task(37, linear(32768, 1024, 4096), "p scale shift", function(v, p, scale, shift)
  return (v:silu() + p):group_norm(64, scale, shift)
end)
task(39, TALL, "p scale shift", function(v, p, scale, shift)
  return (v * p):batch_norm(scale, shift)
end)
task(40, TALL, "", function(v) return v * 0.5 + v end)
task(41, TALL, "scale shift", function(v, scale, shift)
  return v:batch_norm(scale, shift):gelu():relu()
end)
task(45, linear(16384, 2048, 4096, 1024), "w2 b2", function(v, w2, b2)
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
task(68, WIDE, "two", function(v, two) return v:minimum(two) - two end, BIAS_OF_TWO)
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
