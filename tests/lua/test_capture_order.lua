-- On a GPU, a captured product with a vector starts to read its matrix before earlier kernels have
-- ended, unless one of them may write it. Here every replay changes what the product reads, by
-- steps so short that the product has always started by then.
local expect = require "support.expect"
local formula = require "support.formula"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}
local on_gpu = lf.device() ~= "cpu"

local REPLAYS = 20
-- Rows and k. On a GPU the first is for matmul_dynamic, and the second for matmul_dots.
local SHAPES = { { 64, 256 }, on_gpu and { 4096, 2048 } or nil }

---@param w Tensor
---@param x Tensor
local multiply = lf.fuse(function(w, x) return w:matmul(x):relu() end)

---Reads nothing back until the end, so that the replays follow each other closely.
---@param k integer
---@param product_of fun(turn: integer): Tensor whose first element must be k times `turn`
local function expect_multiples(k, product_of)
  local firsts = lf.zeros { REPLAYS, 1 }
  for turn = 1, REPLAYS do
    firsts[turn] = product_of(turn)[1]:narrow(1, 1, 1)
  end
  expect.values(firsts:reshape { -1 }, (lf.arange(1, REPLAYS) * k):totable())
end

---Captures `step`, which must give a product whose first element is k times `count`.
---@param step fun(w: Tensor, x: Tensor, count: Tensor): Tensor
local function check(step)
  for _, shape in ipairs(SHAPES) do
    local w, x, count = lf.ones(shape), lf.ones { shape[2], 1 }, lf.zeros {}
    local replay = lf.capture(function()
      count:copy(count + 1)
      return step(w, x, count)
    end)
    expect_multiples(shape[2], function() return replay() end)
  end
end

function tests.test_the_shapes_reach_both_kernels()
  formula.skip_without_gpu()
  for i, kernel in ipairs { "matmul_dynamic (dot products", "matmul_dots" } do
    local steps = expect.steps("matmul", multiply, lf.ones(SHAPES[i]), lf.ones { SHAPES[i][2], 1 })
    lu.assertStrContains(steps[1].kernel, kernel)
  end
end

function tests.test_a_write_to_the_vector()
  check(function(w, x, count) return multiply(w, x:copy(count)) end)
end

function tests.test_a_write_through_a_view_of_the_matrix()
  check(function(w, x, count)
    w[1]:copy(count)
    return multiply(w, x)
  end)
end

function tests.test_a_scatter_into_the_matrix()
  local first = lf.ones({ 1 }, { dtype = "i32" })
  check(function(w, x, count)
    w[first] = x:t() * count
    return multiply(w, x)
  end)
end

function tests.test_a_write_to_the_second_factor()
  check(function(w, x, count)
    w[1]:copy(count)
    return multiply(x:t(), w:t())
  end)
end

function tests.test_a_result_by_columns_swaps_the_factors()
  local multiply_into = lf.fuse(function(y, w, x) return y:copy(multiply(w, x)) end)
  local vectors = {}
  for _, shape in ipairs(SHAPES) do
    vectors[shape[2]] = lf.ones { 2, shape[2] }
  end
  check(function(w, x, count)
    w[1]:copy(count)
    return multiply_into(lf.empty({ 2, #w }):t(), w, vectors[#x]:t())
  end)
end

function tests.test_a_matrix_that_the_capture_makes()
  check(function(w, x, count)
    local made = lf.empty(w:shape())
    made[1]:copy(count)
    return multiply(made, x)
  end)
end

function tests.test_a_write_several_steps_earlier()
  check(function(w, x, count)
    w[1]:copy(count)
    return multiply(w, (x + 1):sqrt():gt(0):to "f32")
  end)
end

function tests.test_a_write_at_the_end_of_the_replay_before()
  check(function(w, x, count)
    local y = multiply(w, x)
    w[1]:copy(count + 1)
    return y
  end)
end

function tests.test_a_write_after_very_many_others()
  local others = {}
  for i = 1, 1100 do
    others[i] = lf.zeros {}
  end
  check(function(w, x, count)
    for _, other in ipairs(others) do
      other:copy(count)
    end
    w[1]:copy(count)
    return multiply(w, x)
  end)
end

function tests.test_a_slow_write_just_before_a_replay()
  local terms = lf.ones { 1 << 22 }
  for _, shape in ipairs(SHAPES) do
    local w, x = lf.ones(shape), lf.ones { shape[2], 1 }
    local replay = lf.capture(multiply, w, x)
    expect_multiples(shape[2], function(turn)
      w[1]:copy(terms:mean() * turn)
      return replay(w, x)
    end)
  end
end

function tests.test_a_users_kernel_that_writes_through_an_address_that_it_has_kept()
  formula.skip_without_gpu()
  local source = [[
    extern "C" __global__ void keep(const float *w, long long *address) { *address = (long long)w; }
    extern "C" __global__ void fill(const long long *address, const float *count, int k) {
    #if __CUDA_ARCH__ >= 900
      asm volatile("griddepcontrol.launch_dependents;");
    #endif
      for (int i = 0; i < k; i++) ((float *)*address)[i] = *count;
    }]]
  local keep = lf.kernel { source = source, name = "keep" }
  local fill = lf.kernel { source = source, name = "fill" }
  local address, alone = lf.empty({ 1 }, { dtype = "i64" }), { grid = 1, block = 1 }
  check(function(w, x, count)
    keep(alone, w, address)
    fill(alone, address, count, #x)
    return multiply(w, x)
  end)
end

return tests
