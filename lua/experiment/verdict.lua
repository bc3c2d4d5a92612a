-- Checks candidates against the reference, on several draws of a case's inputs.
local arguments = require "arguments"
local comparison = require "experiment.compare"
local core = require "core"

local lf = core.functions

local verdict = {}

local DRAWS, NEARLY_ALL = 3, 0.99

---@alias Verdict "pass"|"fail"|"inconclusive"|"error"|"skipped"

---@param values table packed
---@param change fun(t: Tensor): Tensor
---@return table
local function map_tensors(values, change)
  local changed = { n = values.n }
  for i = 1, values.n do
    changed[i] = core.is_tensor(values[i]) and change(values[i]) or values[i]
  end
  return changed
end

---The inputs of one draw. Each call makes them anew, and leaves the generator in the same state.
---@param spec Experiment
---@param case table
---@param draw integer
---@return table packed
function verdict.inputs(spec, case, draw)
  lf.seed(draw)
  return table.pack(spec.inputs(case))
end

---@param f function
---@param inputs table packed
---@return table packed
local function call(f, inputs)
  return table.pack(f(table.unpack(inputs, 1, inputs.n)))
end

---@class Variety how far one of the reference's outputs is from a constant, over all draws
---@field low number the constants that would pass are from here...
---@field high number ...to here
---@field repeated integer elements that have their draw's most common value
---@field count integer

---A value that nearly all elements have is sure to be zero, an extreme or among a few samples.
---@type fun(expected: Tensor, dtype: DType, tolerance: Tolerance): Tensor, Tensor, Tensor
local measure_variety = lf.fuse(function(expected, dtype, tolerance)
  local flat = expected:to("f64"):reshape { -1 }
  local allowance = comparison.allowance(flat, dtype, tolerance)
  local repeated = flat:isnan():sum()
  for _, value in ipairs { 0, flat:min(), flat:max(), flat:select(1, 1), flat:select(1, #flat // 2 + 1) } do
    repeated = repeated:maximum(flat:eq(value):sum())
  end
  return (flat - allowance):max(), (flat + allowance):min(), repeated
end)

---@param variety Variety
---@param expected Tensor
---@param dtype DType
---@param tolerance Tolerance
local function add_variety(variety, expected, dtype, tolerance)
  if expected:numel() == 0 then
    return
  end
  local low, high, repeated = measure_variety(expected, dtype, tolerance)
  variety.low = math.max(low:item() --[[@as number]], variety.low)
  variety.high = math.min(high:item() --[[@as number]], variety.high)
  if expected:numel() > 1 then
    variety.repeated = variety.repeated + repeated:item()
  end
  variety.count = variety.count + expected:numel()
end

---Why matching the reference proves nothing, if so.
---@param varieties Variety[]
---@return string?
local function weakness(varieties)
  local reason
  for _, variety in ipairs(varieties) do
    if variety.low <= variety.high then
      reason = "a constant would match too; choose inputs that give varied outputs"
    elseif variety.repeated >= NEARLY_ALL * variety.count then
      local share = 100 * variety.repeated / variety.count
      reason = ("%.1f%% of the reference is one value; choose other inputs"):format(share)
    else
      return nil
    end
  end
  return reason
end

---The dtype that a candidate may give where the reference, on widened inputs, gives `expected`.
---@param actual Tensor
---@param expected Tensor
---@param inputs table packed
---@return string? reason
local function dtype_mismatch(actual, expected, inputs)
  local dtype, allowed = actual:dtype(), expected:dtype()
  if dtype == allowed then
    return nil
  end
  local has_floats = false
  for i = 1, inputs.n do
    if allowed == "f64" and core.is_tensor(inputs[i]) and arguments.is_float(inputs[i]) then
      has_floats = true
      if core.promote(inputs[i]:dtype(), dtype) == dtype then
        return nil
      end
    end
  end
  return ("the dtype is %s, %s"):format(dtype, has_floats and "less exact than the inputs" or "not " .. allowed)
end

---@class Finding what the draws so far show of one candidate
---@field verdict Verdict
---@field reason string?
---@field max_diff number
---@field varieties Variety[]

---@param finding Finding
---@param actual table packed
---@param expected table packed
---@param inputs table packed
---@param tolerance Tolerance
---@return string? reason why it fails
local function compare_outputs(finding, actual, expected, inputs, tolerance)
  if actual.n ~= expected.n then
    return ("it returns %d values, not %d"):format(actual.n, expected.n)
  end
  for i = 1, expected.n do
    local prefix = expected.n > 1 and ("output %d: "):format(i) or ""
    if not core.is_tensor(actual[i]) then
      return prefix .. "it returns " .. core.describe(actual[i]) .. ", not a tensor"
    end
    local _, stats = comparison.compare(actual[i], expected[i], tolerance)
    finding.max_diff = math.max(finding.max_diff, stats.max_diff)
    local reason = dtype_mismatch(actual[i], expected[i], inputs) or stats.reason
    if reason then
      return prefix .. reason
    end
    finding.varieties[i] = finding.varieties[i] or { low = -math.huge, high = math.huge, repeated = 0, count = 0 }
    add_variety(finding.varieties[i], expected[i], actual[i]:dtype(), tolerance)
  end
end

---@param spec Experiment
---@param case table
---@param draw integer
---@return table packed
local function reference_outputs(spec, case, draw)
  local expected = call(spec.reference, map_tensors(verdict.inputs(spec, case, draw), function(t)
    return arguments.is_float(t) and t:to("f64") or t
  end))
  for i = 1, math.max(expected.n, 1) do
    arguments.tensor(expected[i], "each result of the reference")
  end
  return expected
end

---@param spec Experiment
---@param case table
---@param names string[] of the candidates
---@return table<string, Finding>
function verdict.judge(spec, case, names)
  local tolerance, findings = { rtol = spec.rtol, atol = spec.atol }, {}
  for _, name in ipairs(names) do
    findings[name] = { verdict = "pass", max_diff = 0, varieties = {} }
  end
  for draw = 1, DRAWS do
    local expected = reference_outputs(spec, case, draw)
    for _, name in ipairs(names) do
      local finding = findings[name]
      if finding.verdict == "pass" then
        local inputs = verdict.inputs(spec, case, draw)
        local ran, actual = pcall(call, spec.candidates[name], inputs)
        finding.reason = ran and compare_outputs(finding, actual, expected, inputs, tolerance) or not ran and tostring(actual) or nil
        finding.verdict = not ran and "error" or finding.reason and "fail" or "pass"
      end
    end
  end
  for _, finding in pairs(findings) do
    if finding.verdict == "pass" then
      finding.reason = weakness(finding.varieties)
      finding.verdict = finding.reason and "inconclusive" or "pass"
    end
  end
  return findings
end

return verdict
