-- Products of a few rows with weights that are cast and scaled on the way.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"

local tests = {}

local N, K, GROUP = 96, 384, 32

-- Small integers and powers of two, so that every order of summation is exact in f32.
local function integers(shape, dtype) return lf.randint(shape, -7, 7):to(dtype) end
local function scales(shape, dtype) return (2 ^ lf.randint(shape, -2, 1)):to(dtype) end

-- Each gives the shape of its scales, and the weights for them.
local RECIPES = {
  cast = { {}, function(w, s) return w:to(s:dtype()) end },
  number = { {}, function(w, s) return w:to(s:dtype()) * 0.25 end },
  tensor = { {}, function(w, s) return w:to(s:dtype()) * s end },
  rows = { { N, 1 }, function(w, s) return w:to(s:dtype()) * s end },
  zero_points = { { N, 1 }, function(w, s) return (w:to(s:dtype()) - 4 * s) * s end },
  groups = { { N, K // GROUP, 1 }, function(w, s)
    return (w:to(s:dtype()):reshape { N, -1, GROUP } * s):reshape { N, K }
  end },
  repeated = { { N, K // GROUP, 1 }, function(w, s)
    return w:to(s:dtype()) * s:expand({ N, K // GROUP, GROUP }):reshape { N, K }
  end },
  blocks = { { N // GROUP, 1, K // GROUP, 1 }, function(w, s)
    return (w:reshape({ -1, GROUP, K // GROUP, GROUP }):to(s:dtype()) * s):reshape { N, K }
  end },
}

-- In plain Lua.
local function product(x, w)
  local rows = {}
  for i, row in ipairs(x:reshape({ -1, x:size(-1) }):totable()) do
    rows[i] = {}
    for j, weights in ipairs(w:totable()) do
      local sum = 0
      for k, value in ipairs(row) do sum = sum + value * weights[k] end
      rows[i][j] = sum
    end
  end
  return rows
end

local function assert_nothing_wide(f, ...)
  lf.fuse(f)(...)
  lf.reset_peak_memory()
  local before = lf.memory().live
  local result = lf.fuse(f)(...)
  lu.assertTrue(lf.memory().peak - before < N * K, tostring(lf.explain(f, ...)))
  return result
end

for name, recipe in pairs(RECIPES) do
  tests["test_" .. name] = function()
    for _, case in ipairs { { "i8", "bf16", 1 }, { "f8_e4m3", "f16", 3 }, { "bf16", "f32", 8 } } do
      local stored, dtype, m = table.unpack(case)
      local x, w = integers({ m, K }, dtype), integers({ N, K }, stored)
      local s = scales(recipe[1], dtype)
      local y = assert_nothing_wide(function() return x:linear(recipe[2](w, s)):to "f32" end)
      expect.values(y, product(x, recipe[2](w, s)))
    end
  end
end

function tests.test_one_row_is_one_step_with_its_epilogue()
  local x, b = integers({ K }, "bf16"), integers({ N }, "bf16")
  local w, s = integers({ N, K }, "i8"), scales({ N, 1 }, "bf16")
  local function layer() return lf.linear(x, w:to "bf16" * s, b):relu() end
  expect.steps("reduction", layer)
  local exact = lf.tensor(product(x, w:to "bf16" * s)[1]) + b
  expect.values(lf.fuse(layer)(), exact:relu():to "bf16":totable())
end

-- Large enough for the GPU's kernel for bytes, with ragged ends, and with rows that blocks share.
function tests.test_large_weights()
  for _, case in ipairs { { 4099, 2096, "i8", "bf16" }, { 33, 1 << 18, "f8_e5m2", "f32" } } do
    local n, k, stored, dtype = table.unpack(case)
    local x, w, s = integers({ k }, dtype), integers({ n, k }, stored), scales({ n, 1 }, dtype)
    local y = lf.fuse(function() return x:linear(w:to(dtype) * s):to "f64" end)()
    lu.assertTrue(y:eq(x:to "f64":linear(w:to "f64" * s)):all())
  end
end

function tests.test_any_layout_and_either_side()
  local w, s = integers({ N + 2, K + 1 }, "i8")[{ { 2, -2 }, { 2, -1 } }], scales({ N, 1 }, "f32")
  local by_columns = w:t():contiguous()
  local batch = integers({ 2, 2, K }, "f32")
  for _, x in ipairs { integers({ K, 2 }, "f32"):t(), batch, batch[{ 2, 2 }] } do
    local expected = product(x, w * s)
    local y = assert_nothing_wide(function() return x:matmul(by_columns * s:t()) end)
    lu.assertEquals(y:shape(), x:matmul(by_columns * s:t()):shape())
    expect.values(y:reshape { -1, N }, expected)
    y = assert_nothing_wide(function() return (w * s):matmul(x:reshape({ -1, K }):t()) end)
    lu.assertEquals(y:stride(), { #expected, 1 })
    expect.values(y:t(), expected)
  end
end

function tests.test_the_rows_are_rounded_and_the_weights_only_by_a_cast()
  local x, w = lf.randn({ 1, K }, { dtype = "bf16" }), integers({ N, K }, "i8")
  for _, scale in ipairs { 0.3, lf.tensor(0.3), lf.full({ K }, 0.3):to "bf16" } do
    local function weights() return scale * w:to "bf16" end
    local y = assert_nothing_wide(function() return (x * 1.1):linear(weights()):to "f32" end)
    expect.values(y, product(x * 1.1, w:to "f32" * scale), 1e-5)
    y = assert_nothing_wide(function() return x:linear(weights():to "bf16"):to "f32" end)
    expect.values(y, product(x, w:to "bf16" * scale), 1e-5)
    lu.assertEquals(lf.fuse(function() return x:linear(w:to "bf16" * scale) end)():dtype(), "bf16")
  end
end

function tests.test_weights_are_read_before_a_later_write()
  local x, w = integers({ 2, K }, "f32"), integers({ N, K }, "i8")
  local expected = product(x, w)
  expect.values(lf.fuse(function()
    local wide = w:to "f32"
    w:fill(0)
    local y = x:linear(wide)
    x:fill(0)
    return y
  end)(), expected)
end

function tests.test_other_products_stay_matmuls()
  local w = integers({ N, K }, "i8")
  local function layer(x, options) return x:linear(w:to "f32", nil, options) end
  expect.steps("map matmul", layer, lf.ones { 9, K })
  expect.steps("map matmul", layer, lf.ones { 1, K }, { engine = "cublas" })
  expect.steps("map matmul", function(x) return x:linear(w:exp():sin()) end, lf.ones { 1, K })
end

return tests
