-- Whether matching a case's draws, within one tolerance, proves that a candidate does the work.
local Variety = require "experiment.variety"
local arguments = require "arguments"
local bias = require "experiment.bias"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local reference = require "experiment.reference"
local tolerance = require "experiment.tolerance"

local lf = core.functions

---@class OutputEvidence
---@field output Output
---@field variety Variety
---@field sample Tensor of the last answer
---@field changes boolean? from one draw to the next
---@field echoes string[] the inputs that have matched it in every draw
---@field errors table<string, {sums: ErrorSums, is_biased: boolean}> of each, as the output

---@class Evidence
---@field given GivenTolerance
---@field outputs OutputEvidence[] but not the empty ones
---@field by_name table<string, OutputEvidence>
---@field has_several boolean? outputs, so a reason must say which it is about
local Evidence = {}
Evidence.__index = Evidence

---@param given GivenTolerance
---@return Evidence
function Evidence.new(given)
  return setmetatable({ given = given, outputs = {}, by_name = {} }, Evidence)
end

---@param input Tensor?
---@param like Tensor
---@return Tensor? view of the input in that shape, if there is one
local function shaped_like(input, like)
  if not input or arguments.is_float(input) ~= arguments.is_float(like) then
    return nil
  end
  local fits, view = pcall(input.expand, input, like:shape())
  return fits and view or input:numel() == like:numel() and input:reshape(like:shape()) or nil
end

---@param names string[]
---@param tensors table<string, Tensor>
---@param answer Answer
---@param bounds Bounds
---@return string[] those of the inputs that would pass for the answer
local function matching(names, tensors, answer, bounds)
  local matches, factor = {}, bounds.outlier_factor or 1
  -- Most inputs are far off, which is quicker to find out.
  local widest = { rtol = bounds.rtol * factor, atol = bounds.atol * factor }
  widest.rounds = bounds.rounds
  for _, name in ipairs(names) do
    local input = shaped_like(tensors[name], answer.expected)
    local is_near = input and not comparison.differs(input, answer.expected, widest)
    if input and is_near and not comparison.within(input, answer.expected, bounds).reason then
      matches[#matches + 1] = name
    end
  end
  return matches
end

---An input that matches element by element may still fail for the direction of its errors.
---@param known OutputEvidence
---@param tensors table<string, Tensor>
---@param answer Answer
---@param bounds Bounds
local function add_errors(known, tensors, answer, bounds)
  for _, name in ipairs(bounds.bias and known.echoes or {}) do
    local input = shaped_like(tensors[name], answer.expected) --[[@as Tensor]]
    local earlier = known.errors[name]
    local sums = bias.sums(input, answer.expected, answer.scale, earlier and earlier.sums)
    local is_biased = bias.beyond_reference(sums, bounds, answer) ~= nil
    known.errors[name] = { sums = sums, is_biased = is_biased }
  end
end

---Whether the answer before this one would now be wrong.
---@param answer Answer
---@return boolean
function Evidence:outdates(answer)
  local known = self.by_name[answer.name]
  local bounds = tolerance.bounds(self.given, answer.dtype, answer.scale)
  return not known
    or answer.sample:numel() == 0
    or comparison.differs(known.sample:to(answer.dtype), answer.sample, bounds)
end

---@param draw Draw
function Evidence:add(draw)
  local list, tensors = inputs.list(draw.inputs)
  self.has_several = #draw.answers > 1
  for _, answer in ipairs(draw.answers) do
    local known = self.by_name[answer.name]
    if known then
      known.changes = known.changes or self:outdates(answer)
    elseif answer.expected:numel() > 0 then
      local output = { name = answer.name, result = answer.result, is_input = answer.is_input }
      known = {
        output = output,
        variety = Variety.new(),
        sample = answer.sample,
        echoes = {},
        errors = {},
      }
      for i, input in ipairs(list) do
        known.echoes[i] = input.name
      end
      self.by_name[answer.name], self.outputs[#self.outputs + 1] = known, known
    end
    if answer.expected:numel() > 0 then
      local bounds = tolerance.bounds(self.given, answer.dtype, answer.scale)
      known.variety:add(answer, bounds)
      known.sample, known.echoes = answer.sample, matching(known.echoes, tensors, answer, bounds)
      add_errors(known, tensors, answer, bounds)
    end
  end
end

---Whether no answer that was kept from the draws so far is right for this one.
---@param draw Draw
---@return boolean
function Evidence:is_outdated_by(draw)
  for _, answer in ipairs(draw.answers) do
    local known = self.by_name[answer.name]
    if known and not known.changes and not self:outdates(answer) then
      return false
    end
  end
  return true
end

---@return table<string, Tensor> of the last answers, by name
function Evidence:samples()
  local samples = {}
  for name, known in pairs(self.by_name) do
    samples[name] = known.sample
  end
  return samples
end

---@param output Output
---@param reason string
---@return string
function Evidence:about(output, reason)
  return ((self.has_several or output.is_input) and output.name .. ": " or "") .. reason
end

---@return string? reason why a constant would pass, or nearly
function Evidence:sameness()
  if #self.outputs == 0 then
    return "the outputs are empty, so a constant would match too"
  end
  for _, known in ipairs(self.outputs) do
    local reason = known.variety:weakness()
    if reason then
      return self:about(known.output, reason)
    end
  end
end

---Values of both signs and of all sizes, with some NaN.
---@type fun(t: Tensor): Tensor
local wild_like = lf.fuse(function(t)
  if not arguments.is_float(t) then
    return ~t
  end
  local chance = lf.rand(t:shape(), { dtype = "f64", device = t:device() })
  local wild = ((chance * 1e4) % 1 - 0.5) * (chance * 60 - 20):exp()
  return lf.where(chance:lt(0.01), 0 / 0, wild)
end)

---Whether the task is to copy or to cast that input, whatever its values.
---@param draws Draws
---@param output Output
---@param name string
---@return boolean
local function is_copy(draws, output, name)
  local values = inputs.map_tensors(draws:values(), wild_like)
  collectgarbage()
  local result = reference.try(draws.spec, values, output)
  local input = result and shaped_like(select(2, inputs.list(values))[name], result)
  return result ~= nil
    and input ~= nil
    and not comparison.differs(input:to(result:dtype()), result, tolerance.EXACT)
end

---@param draws Draws
---@return string? reason why handing back an input would pass, if that is not the task
function Evidence:echo(draws)
  for _, known in ipairs(self.outputs) do
    for _, name in ipairs(known.echoes) do
      local passes = not (known.errors[name] and known.errors[name].is_biased)
      if passes and name == known.output.name then
        return self:about(known.output, "doing nothing would match too; choose other inputs")
      elseif passes and not is_copy(draws, known.output, name) then
        local reason = "an input would match too (%s); scale or shift the inputs, "
          .. "as in x * 3 - 1, so that the reference changes them by more than the tolerance"
        return self:about(known.output, reason:format(name))
      end
    end
  end
end

return Evidence
