-- KernelBench 0.1, level 1: the 35 convolutions.
local lf = require "lunafuse"
local layers = require "kernelbench.layers"

local conv, transposed, depthwise = layers.conv, layers.conv_transpose, layers.depthwise
local NO_BIAS = { bias = false }
local tasks, task = layers.task_list()

local function itself(v) return v end

---@param id integer
---@param layer kernelbench.Layer
local function bare(id, layer) task(id, layer, "", itself, NO_BIAS) end

task(50, conv({ 256, 3, 224, 224 }, 96, 11, { stride = 4, padding = 2 }), "", itself)
bare(54, conv({ 16, 3, 64, 64, 64 }, 64, 3))
bare(55, conv({ 8, 64, 512, 1024 }, 128, 3))
bare(56, conv({ 8, 64, 512, 256 }, 128, { 5, 7 }))
bare(57, transposed({ 8, 64, 1024, 1024 }, 64, 3))
bare(58, transposed({ 16, 32, 16, 32, 64 }, 16, { 3, 5, 7 }))
bare(59, conv({ 16, 3, 256, 256, 10 }, 64, { 3, 3, 1 }))
bare(60, conv({ 16, 3, 64, 64, 64 }, 64, { 3, 5, 7 }))
bare(61, transposed({ 8, 48, 64, 64, 64 }, 48, 3))
bare(62, conv({ 8, 32, 512, 512 }, 64, { 5, 9 }))
bare(63, conv({ 16, 16, 1024, 1024 }, 128, 3))
bare(64, transposed({ 64, 128, 65536 }, 128, 3))
bare(65, transposed({ 8, 64, 512, 512 }, 64, { 3, 7 }))
bare(66, conv({ 8, 3, 16, 128, 128 }, 64, { 3, 5, 7 }))
bare(67, conv({ 32, 64, 131072 }, 128, 3))
bare(68, transposed({ 16, 32, 64, 64, 64 }, 64, { 3, 5, 5 }))
bare(69, transposed({ 64, 64, 128, 256 }, 128, { 3, 5 }))
bare(70, transposed({ 8, 48, 96, 96, 96 }, 24, 3))
bare(71, transposed({ 8, 32, 512, 1024 }, 32, 3))
bare(72, transposed({ 8, 32, 12, 24, 48 }, 32, { 3, 5, 7 },
  { stride = 2, padding = { 1, 2, 3 }, output_padding = 1, groups = 4 }))
-- The task names 4 groups, but passes them in the place of an argument that its model ignores.
bare(73, transposed({ 4, 32, 32, 64, 128 }, 32, 3, { stride = 2, padding = 1 }))
bare(74, transposed({ 32, 32, 131072 }, 64, 5, { dilation = 3 }))
bare(75, transposed({ 16, 32, 128, 256 }, 64, { 3, 5 },
  { stride = { 2, 3 }, padding = { 1, 2 }, dilation = { 2, 1 }, groups = 4 }))
bare(76, conv({ 64, 64, 524280 }, 128, 3, { stride = 3, dilation = 4 }))
bare(77, transposed({ 16, 32, 16, 32, 32 }, 64, 3, { stride = 2, padding = 1, dilation = 2 }))
bare(78, transposed({ 8, 32, 512, 1024 }, 32, { 3, 7 }, { padding = { 1, 3 } }))
bare(79, transposed({ 16, 32, 131072 }, 64, 3, { stride = 2, padding = 1, dilation = 2 }))
bare(80, conv({ 8, 32, 512, 512 }, 64, { 5, 9 }, { padding = { 2, 4 }, dilation = { 2, 3 } }))
bare(81, transposed({ 16, 32, 64, 128 }, 64, 3, { stride = 5, padding = 1, dilation = 2 }))
bare(82, depthwise({ 16, 64, 512, 512 }, 3))
bare(83, depthwise({ 64, 8, 512, 512 }, { 3, 1 }))
bare(84, depthwise({ 64, 128, 256, 512 }, 3))
bare(85, depthwise({ 32, 128, 128, 256 }, { 3, 7 }))
task(86, depthwise({ 16, 64, 512, 512 }, 3, 1), "pointwise",
  function(v, pointwise) return lf.conv(v, pointwise) end, NO_BIAS)
bare(87, conv({ 16, 64, 1024, 1024 }, 128, 1))

return { tasks = tasks }
