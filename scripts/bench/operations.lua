-- lunafuse's half of operations.py. Each line of input has the least seconds of a loop, a size, a
-- dtype and a case, and is answered with the seconds of one call.
local lf = require "lunafuse"

local by_slow_function = lf.fuse(function(x, v)
  return x * v:sin():abs() ^ 1.5
end)

---The same as torch_inputs in operation_cases.py.
---@param n integer
---@param dtype DType
---@return table<string, any>
local function make_inputs(n, dtype)
  local function normal(...)
    return lf.randn({ ... }, { dtype = dtype })
  end
  local side, edge = math.max(math.floor(math.sqrt(n)) // 4 * 4, 4), { 1, math.min(n, 256) }
  local x, picks = normal(n, n), lf.randint({ n, n }, 1, n)
  local corner = x[{ edge, edge }]:clone()
  return {
    x = x,
    y = normal(n, n),
    z = normal(n, n),
    v = normal(n),
    one = normal(1),
    positive = x:abs() + 0.5,
    odd = normal(n - 1, n - 1),
    odd_v = normal(n - 1),
    thin = normal(n * n // 17, 17),
    image = normal(side, side, side, side),
    filters = normal(side, side, 3, 3),
    c = normal(side):abs(),
    q = normal(1, 8, n, 64),
    mask = x:gt(0),
    ids = picks[1]:clone(),
    picks = picks,
    whole = picks:to "i32",
    host = x:to "cpu",
    corner = corner,
    rows = corner:totable(),
    n = n,
    shape = { n, n },
    device = lf.device(),
  }
end

---@param case string
---@return boolean
local function is_assignment(case)
  return case:find "^[%w%[%]]+ = " ~= nil
end

---A function that has the inputs as upvalues.
---@param parameters string
---@param body string
---@param dtype DType
---@param inputs table<string, any>
---@return function
local function compile(parameters, body, dtype, inputs)
  local names = { "lf", "tostring", "by_slow_function", "typed" }
  local values = { lf, tostring, by_slow_function, { dtype = dtype } }
  for name, value in pairs(inputs) do
    names[#names + 1], values[#values + 1] = name, value
  end
  local source = "local %s = ... return function(%s) %s end"
  return assert(load(source:format(table.concat(names, ", "), parameters, body)))(
    table.unpack(values)
  )
end

local inputs, inputs_key = {}, ""

---Sets the global `call`.
---@param line string
---@return number least_seconds
local function prepare(line)
  local least_seconds, key, size, dtype, case = line:match "^(%S+) ((%d+) (%w+)) (.*)"
  if key ~= inputs_key then
    inputs, inputs_key = make_inputs(tonumber(size) --[[@as integer]], dtype), key
  end
  _G.call = compile("", is_assignment(case) and case or "local _ = " .. case, dtype, inputs)
  return tonumber(least_seconds) --[[@as number]]
end

if not (arg and arg[0]) then -- the host does the timing
  _G.prepare = prepare
  ---@param case string
  ---@param parameters string
  ---@param dtype DType
  ---@return function
  function _G.function_of(case, parameters, dtype)
    return compile(parameters, is_assignment(case) and case or "return " .. case, dtype, {})
  end
  return
end

---@param calls integer
---@return number seconds
local function time_loop(calls)
  local call, start = _G.call, lf.clock()
  for _ = 1, calls do
    call()
  end
  lf.sync()
  return lf.clock() - start
end

-- The loop doubles until it is long enough, and the best of three counts. A first call may compile.
for line in io.lines() do
  local least_seconds, calls = prepare(line), 1
  time_loop(1)
  local seconds = time_loop(calls)
  while seconds < least_seconds do
    calls = calls * 2
    seconds = time_loop(calls)
  end
  print(math.min(seconds, time_loop(calls), time_loop(calls)) / calls)
end
