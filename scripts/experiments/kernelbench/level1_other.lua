-- KernelBench 0.1, level 1: the 47 activations, norms, pools, reductions, scans and losses.
local lf = require "lunafuse"
local inputs = require "kernelbench.inputs"

local around, normal, uniform = inputs.around, inputs.normal, inputs.uniform
local KEEP = { keepdim = true }
local tasks = {} ---@type kernelbench.Task[]

-- The most that each size may be in a small run, by the number of sizes.
local SMALL = { { 40 }, { 9, 200 }, { 3, 16, 45 }, { 3, 16, 23, 25 }, { 2, 3, 9, 11, 13 } }

---@param id integer
---@param size integer[]
---@param make_inputs fun(...: integer): kernelbench.Input[]
---@param model function
local function task(id, size, make_inputs, model)
  tasks[#tasks + 1] =
    { id = id, size = size, small = SMALL[#size], inputs = make_inputs, model = model }
end

local function positive(...) return { uniform(...) } end
-- KernelBench draws from [0, 1), where several activations change nothing.
local function signed(...) return { normal(...) } end

local function activation(id, model) task(id, { 4096, 393216 }, signed, model) end

activation(19, lf.relu)
activation(20, function(x) return x:leaky_relu(0.01) end)
activation(21, lf.sigmoid)
activation(22, lf.tanh)
activation(23, function(x) return x:softmax(2) end)
activation(24, function(x) return x:log_softmax(2) end)
activation(25, function(x) return x * x:sigmoid() end)
activation(26, lf.gelu)
activation(27, function(x) return x:elu(1.6732632423543772) * 1.0507009873554805 end)
activation(28, function(x) return (x + 3):clamp(0, 6) / 6 end)
activation(29, lf.softplus)
activation(30, function(x) return x / (1 + x:abs()) end)
activation(31, lf.elu)
activation(32, function(x) return x:clamp(-1, 1) end)

local IMAGES = { 112, 64, 512, 512 }

local function with_channel_terms(batch, channels, ...)
  return { uniform(batch, channels, ...), around(1, 0.5, channels), around(0, 0.5, channels) }
end

task(33, { 64, 64, 512, 512 }, with_channel_terms, lf.batch_norm)
task(34, IMAGES, positive, function(x) return x:group_norm(x:size(2)) end)
task(35, IMAGES, with_channel_terms, function(x, w, b) return x:group_norm(8, w, b) end)
task(36, IMAGES, positive, function(x) return x / ((x ^ 2):mean(2, KEEP) + 1e-5):sqrt() end)
task(37, IMAGES, positive, function(x) return x / x:norm() end)
task(38, { 32768, 65535 }, positive, function(x) return x / x:abs():mean(2, KEEP) end)
task(39, { 32768, 65535 }, positive, function(x) return x / x:norm(2, KEEP) end)
task(40, { 16, 64, 256, 256 }, function(batch, ...)
  return { uniform(batch, ...), around(1, 0.5, ...), around(0, 0.5, ...) }
end, lf.layer_norm)

local function pool(id, size, name, window, options)
  task(id, size, signed, function(x) return lf[name](x, window, options) end)
end

pool(41, { 64, 192, 65536 }, "max_pool", 8, { stride = 1, padding = 4, dilation = 3 })
pool(42, { 32, 64, 512, 512 }, "max_pool", 4, { stride = 1, padding = 1 })
pool(43, { 16, 32, 128, 128, 128 }, "max_pool", 3, { stride = 2, padding = 1, dilation = 3 })
pool(44, { 64, 128, 65536 }, "avg_pool", 8, { stride = 1, padding = 4 })
pool(45, { 16, 64, 2048, 2048 }, "avg_pool", 11)
pool(46, { 16, 32, 128, 128, 256 }, "avg_pool", 3, { stride = 2, padding = 1 })

local function reduction(id, model) task(id, { 128, 4096, 4095 }, signed, model) end

reduction(47, function(x) return x:sum(2, KEEP) end)
reduction(48, function(x) return x:mean(2) end)
reduction(49, function(x) return x:max(2) end)
reduction(51, function(x) return x:argmax(2) end)
reduction(52, function(x) return x:argmin(2) end)
reduction(53, function(x) return x:min(2) end)

task(88, { 8192, 8192 }, signed, function(x)
  return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x ^ 3)):tanh())
end)

task(97, { 32, 32, 512, 1024 }, function(...) return { normal(...), normal(...), normal(...) } end,
  lf.attention)

local SQUARE = { 32768, 32768 }

task(89, SQUARE, positive, function(x) return x:cumsum(2) end)
-- Products of values from [0, 1) would all be zero after the first hundred.
task(90, SQUARE, function(...) return { around(1, 0.02, ...) } end,
  function(x) return x:cumprod(2) end)
task(91, SQUARE, positive, function(x) return x:flip(2):cumsum(2):flip(2) end)
task(92, SQUARE, positive,
  function(x) return x:narrow(2, 1, x:size(2) - 1):cumsum(2):pad(2, 1, 0) end)
task(93, SQUARE, function(...) return { uniform(...), inputs.mask(...) } end,
  function(x, mask) return (x * mask):cumsum(2) end)

-- Without a varied input, a mean over so many values would be the same for every draw.
local varied = inputs.varied
local function two(...) return { varied(uniform(...)), uniform(...) } end
local function three(...) return { uniform(...), varied(uniform(...)), uniform(...) } end
local function distance(a, b) return (a - b + 1e-6):norm(2) end

task(94, SQUARE, two, function(x, y) return ((x - y) ^ 2):mean() end)
task(95, { 32768, 4096 },
  function(m, n) return { varied(uniform(m, n)), inputs.classes(n, m, 1) } end,
  function(x, labels) return -x:log_softmax(2):gather(2, labels):mean() end)
task(96, SQUARE, two, function(x, y)
  local gap = (x - y):abs()
  return lf.where(gap:lt(1), 0.5 * gap * gap, gap - 0.5):mean()
end)
task(98, { 16384, 16384 },
  function(...) return { varied(inputs.probabilities(...)), inputs.probabilities(...) } end,
  function(x, y) return lf.where(y:eq(0), 0, y * (y:log() - x:log())):sum() / #x end)
task(99, { 32768, 8192 }, three, function(anchor, near, far)
  return (distance(anchor, near) - distance(anchor, far) + 1):relu():mean()
end)
task(100, { 32768 }, function(n) return { varied(uniform(n, n)), inputs.signs(n) } end,
  function(x, y) return (1 - x * y):relu():mean() end)

return { tasks = tasks }
