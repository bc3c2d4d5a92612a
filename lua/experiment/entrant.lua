-- One candidate on one case: calls it under guard and under its timeout, and judges what it does.
local campaign = require "experiment.campaign"
local comparison = require "experiment.compare"
local core = require "core"
local inputs = require "experiment.inputs"
local kernels = require "experiment.kernel"
local tolerance = require "experiment.tolerance"

local DEFAULT_TIMEOUT = 60
-- On a GPU the timeout is for each wait, as a call may first have kernels to compile.
local COMPILE_ALLOWANCE = 10

---@class Entrant
---@field f function
---@field row Row whose verdict is "pass" for as long as nothing is known against it
---@field spec Setup
---@field device string
---@field key string its place in the script's journal
---@field stopwatch Stopwatch?
---@field timed_on InputCopy?
---@field store_key string? under which its times are kept
---@field work integer? the steps and launches of its last guarded call
---@field step_digest integer? of that call's steps
---@field launched_with string[]? the arguments of that call's user kernels
local Entrant = {}
Entrant.__index = Entrant

---@param fields table
---@return Entrant
function Entrant.new(fields)
  return setmetatable(fields, Entrant)
end

---@param verdict Verdict
---@param reason string
function Entrant:retire(verdict, reason)
  self.row.verdict, self.row.reason, self.stopwatch = verdict, reason, nil
  if verdict == "error" or verdict == "skipped" then
    self.row.max_diff = nil
  end
end

---Runs a function that calls the candidate, and waits for the device.
---@param f function
---@return any # its first result
function Entrant:supervised(f)
  local timeout = self.spec.timeout or DEFAULT_TIMEOUT
  local limit = timeout
    + (self.device == "cpu" and core.functions.device() == "cpu" and 0 or COMPILE_ALLOWANCE)
  local late = ("it ran past the timeout of %g s"):format(timeout)
  local started = core.clock()
  local ok, result = core.supervise(timeout, limit, campaign.line(self.key, late), f)
  local is_late = core.clock() - started > limit
  if is_late or not ok then
    error(is_late and late or result, 0)
  end
  return result
end

---Runs an activity, which returns why the candidate fails, if it does, and perhaps another verdict.
---@param activity fun(entrant: Entrant): string?, Verdict?
function Entrant:attempt(activity)
  local refusals = kernels.refusals
  local ok, reason, verdict = pcall(activity, self)
  kernels.noted = nil
  if not ok and kernels.refusals > refusals then
    self:retire("skipped", "needs a GPU")
  elseif not ok then
    self:retire("error", tostring(reason))
  elseif reason then
    self:retire(verdict or "fail", reason)
  end
end

---@param actual any
---@param answer Answer
---@return string? reason
function Entrant:judge_output(actual, answer)
  if not core.is_tensor(actual) then
    return "it returns " .. core.describe(actual) .. ", not a tensor"
  end
  local dtype, device = actual:dtype(), answer.expected:device()
  -- Products of 16-bit inputs are often kept in f32.
  local kept_wide = dtype == "f32" and answer.dtype:find "16" and answer.expected:dtype() == "f64"
  if dtype ~= answer.dtype and not kept_wide then
    return ("the dtype is %s, not %s"):format(dtype, answer.dtype)
  elseif actual:device() ~= device then
    return ("the output is on %s, not %s"):format(actual:device(), device)
  end
  local bounds = tolerance.bounds(self.spec, dtype, answer.scale)
  local stats = comparison.within(actual, answer.expected, bounds, answer.sensitivity)
  self.row.max_diff = math.max(self.row.max_diff or 0, stats.max_diff)
  return core.find_breach(actual, "its output") or stats.reason
end

---@param outputs table packed
---@param draw Draw
---@return string? reason
function Entrant:judge_outputs(outputs, draw)
  if outputs.n ~= #draw.answers then
    return ("it returns %d values, not %d"):format(outputs.n, #draw.answers)
  end
  for i, answer in ipairs(draw.answers) do
    local reason = self:judge_output(outputs[i], answer)
    if reason then
      return (outputs.n > 1 and ("output %d: "):format(i) or "") .. reason
    end
  end
end

---Calls the candidate once, with all new memory full of NaN and between margins.
---@param draw Draw
---@param copy InputCopy
---@return string? reason, Verdict?
function Entrant:check(draw, copy)
  local outputs
  self.launched_with = {}
  kernels.noted = self.launched_with
  local seen = self:supervised(function()
    core.swap_random_state(draw.seed, 0)
    return core.observe(self.device, function()
      outputs = table.pack(self.f(table.unpack(copy.values, 1, copy.values.n)))
    end)
  end)
  kernels.noted = nil
  self.work, self.step_digest, self.row.kernels = seen.work, seen.step_digest, seen.kernels
  local wrong = self:judge_outputs(outputs, draw)
  local harm = seen.breach or inputs.damage(copy)
  if harm or not (wrong and draw.altered_from) then
    return harm or wrong
  elseif not self:judge_outputs(outputs, draw.altered_from) then
    return "it gives its old answer for new inputs"
  end
  -- It may count on something, such as symmetry, that the script's inputs have and these do not.
  return "as `inputs` always gives the same values, they were altered, and then " .. wrong,
    "inconclusive"
end

---Gives the tensors that it was timed on new values. An answer kept for those tensors is now wrong,
---and one kept for those values shows as a second call that does less. The old
---values come last, so that no candidate finds its answer left in memory by the one before it.
---@param draw Draw
---@param timed Draw
---@return string? reason, Verdict?
function Entrant:check_again(draw, timed)
  local copy = inputs.copy(draw.inputs, self.timed_on)
  local reason, verdict = self:check(draw, copy)
  local first_work = self.work
  reason = reason or self:check(draw, copy)
  if not reason and self.work < first_work then
    reason = "it does less work on inputs that it has seen before, so its time means nothing"
  end
  reason = reason or self:check(timed, inputs.copy(timed.inputs, copy))
  return reason and "after timing, " .. reason, verdict
end

return Entrant
