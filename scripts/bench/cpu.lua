-- lunafuse's half of cpu.py. Reads lines such as "softmax f32 512x1000", and answers each with the
-- least time of a call. The arguments are the seconds to spend on each, and "wall" or "cpu" time.
local lf = require "lunafuse"

---@type table<string, function>
local OPERATIONS = {
  chain = lf.fuse(function(x, y) return lf.relu((x * y + x - 2) * 1.5) end),
  gated = lf.fuse(function(x, y) return lf.sigmoid(x * 2 + 1) * y - x end),
  transpose = function(x) return x:t():contiguous() end,
  channels_last = function(x) return x:permute{1, 3, 4, 2}:contiguous() end,
  sum = function(x) return x:sum() end,
  row_sum = function(x) return x:sum(-1) end,
  column_sum = function(x) return x:sum(1) end,
  row_max = function(x) return x:max(-1) end,
  row_argmax = function(x) return x:argmax(-1) end,
  row_var = function(x) return x:var(-1) end,
  softmax = function(x) return lf.softmax(x, -1) end,
  layer_norm = function(x) return lf.layer_norm(x) end,
  randn = function(x) return lf.randn(x:shape()) end,
  linear = lf.fuse(function(x, w, b) return lf.relu((lf.linear(x, w, b) - 2) * 1.5) end),
}

---@param name string
---@param dtype string
---@param sizes integer[] for `linear`, m, k and n
---@return table
local function inputs_for(name, dtype, sizes)
  local shapes = {sizes, sizes}
  if name == "linear" then shapes = {{sizes[1], sizes[2]}, {sizes[3], sizes[2]}, {sizes[3]}} end
  local inputs = {}
  for i, shape in ipairs(shapes) do inputs[i] = (lf.rand(shape) * 8):to(dtype) end
  return inputs
end

---@param operation function
---@param inputs table
---@return number
local function wall_time(operation, inputs)
  return lf.bench(operation, { args = inputs, cold = false, host = true, budget = 0 }).low
end

---@param operation function
---@param inputs table
---@return number
local function cpu_time(operation, inputs)
  local x, y, z = table.unpack(inputs)
  local calls, start = 0, os.clock()
  repeat
    for _ = 0, calls do
      operation(x, y, z)
    end
    calls = 2 * calls + 1
  until os.clock() - start > 2e-3
  return (os.clock() - start) / calls
end

local budget, time = tonumber(arg[1]), arg[2] == "cpu" and cpu_time or wall_time
for line in io.lines() do
  local name, dtype, shape = line:match "(%S+) (%S+) (%S+)"
  local sizes = {}
  for size in shape:gmatch "%d+" do
    sizes[#sizes + 1] = tonumber(size)
  end
  local inputs = inputs_for(name, dtype, sizes)
  local least, samples, deadline = math.huge, 0, os.clock() + budget
  repeat
    collectgarbage()
    least, samples = math.min(least, time(OPERATIONS[name], inputs)), samples + 1
  until os.clock() > deadline and (samples >= 3 or time == wall_time)
  print(least)
  io.stdout:flush()
end
