-- KernelBench 0.1, level 2: the 63 tasks with a convolution, v = conv(x, w, b).
local lf = require "lunafuse"
local layers = require "kernelbench.layers"

local conv, transposed = layers.conv, layers.conv_transpose
local max_pool, avg_pool = lf.max_pool, lf.avg_pool
local KEEP, IMAGE, VOLUME = { keepdim = true }, { 3, 4 }, { 3, 4, 5 }
local tasks, task = layers.task_list()

local function hardswish(v) return v * (v + 3):clamp(0, 6) / 6 end
local function instance_norm(v) return v:group_norm(v:size(2)) end

local SAME = { padding = 1 }
local STRIDED = { stride = 2, padding = 1 }
local DOUBLING = { stride = 2, padding = 1, output_padding = 1 }
-- These answers differ from place to place by less than bf16 can show.
local FLAT_IN_BF16 = { flat = "bf16" }

-- The layers that three or more tasks share.
local DENSE = conv({ 128, 64, 128, 128 }, 128, 3)
local THIN = conv({ 128, 8, 128, 128 }, 64, 3)
local THIN_LARGE = conv({ 128, 8, 256, 256 }, 64, 3)
local THIN_UP = transposed({ 128, 3, 16, 32, 32 }, 16, 3, STRIDED)

task(1, DENSE, "p", function(v, p) return v:relu() + p end)
task(2, transposed({ 128, 64, 128, 128 }, 64, 3, DOUBLING), "p", function(v, p)
  return ((v + p):clamp(0, 1) * 2):clamp(0, 1) / 2
end)
task(3, transposed({ 32, 32, 16, 32, 32 }, 64, 3, DOUBLING), "s row_scale row_shift",
  function(v, s, scale, shift) return avg_pool((v + s):layer_norm(scale, shift), 2):gelu() end)
task(4, conv({ 64, 64, 256, 256 }, 128, 3), "", function(v) return v:mish():mish() end)
task(5, transposed({ 32, 64, 256, 256 }, 64, 4, DOUBLING), "p",
  function(v, p) return (v - p):tanh() end)
task(6, conv({ 128, 3, 16, 32, 32 }, 16, 3), "",
  function(v) return max_pool(max_pool(v:softmax(2), 2), 2) end)
task(7, conv({ 64, 8, 32, 64, 64 }, 32, 3), "p",
  function(v, p) return v:relu():leaky_relu(0.01):gelu():sigmoid() + p end)
task(8, conv({ 128, 8, 16, 64, 64 }, 16, 3), "p",
  function(v, p) return (max_pool(v / 2, 2):mean(VOLUME, KEEP) + p):sum(2) end)
task(10, transposed({ 128, 64, 256, 256 }, 64, 3, SAME), "",
  function(v) return max_pool(v, 2):clamp(-1, 1):mean(IMAGE, KEEP):tanh() end)
task(11, transposed({ 512, 64, 32, 32 }, 128, 5, SAME), "scale shift scale shift",
  function(v, scale, shift, scale2, shift2)
    return max_pool(v:batch_norm(scale, shift):tanh(), 2):group_norm(8, scale2, shift2)
  end)
task(13, transposed({ 16, 16, 32, 128, 128 }, 64, 3, SAME), "p",
  function(v, p) return (v:mean(3, KEEP) + p):softmax(2):tanh() * 2 end)
task(15, transposed({ 16, 16, 16, 32, 32 }, 32, 3, STRIDED), "scale shift",
  function(v, scale, shift)
    local r = v:batch_norm(scale, shift)
    return r - r:mean(VOLUME, KEEP)
  end)
task(16, transposed({ 128, 64, 128, 128 }, 64, 3, DOUBLING), "",
  function(v) return (v:mish() + 0.5):clamp(-1, 1) * 2 end)
task(17, DENSE, "", function(v) return instance_norm(v) / 2 end)
task(19, transposed({ 128, 64, 256, 256 }, 64, 3), "scale shift",
  function(v, scale, shift) return v:gelu():group_norm(8, scale, shift) end)
task(20, transposed({ 16, 32, 16, 32, 32 }, 64, 3, DOUBLING), "p",
  function(v, p) return (v + p + v) * v + v end)
task(21, conv({ 128, 8, 256, 256 }, 32, 3), "p p scale shift", function(v, p, p2, scale, shift)
  return ((v + p) * p2):sigmoid():group_norm(8, scale, shift)
end)
task(23, conv({ 128, 3, 24, 32, 32 }, 24, 3), "scale shift",
  function(v, scale, shift) return v:group_norm(8, scale, shift):mean { 2, 3, 4, 5 } end)
task(24, conv({ 128, 3, 24, 32, 32 }, 24, 3), "", function(v) return v:min(3):softmax(2) end)
task(25, conv({ 128, 16, 256, 256 }, 64, 3), "",
  function(v) return v:min(2, KEEP):tanh():tanh() end)
task(26, transposed({ 128, 32, 16, 16, 16 }, 64, 3, DOUBLING), "y", function(v, y)
  local r = v + y
  return r * hardswish(r)
end)
task(27, conv({ 1024, 3, 16, 32, 32 }, 16, 4), "scale shift",
  function(v, scale, shift) return hardswish(v):group_norm(4, scale, shift):mean(VOLUME) end)
task(31, DENSE, "p", function(v, p) return (v:minimum(0.5) + p) * 2 end)
task(32, conv({ 64, 64, 256, 256 }, 128, 3), "", function(v) return (v * 2):min(2, KEEP) end)
task(34, transposed({ 32, 32, 16, 32, 32 }, 64, 4, STRIDED), "row_scale row_shift",
  function(v, scale, shift) return v:layer_norm(scale, shift):gelu() * 1 end)
task(35, DENSE, "", function(v) return max_pool(hardswish(v - 0.5), 2):mish() end)
-- With KernelBench's bias every sum is so negative that GELU gives zero.
task(36, transposed({ 16, 64, 128, 128 }, 128, 3, DOUBLING), "offset", function(v, offset)
  return v:min(2, KEEP):sum(3, KEEP):gelu() + offset
end, { bias = 0.25 })
task(38, transposed({ 32, 32, 32, 64, 64 }, 64, 3, DOUBLING), "gain", function(v, gain)
  return v:clamp(0, 1):reshape({ #v, v:size(2), -1 }):softmax(3):reshape(v:shape()) * gain
end, { before = function(x) return avg_pool(x, 2) end })
task(42, transposed({ 16, 64, 512, 512 }, 128, 3), "p", function(v, p)
  return (v:mean(IMAGE, KEEP) + p):logsumexp(2, KEEP):sum(IMAGE) * 10
end, FLAT_IN_BF16)
task(43, conv({ 4, 32, 32, 128, 128 }, 64, 3, SAME), "",
  function(v) return max_pool(v, 2):logsumexp(2, KEEP):relu() end, FLAT_IN_BF16)
task(44, transposed({ 16, 64, 128, 128 }, 128, 3, DOUBLING), "",
  function(v) return (v * 0.5):mean(IMAGE, KEEP):mean(IMAGE, KEEP) end)
task(46, DENSE, "", function(v) return avg_pool((v - 0.5):tanh() - 0.2, 2) end)
task(47, conv({ 16, 32, 32, 64, 64 }, 64, 3), "", function(v) return v:mish():tanh() end)
task(48, conv({ 128, 3, 16, 64, 64 }, 16, 3), "p p",
  function(v, p, p2) return ((v * p):tanh() * p2):sigmoid() end)
task(49, transposed({ 16, 32, 16, 32, 32 }, 64, 3, DOUBLING), "",
  function(v) return v:softmax(2):sigmoid() end, FLAT_IN_BF16)
task(50, THIN_UP, "s p s", function(v, s, p, s2) return (avg_pool(v * s, 2) + p) * s2 end)
task(52, conv({ 64, 64, 128, 128 }, 128, 3), "scale shift",
  function(v, scale, shift) return (v:softplus():tanh() * v):batch_norm(scale, shift) end)
task(54, conv({ 64, 64, 256, 256 }, 64, 3), "p",
  function(v, p) return (v * p):leaky_relu(0.01):gelu() end)
task(57, THIN, "", function(v)
  local r = v:relu()
  return r * ((r + 3) / 6):clamp(0, 1)
end)
task(58, THIN_UP, "offset", function(v, offset)
  local r = v:logsumexp(2, KEEP)
  return (r * (r + 3):sigmoid() / 6 - offset):clamp(-1, 1)
end)
task(60, THIN_UP, "scale shift", function(v, scale, shift)
  return hardswish((v:sigmoid() * v):group_norm(4, scale, shift))
end)
task(61, transposed({ 16, 64, 32, 32, 32 }, 128, 3), "scale shift",
  function(v, scale, shift) return v:relu():group_norm(8, scale, shift) end, { bias = false })
task(65, conv({ 128, 8, 384, 384 }, 64, 3), "",
  function(v) return avg_pool(v, 4):sigmoid():sum { 2, 3, 4 } end, FLAT_IN_BF16)
task(67, THIN_LARGE, "", function(v) return v:gelu():mean(IMAGE) end)
task(69, THIN, "", function(v) return hardswish(v):relu() end)
task(71, THIN, "", function(v) return (v / 2):leaky_relu(0.01) end)
task(72, transposed({ 64, 3, 32, 32, 32 }, 16, 3, STRIDED), "scale shift",
  function(v, scale, shift) return avg_pool(avg_pool(v:batch_norm(scale, shift), 2), 2) end)
task(73, THIN, "scale shift", function(v, scale, shift) return v:batch_norm(scale, shift) * 2 end)
task(74, transposed({ 16, 16, 16, 32, 32 }, 32, 3, DOUBLING), "p",
  function(v, p) return max_pool((v:leaky_relu(0.2) * p):leaky_relu(0.2), 2) end)
task(77, transposed({ 16, 64, 16, 32, 32 }, 128, 5), "scale shift",
  function(v, scale, shift) return (v * 2):batch_norm(scale, shift):mean(VOLUME, KEEP) end)
task(78, transposed({ 16, 32, 32, 32, 32 }, 64, 5, { stride = 2, padding = 2 }), "",
  function(v) return max_pool(max_pool(v, 2), 3):sum(2, KEEP) end)
task(79, conv({ 128, 3, 16, 32, 32 }, 16, 3), "p",
  function(v, p) return (instance_norm(v * p):clamp(-1, 1) * p):max(2) end)
task(82, THIN_LARGE, "p", function(v, p) return max_pool(v:tanh() * 2 + p, 4) end)
-- Values of at most zero are clamped to at least zero, so the answer is zero whatever the inputs.
task(83, conv({ 128, 3, 16, 64, 64 }, 16, 3), "scale shift", function(v, scale, shift)
  return v:group_norm(8, scale, shift):minimum(0):clamp(0, 1):dropout(0.2)
end, { flat = "always" })
task(85, THIN, "scale shift gain", function(v, scale, shift, gain)
  return max_pool(v:group_norm(16, scale, shift) * gain, 4):clamp(0, 1)
end)
task(87, THIN_LARGE, "", function(v) return (v - 0.5 - 0.2):mish() end)
task(89, transposed({ 128, 3, 16, 32, 32 }, 16, 3, DOUBLING), "p", function(v, p)
  local r = max_pool(v, 2):softmax(2) - p
  return (r:sigmoid() * r):max(2)
end)
task(90, conv({ 128, 8, 16, 64, 64 }, 64, 3), "p",
  function(v, p) return (v:leaky_relu(0.2) + p):clamp(-1, 1):gelu() end)
task(91, transposed({ 128, 64, 64, 64 }, 128, 4, DOUBLING), "p",
  function(v, p) return ((v:softmax(2) + p) * 2):sigmoid() end)
task(92, THIN, "scale shift", function(v, scale, shift)
  return (v + hardswish(v:group_norm(16, scale, shift):tanh())):logsumexp(2, KEEP)
end)
-- With KernelBench's bias v never falls to -0.5, and the answer is all zeros.
task(93, transposed({ 128, 64, 64, 64 }, 128, 4, { stride = 2 }), "",
  function(v) return (v + 0.5):minimum(0):gelu() * 2 end, { bias = -0.5 })
task(96, THIN_UP, "", function(v) return max_pool(v * 0.5, 2):mean(VOLUME, KEEP):clamp(0, 1) end)
task(100, transposed({ 16, 64, 24, 48, 48 }, 128, 3, STRIDED), "",
  function(v) return v:maximum(-1) / 2 end, { bias = -1 })

return { tasks = tasks }
