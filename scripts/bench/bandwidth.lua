-- Times the memory-bound steps and prints their bandwidth as a percentage of a plain copy's,
-- counting each input and output once.
--
--   lunafuse scripts/bench/bandwidth.lua [PATTERN...]      only lines that match a Lua pattern
local lf = require "lunafuse"

local INPUT_BYTES = lf.device() == "cpu" and 1 << 26 or 1 << 30
local QUICK = { cold = false, budget = 0 } -- the inputs are far larger than any cache
local ELEMENT_BYTES = { u8 = 1, bf16 = 2, f32 = 4, f64 = 8 }
local LENGTHS = { 16, 17, 50, 64, 100, 127, 255, 1024, 1025, 4096, 5000, 8191, 16384, 32767, 32768 }

---@class Benchmark
---@field name string
---@field run function takes the input, then a weight and a bias for each index of dimension 2
---@field dtypes? string[]

---@class Section
---@field title string
---@field cases any[] one for each column of the table
---@field shape fun(case: any, count: integer): integer[] a shape with about `count` elements
---@field benchmarks Benchmark[]

---@param x Tensor
---@return integer
local function bytes_of(x)
  return x:numel() * (ELEMENT_BYTES[x:dtype()] or 8)
end

---@type table<string, Tensor>
local noise = {}

---@param dtype string
---@return Tensor
local function noise_of(dtype)
  local shape = { INPUT_BYTES // ELEMENT_BYTES[dtype] }
  noise[dtype] = noise[dtype]
    or dtype == "u8" and lf.randint(shape, 0, 255, { dtype = dtype })
    or lf.randn(shape, { dtype = dtype })
  return noise[dtype]
end

---Bytes a second.
---@param run function
---@param shape integer[]
---@param dtype string
---@return number
local function bandwidth(run, shape, dtype)
  local count = 1
  for _, size in ipairs(shape) do
    count = count * size
  end
  local x = noise_of(dtype):narrow(1, 1, count):reshape(shape)
  local w <close> = lf.ones({ shape[2] or 1 }, { dtype = dtype })
  local b <close> = w:clone()
  local fused = lf.fuse(run)
  local y <close> = fused(x, w, b)
  local seconds = lf.bench(function()
    fused(x, w, b):free()
  end, QUICK).seconds
  local parameters = math.max(debug.getinfo(run, "u").nparams - 1, 0)
  return (bytes_of(x) + parameters * bytes_of(w) + bytes_of(y)) / seconds
end

---@param length integer
---@param count integer
---@return integer[]
local function rows_of(length, count)
  return { count // length, length }
end

---@param length integer
---@param count integer
---@return integer[]
local function columns_of(length, count)
  return { length, count // length // 64 * 64 }
end

---"square" and "odd" are about square; "3xN" and "Nx3" have a side of 3.
---@param case string
---@param count integer
---@return integer[]
local function matrix_of(case, count)
  local side = math.floor(math.sqrt(count)) // 128 * 128
  if case == "square" then
    return { side, side }
  end
  if case == "odd" then
    return { side - 1, side - 3 }
  end
  local short = math.tointeger(tonumber(case:match "%d+"))
  local long = count // short // 64 * 64
  return case:match "^N" and { long, short } or { short, long }
end

---@param order integer[]
---@return function
local function permuting(order)
  return function(x)
    return x:permute(order):contiguous()
  end
end

---@type Section[]
local SECTIONS = {
  {
    title = "shape",
    cases = { "square", "odd", "2xN", "Nx2", "3xN", "Nx3", "17xN", "Nx17", "100xN", "Nx100" },
    shape = matrix_of,
    benchmarks = {
      { name = "transpose", run = permuting { 2, 1 }, dtypes = { "f32", "bf16", "f64", "u8" } },
    },
  },
  {
    title = "[N, side, side]",
    cases = { 3, 16, 56, 64, 127, 512 },
    shape = function(side, count)
      return { count // side // side, side, side }
    end,
    benchmarks = {
      { name = "permute 132", run = permuting { 1, 3, 2 } },
      { name = "permute 213", run = permuting { 2, 1, 3 } },
      { name = "permute 321", run = permuting { 3, 2, 1 } },
    },
  },
  {
    title = "row length",
    cases = LENGTHS,
    shape = rows_of,
    benchmarks = {
      {
        name = "bias relu",
        run = function(x, w)
          return (x + w):relu()
        end,
      },
      {
        name = "gelu",
        run = function(x)
          return x:gelu()
        end,
      },
      {
        name = "silu",
        run = function(x)
          return x:silu()
        end,
      },
      {
        name = "row sum",
        run = function(x)
          return x:sum(2)
        end,
      },
      {
        name = "column sum",
        run = function(x)
          return x:sum(1)
        end,
      },
      {
        name = "argmax",
        run = function(x)
          return x:argmax(2)
        end,
      },
      {
        name = "softmax",
        run = function(x)
          return x:softmax(2)
        end,
      },
      {
        name = "logsumexp",
        run = function(x)
          return x:logsumexp(2)
        end,
      },
      {
        name = "layer_norm",
        run = function(x, w, b)
          return x:layer_norm(w, b)
        end,
      },
      {
        name = "rms_norm",
        run = function(x, w)
          return x:rms_norm(w)
        end,
      },
    },
  },
  {
    title = "column length",
    cases = LENGTHS,
    shape = columns_of,
    benchmarks = {
      {
        name = "sum down",
        run = function(x)
          return x:sum(1)
        end,
      },
      {
        name = "batch_norm",
        run = function(x, w, b)
          return x:batch_norm(w, b)
        end,
      },
    },
  },
  {
    title = "group of 8 x",
    cases = { 2, 49, 64, 196, 1024, 4096 },
    shape = function(area, count)
      return { count // 256 // area, 256, area }
    end,
    benchmarks = {
      {
        name = "group_norm",
        run = function(x, w, b)
          return x:group_norm(32, w, b)
        end,
      },
    },
  },
  {
    title = "all elements",
    cases = { "even", "odd" },
    shape = function(case, count)
      return { case == "odd" and count - 1 or count }
    end,
    benchmarks = {
      {
        name = "total",
        run = function(x)
          return x:sum()
        end,
      },
    },
  },
}

---@param line string
---@return boolean
local function is_wanted(line)
  for _, pattern in ipairs(arg) do
    if line:match(pattern) then
      return true
    end
  end
  return #arg == 0
end

local copy = bandwidth(function(x)
  return x:clone()
end, { INPUT_BYTES // 4 }, "f32")
print(("A copy of %d MiB moves %.0f GB/s."):format(INPUT_BYTES >> 20, copy / 1e9))

for _, section in ipairs(SECTIONS) do
  local heading = ("\n%-17s"):format(section.title)
  for _, case in ipairs(section.cases) do
    heading = heading .. ("%7s"):format(case)
  end
  for _, benchmark in ipairs(section.benchmarks) do
    for _, dtype in ipairs(benchmark.dtypes or { "f32", "bf16" }) do
      local line = ("%-17s"):format(benchmark.name .. " " .. dtype)
      if is_wanted(line) then
        for _, case in ipairs(section.cases) do
          local shape = section.shape(case, INPUT_BYTES // ELEMENT_BYTES[dtype])
          line = line .. ("%7.0f"):format(100 * bandwidth(benchmark.run, shape, dtype) / copy)
        end
        print(heading == "" and line or heading .. "\n" .. line)
        heading = ""
      end
    end
  end
end
