---@meta
-- The methods of a tensor. Each is also a function of the module: lf.relu(t) is t:relu().

---@alias DType "f32"|"f64"|"f16"|"bf16"|"i64"|"i32"|"u8"|"bool"
---@alias Operand Tensor|number|boolean
---@alias Dims integer|integer[]|nil

---@class ReduceOptions
---@field keepdim boolean?

---@class MatmulOptions
---@field precision "auto"|"ieee"|"tf32"?
---@field engine "auto"|"cublas"?

---@class NormOptions
---@field eps number? 1e-5 by default

---@class Tensor
---@field [integer|table|Tensor] any
---@operator len: integer
---@operator unm: Tensor
---@operator bnot: Tensor
---@operator add(Operand): Tensor
---@operator sub(Operand): Tensor
---@operator mul(Operand): Tensor
---@operator div(Operand): Tensor
---@operator idiv(Operand): Tensor
---@operator mod(Operand): Tensor
---@operator pow(Operand): Tensor
---@operator band(Operand): Tensor
---@operator bor(Operand): Tensor
---@operator bxor(Operand): Tensor
local Tensor = {}

---The sizes, as a list.
---@param t Tensor
---@return integer[]
function Tensor.shape(t) end

---The size of dimension d.
---@param t Tensor
---@param d integer
---@return integer
function Tensor.size(t, d) end

---How many elements apart neighbours along dimension d lie.
---@param t Tensor
---@param d integer
---@return integer
function Tensor.stride(t, d) end

---The number of dimensions.
---@param t Tensor
---@return integer
function Tensor.dim(t) end

---The number of elements.
---@param t Tensor
---@return integer
function Tensor.numel(t) end

---The type of the elements.
---@param t Tensor
---@return DType
function Tensor.dtype(t) end

---Where the tensor lives: "cpu" or "cuda:N". Without a tensor, the default device.
---@param t? Tensor
---@return string
function Tensor.device(t) end

---The only element, as a Lua value.
---@param t Tensor
---@return any
function Tensor.item(t) end

---The elements as nested lists, or a Lua value if there are no dimensions.
---@param t Tensor
---@return any
function Tensor.totable(t) end

---A view with the last two dimensions swapped.
---@param t Tensor
---@return Tensor
function Tensor.t(t) end

---A view with two dimensions swapped, by default the last two.
---@param t Tensor
---@param d1? integer
---@param d2? integer
---@return Tensor
function Tensor.transpose(t, d1, d2) end

---A view whose dimension i is order[i] of this tensor.
---@param t Tensor
---@param order integer[]
---@return Tensor
function Tensor.permute(t, order) end

---The same elements in another shape; one size may be -1. Copies only if it must.
---@param t Tensor
---@param shape integer[]
---@return Tensor
function Tensor.reshape(t, shape) end

---A view of n elements from `first` along dimension d.
---@param t Tensor
---@param d integer
---@param first integer
---@param n integer
---@return Tensor
function Tensor.narrow(t, d, first, n) end

---A view of index i along dimension d, without that dimension.
---@param t Tensor
---@param d integer
---@param i integer
---@return Tensor
function Tensor.select(t, d, i) end

---A read-only view in which sizes of 1 repeat; -1 keeps a size.
---@param t Tensor
---@param shape integer[]
---@return Tensor
function Tensor.expand(t, shape) end

---A view without dimension d if its size is 1, or without every such dimension.
---@param t Tensor
---@param d? integer
---@return Tensor
function Tensor.squeeze(t, d) end

---A view with a size of 1 inserted as dimension d.
---@param t Tensor
---@param d integer
---@return Tensor
function Tensor.unsqueeze(t, d) end

---The tensor in row-major order, copied only if it is not.
---@param t Tensor
---@return Tensor
function Tensor.contiguous(t) end

---A row-major copy.
---@param t Tensor
---@return Tensor
function Tensor.clone(t) end

---The tensor with another dtype, on another device, or both. Copies only if it must.
---@param t Tensor
---@param where string|Placement
---@param and_where? string
---@return Tensor
function Tensor.to(t, where, and_where) end

---A copy with zeros above the diagonal that is k right of the main one.
---@param t Tensor
---@param k? integer
---@return Tensor
function Tensor.tril(t, k) end

---A copy with zeros below the diagonal that is k right of the main one.
---@param t Tensor
---@param k? integer
---@return Tensor
function Tensor.triu(t, k) end

---Writes `source` into the tensor, casting and broadcasting it, and returns the tensor.
---@param t Tensor
---@param source Operand|table
---@return Tensor
function Tensor.copy(t, source) end

---Sets every element, and returns the tensor.
---@param t Tensor
---@param value Operand
---@return Tensor
function Tensor.fill(t, value) end

---Picks along dimension d. The dimensions of `ids` take the place of d.
---@param t Tensor
---@param d integer
---@param ids Tensor|integer[]
---@return Tensor
function Tensor.index(t, d, ids) end

---For each element of `ids`, the element at its place, but with that index along d.
---@param t Tensor
---@param d integer
---@param ids Tensor|table
---@return Tensor
function Tensor.gather(t, d, ids) end

---Drops the handle now. The memory is reused once no view or pending work needs it.
---@param t Tensor
function Tensor.free(t) end

----t.
---@param t Tensor
---@return Tensor
function Tensor.neg(t) end

---The absolute value.
---@param t Tensor
---@return Tensor
function Tensor.abs(t) end

----1, 0 or 1.
---@param t Tensor
---@return Tensor
function Tensor.sign(t) end

---Rounds down.
---@param t Tensor
---@return Tensor
function Tensor.floor(t) end

---Rounds up.
---@param t Tensor
---@return Tensor
function Tensor.ceil(t) end

---Rounds to the nearest integer, and ties to the even one.
---@param t Tensor
---@return Tensor
function Tensor.round(t) end

---The square root.
---@param t Tensor
---@return Tensor
function Tensor.sqrt(t) end

---1 / sqrt(t).
---@param t Tensor
---@return Tensor
function Tensor.rsqrt(t) end

---e ^ t.
---@param t Tensor
---@return Tensor
function Tensor.exp(t) end

---exp(t) - 1, accurate near zero.
---@param t Tensor
---@return Tensor
function Tensor.expm1(t) end

---The natural logarithm.
---@param t Tensor
---@return Tensor
function Tensor.log(t) end

---log(1 + t), accurate near zero.
---@param t Tensor
---@return Tensor
function Tensor.log1p(t) end

---The sine.
---@param t Tensor
---@return Tensor
function Tensor.sin(t) end

---The cosine.
---@param t Tensor
---@return Tensor
function Tensor.cos(t) end

---The hyperbolic tangent.
---@param t Tensor
---@return Tensor
function Tensor.tanh(t) end

---The error function.
---@param t Tensor
---@return Tensor
function Tensor.erf(t) end

---max(t, 0); NaN stays NaN.
---@param t Tensor
---@return Tensor
function Tensor.relu(t) end

---1 / (1 + exp(-t)).
---@param t Tensor
---@return Tensor
function Tensor.sigmoid(t) end

---t * sigmoid(t).
---@param t Tensor
---@return Tensor
function Tensor.silu(t) end

---log(1 + exp(t)), or t itself above 20.
---@param t Tensor
---@return Tensor
function Tensor.softplus(t) end

---t * tanh(softplus(t)).
---@param t Tensor
---@return Tensor
function Tensor.mish(t) end

---The tanh form of gelu.
---@param t Tensor
---@return Tensor
function Tensor.gelu_tanh(t) end

---Whether each element is NaN.
---@param t Tensor
---@return Tensor
function Tensor.isnan(t) end

---Whether each element is neither infinite nor NaN.
---@param t Tensor
---@return Tensor
function Tensor.isfinite(t) end

---a + b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.add(a, b) end

---a - b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.sub(a, b) end

---a * b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.mul(a, b) end

---a / b, always a float.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.div(a, b) end

---a // b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.floor_div(a, b) end

---a % b, with the sign of b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.mod(a, b) end

---a ^ b.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.pow(a, b) end

---The smaller of each pair; NaN wins.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.minimum(a, b) end

---The larger of each pair; NaN wins.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.maximum(a, b) end

---a == b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.eq(a, b) end

---a ~= b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.ne(a, b) end

---a < b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.lt(a, b) end

---a <= b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.le(a, b) end

---a > b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.gt(a, b) end

---a >= b, element by element.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.ge(a, b) end

---a & b, for bool and integers.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.band(a, b) end

---a | b, for bool and integers.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.bor(a, b) end

---a ~ b, for bool and integers.
---@param a Operand
---@param b Operand
---@return Tensor
function Tensor.bxor(a, b) end

---`yes` where the bool condition holds, and `no` elsewhere.
---@param condition Tensor|boolean
---@param yes Operand
---@param no Operand
---@return Tensor
function Tensor.where(condition, yes, no) end

---Limits each element to a range; either bound may be nil.
---@param t Tensor
---@param low? Operand
---@param high? Operand
---@return Tensor
function Tensor.clamp(t, low, high) end

---t where it is positive, and t * slope elsewhere. The slope is 0.01 by default.
---@param t Tensor
---@param slope? Operand
---@return Tensor
function Tensor.leaky_relu(t, slope) end

---t where it is positive, and alpha * expm1(t) elsewhere. alpha is 1 by default.
---@param t Tensor
---@param alpha? Operand
---@return Tensor
function Tensor.elu(t, alpha) end

---t times the normal distribution function of t.
---@param t Tensor
---@param options? {approximate: "none"|"tanh"}
---@return Tensor
function Tensor.gelu(t, options) end

---The sum along one dimension, a list of them, or all. Integers and bool give i64.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.sum(t, d, options) end

---The mean.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.mean(t, d, options) end

---The largest element; NaN wins.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.max(t, d, options) end

---The smallest element; NaN wins.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.min(t, d, options) end

---The index of the first largest element; without d, its place in row-major order.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.argmax(t, d, options) end

---The index of the first smallest element; without d, its place in row-major order.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.argmin(t, d, options) end

---The Euclidean norm.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.norm(t, d, options) end

---log(sum(exp(t))), without overflow.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return Tensor
function Tensor.logsumexp(t, d, options) end

---The variance: the squared deviations over n - correction, which is 1 by default.
---@param t Tensor
---@param d? Dims|table
---@param options? {keepdim: boolean?, correction: number?}
---@return Tensor
function Tensor.var(t, d, options) end

---Whether some element is not zero; without d, as a Lua boolean.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return any
function Tensor.any(t, d, options) end

---Whether no element is zero; without d, as a Lua boolean.
---@param t Tensor
---@param d? Dims|ReduceOptions
---@param options? ReduceOptions
---@return any
function Tensor.all(t, d, options) end

---exp(t), scaled to sum to 1 along dimension d.
---@param t Tensor
---@param d integer
---@return Tensor
function Tensor.softmax(t, d) end

---The logarithm of softmax, without underflow.
---@param t Tensor
---@param d integer
---@return Tensor
function Tensor.log_softmax(t, d) end

---Zero mean and unit variance along the last dimension (or as many as w has), times w, plus b.
---@param t Tensor
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function Tensor.layer_norm(t, w, b, options) end

---Unit root mean square along the last dimension (or as many as w has), times w.
---@param t Tensor
---@param w? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function Tensor.rms_norm(t, w, options) end

---Normalises [samples, channels, ...] within each group of channels; w and b are per channel.
---@param t Tensor
---@param groups integer
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function Tensor.group_norm(t, groups, w, b, options) end

---Normalises each channel of [samples, channels, ...] by this batch's statistics.
---@param t Tensor
---@param w? Tensor|NormOptions
---@param b? Tensor|NormOptions
---@param options? NormOptions
---@return Tensor
function Tensor.batch_norm(t, w, b, options) end

---Zeros each element with probability p, and scales the rest by 1 / (1 - p).
---@param t Tensor
---@param p number
---@return Tensor
function Tensor.dropout(t, p) end

---The matrix product. Vectors and broadcast batches are taken as in PyTorch.
---@param a Tensor
---@param b Tensor
---@param options? MatmulOptions
---@return Tensor
function Tensor.matmul(a, b, options) end

---x w^T + b, where w is [outputs, inputs].
---@param x Tensor
---@param w Tensor
---@param b? Tensor|MatmulOptions
---@param options? MatmulOptions
---@return Tensor
function Tensor.linear(x, w, b, options) end
