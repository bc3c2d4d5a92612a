-- Bad input raises an error that names the call and the values, and the runtime goes on working.
local expect = require "support.expect"
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"

local function ids(values)
  return lf.tensor(values, { dtype = "i64" })
end

-- Each is the code, given x = ones{2, 3}, and then the texts that its message must have.
local CASES = {
  { "lf.matmul(x, x)", "matmul: inner sizes differ: [2, 3] x [2, 3]; did you mean w:t()" },
  { "lf.matmul(x, x:t():to 'f64')", "matmul: dtypes differ: f32 and f64" },
  { "lf.matmul(ids{1}, ids{1})", "matmul: needs a float dtype, not i64" },
  { "lf.matmul(x, x:t(), {precison = 'ieee'})", "matmul: unknown option 'precison'", "precision" },
  { "lf.matmul(x, x:t(), {engine = 'fast'})", "unknown engine 'fast'; expected auto or cublas" },
  { "lf.matmul(lf.ones{2, 2, 3}, lf.ones{3, 3, 2})", "batches do not broadcast" },
  { "lf.linear(x, x:t())", "linear: x is [2, 3] and w is [3, 2]" },
  { "lf.linear(x, x, x[1])", "linear: the bias [3] does not fit the product [2, 2]" },
  { "x + x:t()", "add: shapes do not broadcast: [2, 3] and [3, 2]" },
  { "x + '1'", "add: argument 2 must be a tensor or a number, not '1'" },
  { "x < x", "lt:", "a:lt(b)" },
  { "x & x", "needs bool or integer tensors, not f32" },
  { "lf.where(x, 1, 2)", "where: the condition must be bool, not f32" },
  { "ids{2} ^ -1", "pow: i64 to the negative power -1" },
  { "ids{2} // 0", "integer division by zero" },
  { "ids{2, 2} % ids{1, 0}", "integer division by zero" },
  { "lf.zeros{2, -1}", "zeros: the shape [2, -1] has a negative size" },
  { "lf.zeros(2, 3)", "zeros: the shape must be a list" },
  { "lf.zeros{2, 3, dtype = 'f64'}", "options go in a table of their own" },
  { "lf.zeros{1.5}", "must be an integer, not 1.5" },
  { "lf.zeros{1 << 40, 1 << 40}", "zeros:", "overflows" },
  { "lf.zeros{1 << 45}", "zeros: out of memory" },
  { "lf.ones{1}:expand{1 << 31, 1} + lf.ones{1}:expand{1 << 31}", "add:", "overflows" },
  { "lf.zeros{1, 1, 1, 1, 1, 1, 1, 1, 1}", "at most 8 dimensions" },
  { "lf.zeros({1}, {dtype = 'float'})", "unknown dtype 'float'" },
  { "lf.zeros({1}, {device = 'gpu'})", "unknown device 'gpu'" },
  { "lf.zeros({1}, {device = 'cuda:63'})", "cuda:63 is not usable" },
  { "lf.tensor{{1, 2}, {3}}", "tensor: the table is ragged: expected a list of 2 at [2]" },
  { "lf.tensor{{1}, 2}", "ragged" },
  { "lf.tensor{1, {2}}", "expected a number at [2], not a table" },
  { "lf.tensor{1, 2, n = 2}", "other keys" },
  { "lf.tensor({300}, {dtype = 'u8'})", "300 does not fit in u8" },
  { "lf.full({1}, 0 / 0, {dtype = 'i32'})", "does not fit in i32" },
  { "lf.arange(1, 2, 0)", "arange: the step is zero" },
  { "lf.rand({1}, {dtype = 'i64'})", "use randint" },
  { "lf.randint({1}, 2, 1)", "randint: the range 2 to 1 is empty" },
  { "x[3]", "index 3 is out of range for dimension 1 of [2, 3]" },
  { "x[{1, 0}]", "indices start at 1" },
  { "x[{1, 1, 1}]", "too many indices" },
  { "x[{{1, 3}}]", "the range [1, 3] is out of range" },
  { "x:index(2, ids{1, 4})", "index: index 4 is out of range for a dimension of size 3" },
  { "x:gather(1, ids{{0}})", "gather: index 0 is out of range" },
  { "x:index(1, x[1])", "indices must be integers, not f32" },
  { "x:narrow(2, 3, 2)", "narrow: 2 elements from index 3 are out of range" },
  { "x:reshape{4, -1}", "reshape: cannot give [2, 3] the shape [4, -1]" },
  { "x:permute{1, 1}", "must name each dimension" },
  { "x:expand{4, 3}", "cannot expand [2, 3] to [4, 3]" },
  { "x[1]:expand{2, 3}:fill(0)", "fill: cannot write to the expanded view" },
  { "x[1]:copy(x)", "copy: cannot broadcast [2, 3] to [3]" },
  { "x:to 'half'", "to: 'half' is neither a dtype" },
  { "x:item()", "item: needs exactly one element, not [2, 3]" },
  { "x:sum(3)", "sum: dimension 3 is out of range for [2, 3]" },
  { "x:mean(1, {keepdims = true})", "mean: unknown option 'keepdims'" },
  { "lf.ones{0}:max()", "max: there is nothing to choose from" },
  { "ids{1}:mean()", "mean: needs a float dtype" },
  { "x:softmax(0)", "softmax: dimension 0 is out of range" },
  { "x:layer_norm(lf.ones{2})", "layer_norm: w is [2], but must be [3]" },
  { "x:group_norm(2)", "group_norm: cannot divide" },
  { "x:dropout(2)", "dropout: the probability must be from 0 to 1, not 2" },
  { "lf.cat({x, x:t()}, 1)", "cat: entry 2 is [3, 2] and entry 1 is [2, 3]" },
  { "x:free() or x:relu()", "relu: argument 1 is a tensor that has been freed" },
  { "x:softplus{beta = 2}", "softplus: takes at most 1 argument, but argument 2 is a table" },
  { "x:clone{dtype = 'f64'}", "clone: takes at most 1" },
  { "x:dropout(0.5, {training = false})", "dropout: takes at most 2" },
  { "lf.cat({x}, 1, {})", "cat: takes at most 2" },
  { "lf.tensor{true, 2}", "mixes booleans and numbers" },
  { "lf.fuse(x)", "fuse: argument 1 must be a function, not a tensor" },
}

local tests = {}

for number, case in ipairs(CASES) do
  tests[("test_%02d"):format(number)] = function()
    local run = assert(
      load(("local lf, ids, x = ...\nlocal result = %s\nreturn result"):format(case[1]), "=script")
    )
    expect.error(function()
      run(lf, ids, lf.ones { 2, 3 })
    end, "script:2: ", table.unpack(case, 2))
    lu.assertEquals((lf.ones { 2, 3 } * 2):sum():item(), 12)
  end
end

function tests.test_mixing_devices()
  formula.skip_without_gpu()
  local here, there = lf.ones { 2, 2 }, lf.ones({ 2, 2 }, { device = "cpu" })
  for _, f in ipairs { lf.add, lf.matmul, lf.copy } do
    expect.error(function()
      f(here, there)
    end, "different devices: " .. lf.device() .. " and cpu")
  end
end

function tests.test_a_caught_index_error_is_over()
  local x = lf.tensor { 1, 2 }
  local total = lf.fuse(function()
    lu.assertFalse(pcall(lf.item, x:index(1, ids { 3 })))
    return x:sum():item()
  end)()
  lu.assertEquals(total, 3)
end

function tests.test_a_bad_index_leaves_the_target_alone()
  local target, source = lf.zeros { 2 }, lf.tensor { 1, 2 }
  expect.plain_and_fused(function()
    target:copy(source:index(1, ids { 1, 3 }))
  end, function(f)
    expect.error(f, "index 3 is out of range")
    expect.values(target, { 0, 0 })
  end)
end

return tests
