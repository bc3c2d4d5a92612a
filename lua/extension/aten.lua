-- ATen's operations, for runtime/extension/torch/, in terms of lunafuse's. Their dimensions and
-- indices count from 0. Options come as {dtype, device}.
local arguments = require "arguments"
local core = require "core"

local lf, fail = core.functions, arguments.fail

local aten = {}

for name in
  ([[abs ceil cos erf exp expm1 floor log log1p mish neg relu round rsqrt sigmoid sign silu sin
  softplus sqrt tanh isfinite isnan mul div pow clamp elu leaky_relu tril triu eq ne lt le gt ge
  maximum minimum matmul linear reshape expand item where]]):gmatch "%S+"
do
  aten[name] = lf[name]
end
aten.mm, aten.bmm = lf.matmul, lf.matmul

---@param d integer
---@return integer
local function from_one(d)
  return d < 0 and d or d + 1
end

---@param dims integer[]?
---@return integer[]?
local function all_from_one(dims)
  local list = {}
  for i, d in ipairs(dims or {}) do
    list[i] = from_one(d)
  end
  return list[1] and list
end

-- Creation

---@param options string[]
---@param dtype string? for want of one
---@param device string?
---@return Placement
local function placement(options, dtype, device)
  return { dtype = options[1] or dtype or "f32", device = options[2] or device or "cpu" }
end

---@param value number|boolean
---@return string
local function dtype_for(value)
  return type(value) == "boolean" and "bool" or math.type(value) == "integer" and "i64" or "f32"
end

function aten.empty(shape, options, like)
  return lf.empty(shape, placement(options, like and like:dtype(), like and like:device()))
end

function aten.full(shape, value, options)
  return lf.full(shape, value, placement(options, dtype_for(value)))
end

for _, name in ipairs { "rand", "randn", "eye" } do
  aten[name] = function(size, options)
    return lf[name](size, placement(options))
  end
end

function aten.tensor(values, options)
  return lf.tensor(values, placement(options, dtype_for(values[1] or 0.0)))
end

function aten.arange(start, stop, step, options)
  local where = placement(options, dtype_for(start + stop + step))
  local count = math.max(math.ceil((stop - start) / step), 0)
  return count == 0 and lf.empty({ 0 }, where)
    or lf.arange(start, start + (count - 1) * step, step, where)
end

---As in ATen, the dimensions lie in memory in the order that they have in `like`. Kernels that
---treat a transposed tensor as a flat array count on that.
function aten.empty_like(like, options, keeps_order)
  local shape, strides, order = like:shape(), like:stride(), {}
  local in_order = true
  for d = 1, #shape do
    order[d] = d
    keeps_order = keeps_order and strides[d] > 0
    in_order = in_order and (d == 1 or strides[d] <= strides[d - 1])
  end
  if in_order or not keeps_order then
    return aten.empty(shape, options, like)
  end
  table.sort(order, function(a, b)
    return strides[a] > strides[b] or strides[a] == strides[b] and a < b
  end)
  local stored, back = {}, {}
  for place, d in ipairs(order) do
    stored[place], back[d] = shape[d], place
  end
  local base = aten.empty(stored, options, like)
  return base:permute(back)
end

-- Copies and writes

function aten.copy(target, source)
  if core.is_tensor(source) then
    target:copy(source:to(target:device()))
  else
    target:fill(source)
  end
end

function aten.clone(t, keeps_order)
  return aten.empty_like(t, {}, keeps_order):copy(t)
end

function aten.to(t, options)
  return t:to(placement(options, t:dtype(), t:device()))
end

aten.in_place = lf.fuse(function(name, t, ...)
  t:copy(aten[name](t, ...))
end)

-- Arithmetic

for _, name in ipairs { "add", "sub" } do
  aten[name] = function(a, b, alpha)
    return lf[name](a, (alpha or 1) == 1 and b or b * alpha)
  end
end

function aten.reciprocal(t)
  return 1 / t
end

function aten.square(t)
  return t * t
end

function aten.clamp_min(t, low)
  return t:maximum(low)
end

function aten.clamp_max(t, high)
  return t:minimum(high)
end

function aten.gelu(t, approximate)
  return approximate == "tanh" and t:gelu_tanh() or t:gelu()
end

function aten.masked_fill(t, mask, value)
  return lf.where(mask, value, t):to(t:dtype())
end

aten.addmm = lf.fuse(function(c, a, b, beta, alpha)
  local product = a:matmul(b) * alpha
  return beta == 0 and product or product + c * beta
end)

-- Reductions

for name, ours in pairs {
  sum = "sum",
  mean = "mean",
  prod = "prod",
  amax = "max",
  amin = "min",
  logsumexp = "logsumexp",
} do
  aten[name] = function(t, dims, keepdim)
    return lf[ours](t, all_from_one(dims), { keepdim = keepdim })
  end
end

for name, pairwise in pairs { max = lf.maximum, min = lf.minimum } do
  aten["arg" .. name] = function(t, dim, keepdim)
    return lf["arg" .. name](t, dim and from_one(dim), { keepdim = keepdim }) - 1
  end
  aten[name] = function(t, other, keepdim)
    if math.type(other) then
      return { aten["a" .. name](t, { other }, keepdim), aten["arg" .. name](t, other, keepdim) }
    end
    return other and pairwise(t, other) or lf[name](t)
  end
end

for _, name in ipairs { "all", "any" } do
  aten[name] = function(t)
    return lf[name](t:reshape { -1 }, 1)
  end
end

function aten.var(t, dims, unbiased, keepdim)
  return t:var(all_from_one(dims), { correction = unbiased == false and 0 or 1, keepdim = keepdim })
end

function aten.norm(t, p, dims, keepdim)
  if p == 2 then
    return t:norm(all_from_one(dims), { keepdim = keepdim })
  elseif math.abs(p) == math.huge then
    return aten[p > 0 and "amax" or "amin"](t:abs(), dims, keepdim)
  end
  return p == 0 and aten.sum(t:ne(0), dims, keepdim):to(t:dtype())
    or aten.sum(t:abs() ^ p, dims, keepdim) ^ (1 / p)
end

-- Along one dimension

for name in ("softmax log_softmax cumsum cumprod squeeze unsqueeze cat stack"):gmatch "%S+" do
  aten[name] = function(t, dim)
    return lf[name](t, dim and from_one(dim))
  end
end

function aten.select(t, dim, index)
  return t:select(from_one(dim), from_one(index))
end

function aten.narrow(t, dim, start, length)
  return t:narrow(from_one(dim), from_one(start), length)
end

function aten.slice(t, dim, start, stop)
  local size = t:size(from_one(dim))
  local function within(place)
    return math.max(math.min(place < 0 and place + size or place, size), 0)
  end
  start = within(start or 0)
  local length = math.max(within(stop or size) - start, 0)
  return aten.narrow(t, dim, length > 0 and start or 0, length)
end

function aten.index_select(t, dim, ids)
  return t:index(from_one(dim), ids + 1)
end

function aten.gather(t, dim, ids)
  return t:gather(from_one(dim), ids + 1)
end

-- Shapes

function aten.view(t, shape)
  local view = t:reshape(shape)
  if view:numel() > 0 and not core.shares_memory(view, t) then
    fail("view: the strides of this %s do not allow it; use reshape", arguments.shape_text(t))
  end
  return view
end

function aten.t(t)
  return t:dim() < 2 and t or t:t()
end

function aten.transpose(t, first, second)
  return t:transpose(from_one(first), from_one(second))
end

function aten.permute(t, dims)
  return t:permute(all_from_one(dims) or {})
end

function aten.flatten(t, first, last)
  local shape, merged = t:shape(), {}
  if #shape > 0 then
    first, last = first % #shape + 1, last % #shape + 1
  end
  for d, size in ipairs(shape) do
    local joins = d > first and d <= last
    merged[joins and #merged or #merged + 1] = joins and merged[#merged] * size or size
  end
  return t:reshape(#shape > 0 and merged or { 1 })
end

return aten
