-- What to write instead of a name from NumPy, PyTorch or Torch7.
local core = require "core"

local misnomers = {}

---Each is for the names before it. A bare name is another word for the same function; the rest is
---code, in which x and y are tensors, d is a dimension and n a number.
---@type table<string, string>
local SPELLINGS = {
  ["view"] = "reshape",
  ["mm bmm mv dot inner"] = "matmul",
  ["T mT"] = "t",
  ["astype type_as"] = "to",
  ["concatenate concat"] = "cat",
  ["array asarray as_tensor Tensor FloatTensor"] = "tensor",
  ["tolist"] = "totable",
  ["ndim ndimension nDimension"] = "dim",
  ["nElement nelement"] = "numel",
  ["manual_seed manualSeed"] = "seed",
  ["synchronize"] = "sync",
  ["clip"] = "clamp",
  ["range"] = "arange",
  ["index_select take"] = "index",
  ["take_along_axis take_along_dim"] = "gather",
  ["cumulative_sum"] = "cumsum",
  ["put_along_axis"] = "scatter",
  ["scaled_dot_product_attention"] = "attention",
  ["allclose"] = "compare",
  ["assert_close assert_allclose"] = "check",
  ["cmul multiply"] = "mul",
  ["subtract"] = "sub",
  ["divide true_divide"] = "div",
  ["floor_divide"] = "floor_div",
  ["remainder"] = "mod",
  ["power"] = "pow",
  ["negative"] = "neg",
  ["absolute fabs"] = "abs",
  ["rint around"] = "round",
  ["amax"] = "max",
  ["amin"] = "min",
  ["average"] = "mean",
  ["greater"] = "gt",
  ["greater_equal"] = "ge",
  ["less"] = "lt",
  ["less_equal"] = "le",
  ["not_equal"] = "ne",
  ["logical_and bitwise_and"] = "band",
  ["logical_or bitwise_or"] = "bor",
  ["logical_xor bitwise_xor"] = "bxor",
  ["expand_dims"] = "unsqueeze",
  ["broadcast_to"] = "expand",
  ["swapaxes swapdims"] = "transpose",
  ["moveaxis movedim"] = "permute",
  ["ascontiguousarray"] = "contiguous",
  ["identity"] = "eye",
  ["strides"] = "stride",
  ["permutation"] = "randperm",
  ["uniform"] = "rand",
  ["normal standard_normal"] = "randn",
  ["swish"] = "silu",
  ["expit"] = "sigmoid",
  ["vector_norm"] = "norm",
  ["compile jit"] = "fuse",
  ["empty_cache"] = "trim",
  ["memory_allocated max_memory_allocated"] = "memory",
  ["reset_peak_memory_stats"] = "reset_peak_memory",
  ["time perf_counter"] = "clock",
  ["savez save_file"] = "save",
  ["load_file safe_open"] = "load",
  ["set_default_device"] = "set_device",

  ["flatten ravel"] = "x:reshape { -1 }",
  ["view_as reshape_as"] = "x:reshape(y:shape())",
  ["expand_as"] = "x:expand(y:shape())",
  ["float"] = 'x:to "f32"',
  ["double"] = 'x:to "f64"',
  ["half"] = 'x:to "f16"',
  ["long"] = 'x:to "i64"',
  ["int"] = 'x:to "i32"',
  ["byte"] = 'x:to "u8"',
  ["bool"] = 'x:to "bool"',
  ["cpu"] = 'x:to "cpu"',
  ["zeros_like new_zeros"] = "lf.zeros(x:shape(), { dtype = x:dtype(), device = x:device() })",
  ["ones_like new_ones"] = "lf.ones(x:shape(), { dtype = x:dtype(), device = x:device() })",
  ["empty_like new_empty"] = "lf.empty(x:shape(), { dtype = x:dtype(), device = x:device() })",
  ["rand_like"] = "lf.rand(x:shape(), { dtype = x:dtype(), device = x:device() })",
  ["randn_like"] = "lf.randn(x:shape(), { dtype = x:dtype(), device = x:device() })",
  ["full_like new_full"] = "x:clone():fill(n)",
  ["zero_ zero"] = "x:fill(0)",
  ["linspace"] = "lf.arange(0, n - 1) * (high - low) / (n - 1) + low",
  ["std"] = "x:var(d):sqrt()",
  ["square"] = "x ^ 2",
  ["reciprocal"] = "1 / x",
  ["tan"] = "x:sin() / x:cos()",
  ["log2"] = "x:log() / math.log(2)",
  ["log10"] = "x:log() / math.log(10)",
  ["exp2"] = "2 ^ x",
  ["erfc"] = "1 - x:erf()",
  ["trunc fix"] = "x:abs():floor() * x:sign()",
  ["lerp"] = "x + (y - x) * n",
  ["clamp_min"] = "x:clamp(low)",
  ["clamp_max"] = "x:clamp(nil, high)",
  ["hardtanh"] = "x:clamp(-1, 1)",
  ["relu6"] = "x:clamp(0, 6)",
  ["logsigmoid"] = "-(-x):softplus()",
  ["normalize"] = "x / x:norm(d, { keepdim = true })",
  ["isinf"] = "x:abs():eq(math.huge)",
  ["isclose"] = "(x - y):abs():le(1e-8 + 1e-5 * y:abs())",
  ["equal array_equal"] = "x:eq(y):all()",
  ["logical_not bitwise_not invert"] = "~mask",
  ["nan_to_num"] = "lf.where(x:isnan(), 0, x)",
  ["nansum"] = "lf.where(x:isnan(), 0, x):sum(d)",
  ["masked_fill"] = "lf.where(mask, n, x)",
  ["count_nonzero"] = "x:ne(0):sum(d)",
  ["outer"] = "x[1]:unsqueeze(2) * y[1]",
  ["addmm baddbmm"] = "x:matmul(y) + n",
  ["diag diagonal"] = "x:gather(2, lf.arange(1, #x):unsqueeze(2)):squeeze(2)",
  ["trace"] = "(x * lf.eye(#x)):sum()",
  ["vstack"] = "lf.cat({ x, y }, 1)",
  ["hstack"] = "lf.cat({ x, y }, 2)",
  ["split chunk"] = "x:narrow(d, 1, n), x:narrow(d, n + 1, n)",
  ["unbind"] = "x:select(d, n)",
  ["tile repeat"] = "lf.cat({ x, x }, d)",
  ["repeat_interleave"] = "x[lf.arange(0, #x * n - 1) // n + 1]",
  ["embedding"] = "x[ids]",
  ["one_hot"] = "ids:unsqueeze(-1):eq(lf.arange(1, n))",
  ["bernoulli"] = "lf.rand(x:shape()):lt(x)",
  ["mse_loss"] = "((x - y) ^ 2):mean()",
  ["cross_entropy"] = "-x:log_softmax(2):gather(2, ids:unsqueeze(2)):mean()",
  ["argsort"] = "select(2, x:sort(d))",
  ["kthvalue"] = "x:topk(n, d, { largest = false }):select(d, n)",
  ["searchsorted"] = "x:unsqueeze(-2):lt(y:unsqueeze(-1)):sum(-1) + 1",
  ["inf"] = "math.huge",
  ["nan"] = "0 / 0",
  ["pi"] = "math.pi",
}

---@type table<string, string>
local REMARKS = {
  ["backward grad requires_grad requires_grad_ autograd optim"] = "there is no automatic "
    .. "differentiation",
  ["detach no_grad inference_mode"] = "leave it out, as there is no automatic differentiation",
  ["nn functional linalg random special"] = "there are no submodules; write lf.relu or lf.randn",
  ["cuda"] = 'write x:to "cuda" or lf.set_device "cuda"',
  ["numpy from_numpy"] = "use lf.save and lf.load with .npy files, or the Python package",
  ["einsum tensordot"] = "use permute and matmul, or a product and a sum inside lf.fuse",
  ["nonzero argwhere masked_select unique"] = "a result's shape cannot depend on values; "
    .. "use lf.where, or totable",
  ["index_copy"] = "assign in place with x[ids] = y, or x:transpose(1, d)[ids] = y:transpose(1, d)",
  ["scatter_reduce index_reduce"] = "only sums are scattered; use scatter_add or index_add, and "
    .. "for a mean divide by the counts",
  ["cummax cummin"] = "the only scans are cumsum and cumprod",
  ["inv inverse solve svd eig eigh cholesky qr det lstsq fft"] = "there are no factorizations or "
    .. "Fourier transforms",
}

---@type table<string, string>
local advice = {}
for names, spelling in pairs(SPELLINGS) do
  for name in names:gmatch "%S+" do
    local form = spelling:find "^[%w_]+$" and "; did you mean '%s'?" or "; write %s"
    advice[name] = form:format(spelling)
  end
end
for names, remark in pairs(REMARKS) do
  for name in names:gmatch "%S+" do
    advice[name] = "; " .. remark
  end
end

---What to add to a complaint about a name, or "" if it is like nothing known.
---@param name any
---@param known table<string, any> by the names that exist
---@return string
function misnomers.advise(name, known)
  if type(name) ~= "string" or advice[name] then
    return advice[name] or ""
  end
  local base, dtype = name:match "^(%a[%w_]*)_$", core.dtype_known_as(name)
  if base == "copy" or base == "fill" then
    return ("; did you mean '%s'?"):format(base)
  elseif base and (core.methods[base] or advice[base]) then
    return "; only copy and fill change a tensor, as in x:copy(x + y)" .. (advice[base] or "")
  elseif dtype then
    return ('; a dtype is a string, as in x:to "%s"'):format(dtype)
  end
  return core.suggest(name, known)
end

return misnomers
