-- Holds one candidate's outputs against the reference's, draw after draw.
local bias = require "experiment.bias"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local tolerance = require "experiment.tolerance"

local DTYPES = core.dtypes()
local LOWER_PRECISIONS = { { "tf32", "TF32 or f16" }, { "bf16", "bf16" } }
local RETURNED = ", as returned" -- after the name of a written input

---@class Judge
---@field given GivenTolerance
---@field row Row
---@field errors table<string, {sums: ErrorSums, bounds: Bounds}> of each output, over all draws
---@field doubt string? why matching proves nothing for this candidate
local Judge = {}
Judge.__index = Judge

---@param given GivenTolerance
---@param row Row
---@return Judge
function Judge.new(given, row)
  return setmetatable({ given = given, row = row, errors = {} }, Judge)
end

---@param returned table packed
---@return integer # without nils at the end, which is how a host's function returns nothing
local function count_values(returned)
  local count = returned.n
  while count > 0 and returned[count] == nil do
    count = count - 1
  end
  return count
end

---A candidate may return all that the reference does, or leave out what it writes to its inputs.
---@param returned table packed
---@param copy InputCopy that it was called on
---@param draw Draw
---@return any[]? outputs one for each answer
---@return string? reason
function Judge.outputs(returned, copy, draw)
  local outputs, count = {}, 0
  for i, answer in ipairs(draw.answers) do
    if answer.is_input then
      outputs[i] = copy.tensors[answer.name]
    else
      count = count + 1
      outputs[i] = returned[returned.n == draw.result_count and answer.result or count]
    end
  end
  if count > 0 and returned.n ~= count and returned.n ~= draw.result_count then
    return nil, ("it returns %d values, not %d"):format(returned.n, count)
  end
  return outputs
end

---@param draw Draw
---@param answer Answer
---@param reason string
---@return string
local function about(draw, answer, reason)
  return ((#draw.answers > 1 or answer.is_input) and answer.name .. ": " or "") .. reason
end

---@param actual any
---@param answer Answer
---@return string? reason
local function wrong_kind(actual, answer)
  if not core.is_tensor(actual) then
    return "it returns " .. core.describe(actual) .. ", not a tensor"
  end
  local dtype, device = actual:dtype(), answer.expected:device()
  -- Products of narrow inputs are often kept in f32.
  local kept_wide = answer.is_widened and dtype == DTYPES[answer.dtype].computed_in
  if dtype ~= answer.dtype and not kept_wide then
    return ("the dtype is %s, not %s"):format(dtype, answer.dtype)
  elseif actual:device() ~= device then
    return ("the output is on %s, not %s"):format(actual:device(), device)
  end
end

---@param actual Tensor that has failed
---@param answer Answer
---@param bounds Bounds
---@return string # what to add to the reason
function Judge:precision_hint(actual, answer, bounds)
  for _, lower in ipairs(bounds.precision and LOWER_PRECISIONS or {}) do
    local looser = tolerance.bounds({ precision = lower[1] }, actual:dtype(), answer.scale)
    if
      looser.rtol > bounds.rtol
      and not comparison.within(actual, answer.expected, looser, answer.sensitivity).reason
      and bias.looks_like_rounding(bias.sums(actual, answer.expected, answer.scale), looser)
    then
      local hint = "\nThe errors are about those of %s. If that is meant, give precision = "
        .. "{[%q] = %q}."
      return hint:format(lower[2], self.row.candidate, lower[1])
    end
  end
  return ""
end

---@param actual any
---@param answer Answer
---@return string? reason
function Judge:output(actual, answer)
  local reason = wrong_kind(actual, answer)
  if reason then
    return reason
  end
  local bounds = tolerance.bounds(self.given, actual:dtype(), answer.scale)
  local stats = comparison.within(actual, answer.expected, bounds, answer.sensitivity)
  if stats.reason or not answer.is_rounded then
    self.row.max_diff = math.max(self.row.max_diff or 0, stats.max_diff)
  end
  if bounds.bias and not stats.reason then
    local earlier = self.errors[answer.name]
    local sums = bias.sums(actual, answer.expected, answer.scale, earlier and earlier.sums)
    self.errors[answer.name] = { sums = sums, bounds = bounds }
  end
  return core.find_breach(actual, "its output")
    or stats.reason and stats.reason .. self:precision_hint(actual, answer, bounds)
end

---@param outputs any[]
---@param draw Draw
---@return RowTolerance[]
function Judge:tolerances(outputs, draw)
  local list = {}
  for i, answer in ipairs(draw.answers) do
    local dtype = wrong_kind(outputs[i], answer) and answer.dtype or outputs[i]:dtype()
    local bounds = tolerance.bounds(self.given, dtype, answer.scale)
    list[i] = { output = answer.name, rtol = bounds.rtol, atol = bounds.atol, bias = bounds.bias }
  end
  return list
end

---Values that are right only because they are the input's own were never computed or copied.
---@param actual Tensor
---@param answer Answer
---@param copy InputCopy
---@return string? doubt
local function find_alias(actual, answer, copy)
  for _, input in ipairs((answer.is_input or answer.is_view) and {} or inputs.list(copy.values)) do
    if core.shares_memory(actual, input.tensor) then
      return ("it returns the memory of %s, where the reference makes a copy"):format(input.name)
    end
  end
end

---A written input's answer, for a value that is returned in its place and is judged apart from it.
---@param answer Answer
---@return Answer
local function as_returned(answer)
  return setmetatable({ name = answer.name .. RETURNED }, { __index = answer })
end

---@param value any
---@param copy InputCopy
---@param draw Draw
---@return boolean # whether it is a written input, a view of one or a copy of one
local function is_written(value, copy, draw)
  for name in pairs(core.is_tensor(value) and draw.written or {}) do
    local input = copy.tensors[name]
    local is_alike = value:numel() == input:numel()
      and value:dtype() == input:dtype()
      and value:device() == input:device()
    if
      core.shares_memory(value, input)
      or is_alike and not comparison.differs(value:reshape(input:shape()), input, tolerance.EXACT)
    then
      return true
    end
  end
  return false
end

---What a candidate returns although it need not, having written it to its inputs.
---@param returned table packed
---@param copy InputCopy
---@param draw Draw
---@return string? reason
function Judge:optional_results(returned, copy, draw)
  local count, is_in_order = count_values(returned), returned.n == draw.result_count
  local is_all_written = true
  for _, answer in ipairs(draw.answers) do
    is_all_written = is_all_written and answer.is_input == true
    local value, input = returned[answer.result], copy.tensors[answer.name]
    if count > 0 and is_in_order and answer.result and input and not rawequal(value, input) then
      -- The reference's result may have another shape than the buffer that takes it.
      local fits = core.is_tensor(value)
        and table.concat(value:shape(), " ") == table.concat(answer.result_shape, " ")
      local apart = as_returned(answer)
      local reason = self:output(fits and value:reshape(input:shape()) or value, apart)
      if reason then
        return about(draw, apart, reason)
      end
    end
  end
  for i = 1, is_all_written and not is_in_order and count or 0 do
    if not is_written(returned[i], copy, draw) then
      local reason = "its result %d is %s, and not an input that it writes; return those or nothing"
      return reason:format(i, core.describe(returned[i]))
    end
  end
end

---@param returned table packed
---@param copy InputCopy that it was called on
---@param draw Draw
---@return string? reason
function Judge:call(returned, copy, draw)
  local outputs, problem = Judge.outputs(returned, copy, draw)
  if not outputs then
    return problem
  end
  self.row.tolerances = self.row.tolerances or self:tolerances(outputs, draw)
  for i, answer in ipairs(draw.answers) do
    local reason = self:output(outputs[i], answer)
    if reason then
      return about(draw, answer, reason)
    end
    self.doubt = self.doubt or find_alias(outputs[i], answer, copy)
  end
  return self:optional_results(returned, copy, draw)
end

---Whether the outputs are what the inputs gave before they were altered.
---@param returned table packed
---@param copy InputCopy
---@param draw Draw
---@return boolean
function Judge:is_stale(returned, copy, draw)
  local outputs = Judge.outputs(returned, copy, draw) or {}
  for i, answer in ipairs(draw.answers) do
    local old = draw.stale[answer.name]
    if old and wrong_kind(outputs[i], answer) then
      return false
    end
    local bounds = old and tolerance.bounds(self.given, outputs[i]:dtype(), answer.scale)
    if old and comparison.within(comparison.sample(outputs[i]), old, bounds).reason then
      return false
    end
  end
  return true
end

---Judges the errors of all draws so far together.
---@param draw Draw the last
---@return string? reason
function Judge:direction(draw)
  for _, answer in ipairs(draw.answers) do
    for _, judged in ipairs { answer, as_returned(answer) } do
      local errors = self.errors[judged.name]
      local reason = errors and bias.beyond_reference(errors.sums, errors.bounds, answer)
      if reason then
        return about(draw, judged, reason)
      end
    end
  end
end

return Judge
