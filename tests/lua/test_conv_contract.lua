-- The f32 contract of docs/numerics.md holds for each output of a convolution, on every route.
local families = require "matmul_families"
local lf = require "lunafuse"
local lu = require "luaunit"
local matmul = require "matmul_reference"
local reference = require "conv_reference"

local U = 2 ^ -24
local CPU = { device = "cpu" }

local LAYERS = {
  { x = { 2, 3, 30, 33 }, w = { 32, 3, 3, 3 } },
  { x = { 2, 8, 21, 40 }, w = { 64, 8, 3, 3 }, padding = { 1, 1 } },
  { x = { 2, 136, 14, 14 }, w = { 72, 136, 3, 3 }, padding = { 1, 1 } },
  { x = { 1, 32, 12, 17 }, w = { 32, 24, 4, 3 }, stride = { 2, 2 }, transposed = true },
}

local function count(shape, first)
  local product = 1
  for d = first, #shape do
    product = product * shape[d]
  end
  return product
end

-- Each line that `make` gives runs along the channels that are summed over, which are `dim`.
local function along_channels(make, shape, dim)
  local lines = make(count(shape, 1) // shape[dim], shape[dim])
  local order = { table.unpack(shape) }
  order[dim], order[#shape] = shape[#shape], shape[dim]
  return lines:reshape(order):transpose(dim, #shape):contiguous()
end

local function operands(layer, make_x, make_w)
  return along_channels(make_x, layer.x, 2),
    along_channels(make_w, layer.w, layer.transposed and 1 or 2)
end

local function run(layer, x, w, engine)
  return reference.run(layer, x:to(lf.device()), w:to(lf.device()), nil, engine):to "cpu"
end

-- Calls `test` with each route's result and a label.
local function on_each_route(layer, x, w, test)
  for _, engine in ipairs(reference.ENGINES) do
    test(run(layer, x, w, engine), reference.label(layer, engine))
  end
end

-- The input and the weights are split differently, so each family takes both places.
local function for_each_case(makers, test)
  for _, layer in ipairs(LAYERS) do
    test(layer, operands(layer, makers[1], makers[2]))
    if makers[1] ~= makers[2] then
      test(layer, operands(layer, makers[2], makers[1]))
    end
  end
end

local function assert_within_contract(layer, x, w)
  local exact, sizes = reference.convolve(x, w, layer)
  local terms = count(layer.w, 1) // layer.w[layer.transposed and 2 or 1]
  on_each_route(layer, x, w, function(y, label)
    local worst, bound = matmul.worst_error(y, exact, sizes), math.max(terms, 64) * U
    if worst > 2 ^ -19 and lf.device() ~= "cpu" then
      -- A plain f32 sum in another order than cuBLAS's may be somewhat worse than it.
      local plain = matmul.worst_error(run(layer, x, w, "cublas"), exact, sizes)
      bound = math.min(bound, label:find "direct$" and math.huge or plain)
    end
    lu.assertTrue(worst <= bound, ("%s: %.1f u, above %.1f u"):format(label, worst / U, bound / U))
  end)
end

local tests = {}

for name, makers in pairs(families.ACCURACY) do
  tests["test_family_" .. name] = function()
    for_each_case(makers, assert_within_contract)
  end
end

-- One pixel must not cost its neighbours their precision, nor one channel or one image the others.
function tests.test_outliers()
  for _, layer in ipairs(LAYERS) do
    for _, place in ipairs { { 1, 2, 5, 7 }, { 1, { 1, -1 }, 3, 3 }, { { 1, -1 }, 2 }, { 1 } } do
      local x, w = operands(layer, families.normal, families.normal)
      x[place] = x[place] * 1e12
      assert_within_contract(layer, x, w)
    end
  end
end

for name, makers in pairs(families.BIAS) do
  tests["test_bias_" .. name] = function()
    for_each_case(makers, function(layer, x, w)
      local exact = reference.convolve(x, w, layer)
      on_each_route(layer, x, w, function(y, label)
        local bias = (((y:to "f64" - exact) * exact):sum() / (exact * exact):sum()):item()
        lu.assertTrue(math.abs(bias) <= 6e-8, ("%s: the bias is %.2g"):format(label, bias))
      end)
    end)
  end
end

local function assert_equal_where(mask, y, exact, label)
  lu.assertEquals((y:to("f64"):ne(exact) * mask):sum():item(), 0, label)
end

local function assert_exact(layer, x, w)
  local exact = reference.convolve(x, w, layer)
  on_each_route(layer, x, w, function(y, label)
    assert_equal_where(1, y, exact, label)
  end)
end

function tests.test_nan_and_inf_reach_only_their_windows()
  for _, layer in ipairs(LAYERS) do
    for _, dtype in ipairs { "f32", "bf16" } do
      local x, w = operands(layer, families.normal, families.normal)
      x[{ 1, 1, 1, 1 }], x[{ 1, -1, 6, 9 }], x[{ -1, 2, -1, -1 }] = 0 / 0, 1 / 0, 0 / 0
      x[{ -1, 1, 9, 3 }], x[{ -1, 3, 10, 4 }] = -1 / 0, 1 / 0
      x, w = x:to(dtype), w:to(dtype)
      local exact, sizes = reference.convolve(x, w, layer)
      local is_nan, is_finite = exact:ne(exact), exact:isfinite()
      on_each_route(layer, x, w, function(y, label)
        lu.assertEquals(y:ne(y):ne(is_nan):sum():item(), 0, label)
        assert_equal_where(exact:abs():eq(1 / 0), y, exact, label)
        local function finite(t, other)
          return lf.where(is_finite, t, other)
        end
        matmul.assert_close(finite(y, 0), finite(exact, 0), finite(sizes, 1), label)
      end)
    end
  end
end

function tests.test_integers_are_exact()
  for _, layer in ipairs(LAYERS) do
    local x = lf.randint(layer.x, -2048, 2048, CPU):to "f32"
    local w = lf.randint(layer.w, -6, 6, CPU):to "f32"
    assert_exact(layer, x, w)
  end
end

function tests.test_weights_of_zeros_and_a_power_of_two_select_exactly()
  for _, layer in ipairs(LAYERS) do
    for _, make in ipairs { families.normal, families.scaled_elements } do
      local x, w = along_channels(make, layer.x, 2), lf.zeros(layer.w, CPU)
      local filters = layer.transposed and w:transpose(1, 2) or w
      for i = 1, #filters do
        local at = { i, i * 5 % filters:size(2) + 1, i % layer.w[3] + 1, i // 4 % layer.w[4] + 1 }
        filters[at] = ({ 1, -1, 0.25, 1 })[i % 4 + 1]
      end
      assert_exact(layer, x, w)
    end
  end
end

-- An impulse response is the weights.
function tests.test_lone_ones_in_the_input_select_exactly()
  for _, layer in ipairs(LAYERS) do
    local x, w = lf.zeros(layer.x, CPU), lf.randn(layer.w, CPU)
    x[{ 1, 2, 3, 4 }], x[{ 1, 1, 9, 10 }], x[{ -1, -1, -1, 2 }] = 1, -1, 4
    assert_exact(layer, x, w)
  end
end

function tests.test_each_run_gives_the_same_bits()
  for _, layer in ipairs(LAYERS) do
    local x, w = operands(layer, families.scaled_elements, families.normal)
    for _, engine in ipairs(reference.ENGINES) do
      assert_equal_where(1, run(layer, x, w, engine), run(layer, x, w, engine):to "f64", engine)
    end
  end
end

return tests
