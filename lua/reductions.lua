-- The reductions that are built from sum, max and min. Each runs fused, as one step.
local arguments = require "arguments"
local core = require "core"
local squares = require "squares"

local lf = core.methods
local DTYPES = core.dtypes()
local KEEP, NO_OPTIONS = { keepdim = true }, {}
local OPTIONS, VAR_OPTIONS = { keepdim = "boolean" }, { keepdim = "boolean", correction = "number" }
local row_length = squares.row_length
local READ_ONCE = 1 << 22 -- elements

local reductions = {}

---Sorts out t:f(d, options) and t:f(options).
---@param d Dims|table
---@param options? table
---@param types table<string, string>
---@return Dims, table
local function dims_and_options(d, options, types)
  if type(d) == "table" and d[1] == nil and options == nil then
    return nil, arguments.options(d, types)
  end
  return d, options == nil and NO_OPTIONS or arguments.options(options, types)
end

---@param t Tensor
---@param d? Dims|{keepdim: boolean}
---@param options? {keepdim: boolean}
---@return Tensor
function reductions.mean(t, d, options)
  arguments.float_tensor(t)
  d, options = dims_and_options(d, options, OPTIONS)
  return t:sum(d, options) / row_length(t, d)
end

---A value near each row's mean. A very large tensor is not worth reading twice: the mean of an
---eighth of it lies within sqrt(7) deviations of the whole's, which costs the variance at most 3
---bits.
---@param t Tensor
---@param d Dims
---@param n integer the length of a row
---@return Tensor centre, boolean is_sampled
local function centre_of(t, d, n)
  local is_sampled = d == nil and n >= READ_ONCE
  if is_sampled then
    local cut = 1
    for dim = 2, t:dim() do
      cut = t:size(cut) < 8 and dim or cut
    end
    t = t:narrow(cut, 1, (t:size(cut) + 7) // 8)
    n = t:numel()
  end
  return squares.centre(t, d, KEEP, n), is_sampled
end

---@param t Tensor
---@param d? Dims|{keepdim: boolean?, correction: number?}
---@param options? {keepdim: boolean?, correction: number?}
---@return Tensor
function reductions.var(t, d, options)
  arguments.float_tensor(t)
  d, options = dims_and_options(d, options, VAR_OPTIONS)
  local n, keep = row_length(t, d), options.keepdim and KEEP or nil
  local centre, is_sampled = centre_of(t, d, n)
  local deviation = t - centre
  local drift = squares.drift(deviation, d, keep, n, is_sampled)
  local freedom = math.max(n - (options.correction or 1), 0)
  return squares.reduce(deviation, d, keep, nil, function(total, scale)
    local variance = squares.without_drift(total, drift, scale, n) / freedom
    return squares.times(squares.times(variance, 1 / scale), 1 / scale)
  end)
end

---@param t Tensor
---@param d? Dims|{keepdim: boolean}
---@param options? {keepdim: boolean}
---@return Tensor
function reductions.norm(t, d, options)
  arguments.float_tensor(t)
  return squares.reduce(t, d, options, 0, function(total, scale)
    return squares.times(total:sqrt(), 1 / scale)
  end)
end

---@param t Tensor
---@param d? Dims|{keepdim: boolean}
---@param options? {keepdim: boolean}
---@return Tensor
function reductions.logsumexp(t, d, options)
  arguments.tensor(t, "argument 1")
  d, options = dims_and_options(d, options, OPTIONS)
  if not arguments.is_float(t) then
    t = t:to("f32")
  end
  if row_length(t, d) == 0 then
    return t:sum(d, options):log()
  end
  local largest = t:max(d, KEEP)
  local unrounded = largest:to(DTYPES[t:dtype()].computed_in)
  local shift = lf.where(unrounded:isfinite(), largest, 0) -- as inf - inf would be NaN
  local sum = (t - shift):exp():sum(d, options)
  return sum:log() + shift:reshape(sum:shape())
end

---@param pick "max"|"min"
---@param when_empty boolean
---@return fun(t: Tensor, d?: Dims|table, options?: table): Tensor|boolean
local function logical(pick, when_empty)
  return function(t, d, options)
    arguments.tensor(t, "argument 1")
    d, options = dims_and_options(d, options, OPTIONS)
    local result
    if row_length(t, d) == 0 then
      result = t:sum(d, options):eq(when_empty and 0 or 1)
    else
      result = lf[pick](t:to("bool"), d, options)
    end
    if d == nil and not options.keepdim then
      return result:item()
    end
    return result
  end
end

reductions.any = logical("max", false)
reductions.all = logical("min", true)

return reductions
