---@meta lunafuse
-- The module's functions, besides the tensor methods that it shares.

---@class Placement
---@field dtype DType?
---@field device string?

---@class ExplainedStep
---@field kind "map"|"matmul"|"reduction"
---@field shape string
---@field operations string
---@field kernel string the kernels chosen
---@field source string
---@field reason string why the step ends where it does

---@class lunafuse: Tensor
---@field version string
local lf = {}

---A tensor of a number or nested lists: f32 by default, or bool from booleans.
---@param values table|number|boolean
---@param options? Placement
---@return Tensor
function lf.tensor(values, options) end

---A tensor of zeros.
---@param shape integer[]
---@param options? Placement
---@return Tensor
function lf.zeros(shape, options) end

---A tensor of ones.
---@param shape integer[]
---@param options? Placement
---@return Tensor
function lf.ones(shape, options) end

---A tensor whose elements are not set.
---@param shape integer[]
---@param options? Placement
---@return Tensor
function lf.empty(shape, options) end

---A tensor of one value.
---@param shape integer[]
---@param value number|boolean
---@param options? Placement
---@return Tensor
function lf.full(shape, value, options) end

---The n x n identity matrix.
---@param n integer
---@param options? Placement
---@return Tensor
function lf.eye(n, options) end

---first, first + step and so on, up to and including `last`: i64 from integers, or else f32.
---@param first number
---@param last number
---@param step? number|Placement
---@param options? Placement
---@return Tensor
function lf.arange(first, last, step, options) end

---Uniform random numbers in [0, 1).
---@param shape integer[]
---@param options? Placement
---@return Tensor
function lf.rand(shape, options) end

---Standard normal random numbers.
---@param shape integer[]
---@param options? Placement
---@return Tensor
function lf.randn(shape, options) end

---Random integers from low to high, both included.
---@param shape integer[]
---@param low integer
---@param high integer
---@param options? Placement
---@return Tensor
function lf.randint(shape, low, high, options) end

---1 to n in random order.
---@param n integer
---@param options? Placement
---@return Tensor
function lf.randperm(n, options) end

---Restarts the random numbers. A seed gives the same values on every device.
---@param n integer
function lf.seed(n) end

---Joins tensors along dimension d, by default the first.
---@param list Tensor[]
---@param d? integer
---@return Tensor
function lf.cat(list, d) end

---Joins tensors of one shape along a new dimension d, by default the first.
---@param list Tensor[]
---@param d? integer
---@return Tensor
function lf.stack(list, d) end

---Sets where new tensors go: "cpu", "cuda" or "cuda:N".
---@param name string
function lf.set_device(name) end

---The bytes that tensors use, the most they have used, and those cached for reuse.
---@return {live: integer, peak: integer, cached: integer}
function lf.memory() end

---Makes an allocation fail if live bytes would pass the limit. nil lifts it.
---@param bytes? integer
function lf.set_memory_limit(bytes) end

---Frees dropped tensors, and gives cached memory back to the system.
function lf.trim() end

---Waits for all queued work.
function lf.sync() end

---Reads a .npy file.
---@param path string
---@param options? Placement
---@return any
function lf.load(path, options) end

---Writes a .npy file, whole or not at all.
---@param path string
---@param value Tensor
function lf.save(path, value) end

---A function that runs f with evaluation put off, so that its work becomes as few steps as it can.
---@generic F: function
---@param f F
---@return F
function lf.fuse(f) end

---Runs f fused, and returns a printable list of its steps.
---@param f function
---@param ... any
---@return ExplainedStep[]
function lf.explain(f, ...) end

---Records f on these arguments without running its work, and returns a function that replays it.
---@param f function
---@param ... any
---@return function
function lf.capture(f, ...) end

---Whether a result matches what was expected, and how closely.
---@param actual Tensor
---@param expected Tensor|table|number
---@param tolerance? Tolerance
---@return boolean ok, Comparison stats
function lf.compare(actual, expected, tolerance) end

---Raises unless a result matches what was expected.
---@param actual Tensor
---@param expected Tensor|table|number
---@param tolerance? Tolerance
---@return Comparison
function lf.check(actual, expected, tolerance) end

---Times a function.
---@param f function
---@param options? BenchOptions
---@return Timing
function lf.bench(f, options) end

---Checks and times each candidate on each case, and prints a leaderboard.
---@param spec Experiment
---@return {ok: boolean, rows: Row[]}
function lf.experiment(spec) end

return lf
