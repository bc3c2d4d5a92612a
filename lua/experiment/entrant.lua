-- One candidate on one case: calls it under guard and a timeout, and has its outputs judged.
local Judge = require "experiment.judge"
local campaign = require "experiment.campaign"
local core = require "core"
local inputs = require "experiment.inputs"
local kernels = require "experiment.kernel"
local prepare = require "experiment.prepare"
local text = require "report.text"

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
---@field judge Judge
---@field evidence Evidence for its tolerance
---@field times table? the fields of its row that hold times
---@field is_gated boolean whether it was timed behind the gate
---@field store_key string? under which its times are kept
---@field work integer? the steps and launches of its last guarded call
---@field lessened_work integer? of a call after the timing, if less than when it was checked
---@field step_digest integer? of that call's steps
---@field launched_with string[]? the arguments of that call's user kernels
local Entrant = {}
Entrant.__index = Entrant

---@param fields table
---@return Entrant
function Entrant.new(fields)
  fields.judge = Judge.new(fields.evidence.given, fields.row)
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
  local late = text.number("it ran past the timeout of %g s", timeout)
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
  collectgarbage() -- the copies and outputs of the one before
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

---Judges one call.
---@param returned table packed
---@param copy InputCopy that it was called on
---@param draw Draw
---@param breach string? that was seen during the call
---@return string? reason, Verdict?
function Entrant:verdict_on(returned, copy, draw, breach)
  local harm = breach or inputs.breakage(copy)
  local wrong = not harm and self.judge:call(returned, copy, draw) or nil
  local is_stale = wrong and draw.stale and self.judge:is_stale(returned, copy, draw)
  harm = harm or inputs.damage(copy, draw.written)
  if harm or not (wrong and draw.stale) then
    return harm or wrong
  elseif is_stale then
    return "it gives its old answer for new inputs"
  end
  -- It may count on something, such as symmetry, that the script's inputs have and these do not.
  return "as `inputs` always gives the same values, they were altered, and then " .. wrong,
    "inconclusive"
end

---Calls the candidate once, with all new memory full of NaN and between margins.
---@param draw Draw
---@param copy InputCopy
---@return string? reason, Verdict?
function Entrant:check(draw, copy)
  local returned
  collectgarbage()
  self.launched_with = {}
  kernels.noted = self.launched_with
  local seen = self:supervised(function()
    prepare(self.spec, draw.seed, self.row.candidate)
    return core.observe(self.device, function()
      returned = table.pack(self.f(table.unpack(copy.values, 1, copy.values.n)))
    end)
  end)
  kernels.noted = nil
  self.work, self.step_digest, self.row.kernels = seen.work, seen.step_digest, seen.kernels
  return self:verdict_on(returned, copy, draw, seen.breach)
end

---@class TimedCall
---@field seconds number
---@field work integer its steps and launches
---@field returned table? packed

---Calls the candidate once as the timer does, so that it cannot tell that it is being checked.
---@param copy InputCopy
---@param seed integer
---@return TimedCall
function Entrant:time_once(copy, seed)
  collectgarbage()
  return self:supervised(function()
    prepare(self.spec, seed, self.row.candidate)
    local work, values = core.work_done(self.device), copy.values
    local all = table.pack(
      core.time(self.device, false, self.is_gated, self.f, table.unpack(values, 1, values.n))
    )
    return {
      seconds = all[1],
      work = core.work_done(self.device) - work,
      returned = table.pack(table.unpack(all, 2, all.n)),
    }
  end)
end

return Entrant
