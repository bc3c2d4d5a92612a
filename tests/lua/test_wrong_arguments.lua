-- Calls every function and operator with random arguments. Each call must return, or raise an error
-- of ours. LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS set the seed and the calls for each function.
local lf = require "lunafuse"
local lu = require "luaunit"

local SEED = tonumber(os.getenv "LUNAFUSE_TEST_SEED") or 1
-- A GPU compiles a kernel for most of the calls that succeed.
local CALLS = tonumber(os.getenv "LUNAFUSE_TEST_CALLS") or (lf.device() == "cpu" and 400 or 4)

local function pick(list)
  return list[math.random(#list)]
end

local NUMBERS = {
  1,
  1,
  2,
  2,
  3,
  -1,
  0,
  -7,
  0.5,
  2.0,
  1e300,
  0 / 0,
  -1 / 0,
  1 << 31,
  1 << 62,
  math.maxinteger,
  math.mininteger,
}
local WORDS = {
  "",
  "f32",
  "bf16",
  "i64",
  "bool",
  "cpu",
  "cuda:99",
  "tanh",
  "ieee",
  "%s\0",
  "/",
  "/nonexistent/x.npz",
}
local KEYS = {
  "dtype",
  "device",
  "keepdim",
  "eps",
  "engine",
  "precision",
  "approximate",
  "rtol",
  "args",
  "name",
  "source",
  "cases",
  "n",
  1.5,
  true,
}
local DTYPES = { "f32", "f32", "f64", "f16", "bf16", "i64", "i32", "u8", "bool" }
local SHAPES =
  { {}, { 1 }, { 3 }, { 0 }, { 2, 3 }, { 3, 2 }, { 2, 0 }, { 2, 3, 2 }, { 1, 1, 2, 1, 1, 1, 1, 2 } }

local function tensor()
  local t = lf.full(pick(SHAPES), math.random(0, 3), { dtype = pick(DTYPES) })
  local change = math.random(12)
  if change == 1 then
    t:free()
  end
  return change == 2 and t:t()
    or change == 3 and t:dim() < 8 and t:expand { 2, table.unpack(t:shape()) }
    or t
end

local function value(depth)
  local kind = math.random(depth > 2 and 7 or 10)
  if kind <= 3 then
    return tensor()
  elseif kind <= 5 then
    return pick(NUMBERS)
  elseif kind == 6 then
    return pick(WORDS)
  elseif kind == 7 then
    return ({ true, false, type, io.stdout, coroutine.running() })[math.random(7)]
  end
  local entries = {}
  for i = 1, math.random(0, 3) do
    entries[kind == 8 and pick(KEYS) or i] = kind == 9 and pick(NUMBERS) or value(depth + 1)
  end
  return entries
end

local functions = {}
for name, f in pairs(lf) do
  functions[name] = type(f) == "function" and f or nil
end
-- These take any valid value at its word, which would spoil the calls after them.
functions.set_device, functions.set_memory_limit = nil, nil
functions.help = nil -- it prints
for _, code in ipairs {
  "a + b",
  "a // b",
  "a % b",
  "a ^ b",
  "a & b",
  "~a",
  "#a",
  "a[b]",
  "tostring(a)",
} do
  local operator = load("local a, b = ... return " .. code)
  functions[code] = function(_, ...)
    return operator(tensor(), ...)
  end
end
functions["a[b] = c"] = function(key, new)
  tensor()[key] = new
end

local tests = {}

function tests.tearDown()
  lf.set_memory_limit()
end

for name, f in pairs(functions) do
  tests["test_" .. name:gsub("%W", function(c)
    return ("_%x"):format(c:byte())
  end)] = function()
    math.randomseed(SEED)
    lf.set_memory_limit(lf.memory().live + (16 << 20))
    for call = 1, CALLS do
      local arguments =
        { math.random(3) > 1 and tensor() or value(1), value(1), value(1), value(1) }
      local caller = call % 2 == 0 and name ~= "bench" and lf.fuse(f) or f
      local ok, message = pcall(caller, table.unpack(arguments, 1, math.random(0, 4)))
      if
        not ok
        and (
          type(message) ~= "string"
          or message:find "lunafuse/[%w/_]+%.lua:%d+:"
          or message:find "internal"
        )
      then
        lu.fail(("call %d of %s: %s"):format(call, name, message))
      end
    end
  end
end

return tests
