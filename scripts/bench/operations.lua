-- lunafuse's half of operations.py, for the command, the stock interpreter and operations.c.
-- Each line of input is a size and an expression, and is answered with the seconds of one call.
local lf = require "lunafuse"

local inputs = { lf = lf, tostring = tostring }

---@param n integer
local function make_inputs(n)
  inputs.n, inputs.shape = n, { n, n }
  inputs.x, inputs.y, inputs.z = lf.rand { n, n } + 0.5, lf.rand { n, n } + 0.5, lf.zeros { n, n }
  inputs.v, inputs.mask = lf.rand { n }, inputs.x:gt(1)
  inputs.ids, inputs.picks = lf.randint({ n }, 1, n), lf.randint({ n, n }, 1, n)
  inputs.whole, inputs.host = inputs.picks:to "i32", inputs.x:to "cpu"
  inputs.corner = inputs.x[{ { 1, math.min(n, 256) }, { 1, math.min(n, 256) } }]:clone()
  inputs.rows, inputs.device = inputs.corner:totable(), lf.device()
end

---Sets the global `call`.
---@param line string
local function prepare(line)
  local size, expression = line:match "^(%d+) (.*)"
  if inputs.n ~= tonumber(size) then
    make_inputs(tonumber(size) --[[@as integer]])
  end
  local names, values = {}, {}
  for name, value in pairs(inputs) do
    names[#names + 1], values[#values + 1] = name, value
  end
  local source = "local %s = ... return function() local _ = %s end"
  _G.call = assert(load(source:format(table.concat(names, ", "), expression)))(table.unpack(values))
end

if not arg then -- operations.c does the timing
  _G.prepare = prepare
  return
end
for line in io.lines() do
  prepare(line)
  print(lf.bench(_G.call, { cold = false, host = true, budget = 0.015 }).seconds)
  io.stdout:flush()
end
