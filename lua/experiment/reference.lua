-- Runs the reference in f64, and works out what it returns and which inputs it writes.
local ahead = require "experiment.ahead"
local arguments = require "arguments"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local prepare = require "experiment.prepare"
local tolerance = require "experiment.tolerance"

local lf, fail = core.functions, arguments.fail

local reference = {}

---@class Output where the reference leaves one answer
---@field name string such as "output 1" or "input 2"
---@field result integer? its place among the reference's results, if it is one
---@field is_input boolean? a candidate must leave it in the input of that name
---@field is_view boolean? the reference returns an input's own memory

---@class Answer: Output
---@field expected Tensor
---@field result_shape integer[]? as the reference gave it, if it is reshaped to a written input
---@field sample Tensor of the expected values, which outlives them
---@field dtype DType that a candidate should give
---@field is_widened boolean whether the reference gave it in f64
---@field is_rounded boolean? to f32, to save memory
---@field scale number
---@field sensitivity fun(rtol: number): Tensor? how far rounding may move each element
---@field unwidened fun(): Tensor? what the reference gives for the inputs as they are

---@class Draw
---@field inputs table packed; only copies are passed to anyone
---@field device string of the first tensor among them
---@field answers Answer[]
---@field result_count integer of the reference
---@field written table<string, boolean> the names of the inputs that are outputs
---@field seed integer for the reference and each candidate
---@field is_random boolean whether the reference draws random numbers
---@field flops number of the reference's matmuls
---@field bytes integer of the inputs and outputs
---@field stale table<string, Tensor>? if the inputs were altered: samples of the answers before

---@param f function
---@param values table packed
---@return table packed
local function run(f, values)
  local results = table.pack(pcall(f, table.unpack(values, 1, values.n)))
  if results[1] then
    return table.pack(table.unpack(results, 2, results.n))
  end
  local problem = results[2]
  if type(problem) == "string" and problem:find "dtypes differ.*f64" then
    problem = problem
      .. "\nThe reference gets its float inputs widened to f64: "
      .. "return every tensor that it uses from inputs."
  end
  error(problem, 0)
end

---Runs the reference on other values than a draw's.
---@param spec Setup
---@param values table packed
---@param output Output
---@return Tensor? value unless the reference refuses such inputs
function reference.try(spec, values, output)
  local ran, results = pcall(run, spec.reference, values)
  if not ran then
    return nil
  end
  local value = results[output.result] or select(2, inputs.list(values))[output.name]
  return core.is_tensor(value) and value or nil
end

---@param spec Setup
---@param draw Draw
---@param answer Answer
---@param change fun(t: Tensor): Tensor for each float input
---@return Tensor? value in the answer's shape
local function rerun(spec, draw, answer, change)
  core.swap_random_state(~draw.seed, 0)
  local changed = inputs.map_tensors(draw.inputs, function(t)
    return arguments.is_float(t) and change(t) or t:clone()
  end)
  prepare(spec, draw.seed)
  local value = reference.try(spec, changed, answer)
  local fits = value and value:numel() == answer.expected:numel()
  return value and fits and value:reshape(answer.expected:shape()) or nil
end

---@type fun(t: Tensor, rtol: number): Tensor
local shake = lf.fuse(function(t, rtol)
  return t:to "f64" * (lf.randn(t:shape(), { dtype = "f64", device = t:device() }) * rtol + 1)
end)

---@type fun(moved: Tensor, expected: Tensor): Tensor
local distance = lf.fuse(function(moved, expected)
  local difference = (moved:to "f64" - expected:to "f64"):abs()
  return lf.where(difference:isnan(), math.huge, difference)
end)

---What rounding does to each element: that of the inputs, to about `rtol`, and the reference's own
---when they are not widened.
---@param spec Setup
---@param draw Draw
---@param answer Answer
---@param rtol number
---@return Tensor?
local function sensitivity(spec, draw, answer, rtol)
  local shaken = rerun(spec, draw, answer, function(t)
    return shake(t, rtol)
  end)
  shaken = shaken and distance(shaken, answer.expected)
  local narrow = shaken and answer.unwidened()
  return shaken and narrow and distance(narrow, answer.expected) + shaken or shaken
end

---@type fun(widened: Tensor, original: Tensor): boolean
local was_written = lf.fuse(function(widened, original)
  return (widened:ne(original:to(widened:dtype())) & ~(widened:isnan() & original:isnan())):any()
end)

---The inputs that `writes` names, in its order, and then the others that the reference has written
---in this draw or an earlier one.
---@param spec Setup
---@param list Input[]
---@param widened table<string, Tensor> after the reference has run
---@param changed table<string, boolean> by the reference; it adds to them
---@return Input[]
local function written_inputs(spec, list, widened, changed)
  local written, named = {}, {}
  for _, place in ipairs(spec.writes or {}) do
    local before = #written
    for _, input in ipairs(list) do
      written[#written + 1] = input.place == place and input or nil
    end
    if #written == before then
      fail("writes names input %d, but inputs returns no tensor there", place)
    end
    named[place] = true
  end
  for _, input in ipairs(list) do
    local after = widened[input.name]
    changed[input.name] = changed[input.name]
      or not inputs.is_freed(after) and was_written(after, input.tensor)
    written[#written + 1] = changed[input.name] and not named[input.place] and input or nil
  end
  return written
end

---A written input is the result that is the same tensor. If the reference leaves the input alone,
---it is the next result of its size.
---@param answers Answer[]
---@param after Tensor the input, once the reference has run
---@param is_changed boolean
---@return Answer?
local function result_for(answers, after, is_changed)
  for _, answer in ipairs(answers) do
    local fits = not answer.is_input and answer.expected:numel() == after:numel()
    if fits and (not is_changed or rawequal(answer.expected, after)) then
      return answer
    end
  end
end

---@param t Tensor
---@return Tensor copy
local function widen(t)
  return arguments.is_float(t) and t:dtype() ~= "f64" and t:to "f64" or t:clone()
end

---Fills in the draw's outputs. The widened inputs are garbage once it returns.
---@param spec Setup
---@param draw Draw
---@param changed table<string, boolean>
local function find_outputs(spec, draw, changed)
  local list, narrow = inputs.list(draw.inputs), nil
  for _, input in ipairs(list) do
    local dtype = input.tensor:dtype()
    narrow = arguments.is_float(input.tensor) and core.promote(narrow or dtype, dtype) or narrow
  end
  local values = inputs.map_tensors(draw.inputs, widen)
  local _, widened = inputs.list(values)

  prepare(spec, draw.seed)
  local flops = core.product_flops()
  local results = run(spec.reference, values)
  draw.flops, draw.result_count = core.product_flops() - flops, results.n
  draw.is_random = select(2, core.swap_random_state()) ~= 0

  local answers = draw.answers --[[@as table[] ]]
  for i = 1, results.n do
    local result = results[i]
    arguments.tensor(result, "each result of the reference")
    local dtype = result:dtype() == "f64" and narrow or result:dtype()
    answers[i] = { name = "output " .. i, result = i, expected = result, dtype = dtype }
    for _, t in pairs(widened) do
      answers[i].is_view = answers[i].is_view
        or not inputs.is_freed(t) and core.shares_memory(result, t)
    end
  end
  for _, input in ipairs(written_inputs(spec, list, widened, changed)) do
    local after = widened[input.name]
    local answer = result_for(answers, after, changed[input.name]) --[[@as table?]]
    if not answer then
      answer = { expected = after }
      answers[#answers + 1] = answer
    end
    answer.name, answer.is_input, answer.dtype = input.name, true, input.tensor:dtype()
    answer.result_shape = answer.expected:shape()
    answer.expected = answer.expected:reshape(after:shape())
    draw.written[input.name] = true
  end
  if #answers == 0 then
    fail "the reference returns no tensor and changes none of its inputs"
  end
end

---@type fun(t: Tensor): boolean
local is_unset = lf.fuse(function(t)
  return t:isnan():all()
end)

---@param draw Draw
---@return integer # an input that is read and written counts twice, and one from lf.empty once
local function bytes_moved(draw)
  local bytes = 0
  for _, input in ipairs((inputs.list(draw.inputs))) do
    local is_read = not (draw.written[input.name] and is_unset(input.tensor))
    bytes = bytes + (is_read and inputs.bytes(input.tensor) or 0)
  end
  for _, answer in ipairs(draw.answers) do
    bytes = bytes + answer.expected:numel() * core.dtypes()[answer.dtype].bytes
  end
  return bytes
end

---@param spec Setup
---@param values table packed inputs
---@param seed integer
---@param changed table<string, boolean> whether the reference has been seen to write each input;
---empty before a case's first draw
---@return Draw
function reference.answer(spec, values, seed, changed)
  local draw = { inputs = values, answers = {}, written = {}, seed = seed }
  local is_first = next(changed) == nil
  if is_first then
    ahead.of_inputs(values, function(t)
      was_written(widen(t), t)
    end)
  end
  find_outputs(spec, draw, changed)
  for _, answer in ipairs(is_first and draw.answers or {}) do
    collectgarbage()
    ahead.of_answer(spec, answer.expected, answer.dtype)
  end
  for _, answer in ipairs(draw.answers) do
    collectgarbage()
    local expected, distances = answer.expected:clone(), {} -- a candidate might write to the result
    answer.expected, answer.is_widened = expected, expected:dtype() == "f64"
    answer.sample, answer.scale = comparison.sample(expected), tolerance.scale(expected)
    function answer.sensitivity(rtol)
      distances[rtol] = distances[rtol] or sensitivity(spec, draw, answer, rtol)
      return distances[rtol]
    end
    function answer.unwidened()
      return rerun(spec, draw, answer, lf.clone)
    end
  end
  collectgarbage()
  local first = inputs.list(values)[1]
  draw.device = (first and first.tensor or draw.answers[1].expected):device()
  draw.bytes = bytes_moved(draw)
  return draw
end

return reference
