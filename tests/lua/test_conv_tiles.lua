-- Hopper's convolution on layers that are large enough for wide tiles, and for several to a block.
-- The reference is the library's route in f64, which test_conv.lua holds to plain loops.
local lf = require "lunafuse"
local lu = require "luaunit"
local matmul = require "matmul_reference"
local reference = require "conv_reference"

local LAYERS = {
  streamed = { x = { 40, 64, 36, 44 }, w = { 128, 64, 3, 3 }, padding = { 1, 1 } },
  resident_from_odd_rows = { x = { 30, 12, 61, 67 }, w = { 40, 12, 3, 3 } },
  folded = { x = { 24, 3, 90, 100 }, w = { 64, 3, 7, 7 }, stride = { 2, 2 }, padding = { 3, 3 } },
  images_to_a_tile = { x = { 150, 200, 7, 7 }, w = { 264, 200, 3, 3 }, padding = { 1, 1 } },
  ranges = { x = { 64, 72, 14, 14 }, w = { 256, 72, 3, 3 }, padding = { 1, 1 } },
  phases = {
    x = { 9, 64, 7, 13, 32 },
    w = { 64, 24, 3, 2, 4 },
    stride = { 2, 2, 2 },
    padding = { 1, 0, 1 },
    groups = 2,
    transposed = true,
  },
  far_taps = { x = { 5, 40, 60000 }, w = { 96, 40, 3 }, stride = { 3 }, dilation = { 4 } },
}

local function run(layer, x, w)
  return reference.run(layer, x, w, nil, "tiles")
end

local function exactly(layer, x, w)
  return reference.run(layer, x:to "f64", w:to "f64", nil, "cublas")
end

local ROUNDING = { f32 = 0, f16 = 2 ^ -11, bf16 = 2 ^ -8 }

local function check(layer, x, w, label)
  lu.assertStrContains(matmul.kernel_of(run, layer, x, w), "conv_tiles")
  local y, exact = run(layer, x, w):to "f64", exactly(layer, x, w)
  local allowed = exactly(layer, x:abs(), w:abs()) * 2 ^ -19 + exact:abs() * ROUNDING[x:dtype()]
  local is_near = (y - exact):abs():le(allowed + (x:dtype() == "f16" and 2 ^ -25 or 0))
  local is_same = lf.where(exact:isnan(), y:isnan(), y:eq(exact))
  local is_right = lf.where(exact:isfinite(), is_near, is_same)
  lu.assertEquals(is_right:eq(0):sum():item(), 0, label)
end

-- A share of the elements, drawn at random, become `value`.
local function sprinkle(t, share, value)
  return lf.where(lf.rand(t:shape()):lt(share), value, t)
end

local tests = {}

local function add(name, test)
  tests["test_" .. name] = function()
    lu.skipIf(not matmul.on_hopper(), "needs Hopper")
    test()
  end
end

for name, layer in pairs(LAYERS) do
  add(name, function()
    local x, w = lf.randn(layer.x), lf.randn(layer.w)
    check(layer, x, w, "normal")
    check(layer, x:abs(), w:abs(), "positive")
    check(layer, x * 1e-31, w, "tiny")
    check(layer, sprinkle(x, 1e-5, 1e13), w, "outliers")
    check(layer, sprinkle(x * 0, 1e-3, (x * 8):exp()), w, "sparse and widely spread")
    local scales = (lf.randn { layer.x[2] } * 6):exp()
    check(layer, (x:transpose(2, -1) * scales):transpose(2, -1):contiguous(), w, "scaled channels")
    check(layer, sprinkle(sprinkle(x, 1e-5, 0 / 0), 1e-6, 1 / 0), w, "not finite")
    check(layer, x:to "bf16", w:to "bf16", "bf16")

    local impulses = sprinkle(x * 0, 1e-4, 1)
    local is_lone = exactly(layer, impulses, lf.ones(layer.w)):eq(1)
    local differs = run(layer, impulses, w):to("f64"):ne(exactly(layer, impulses, w))
    lu.assertTrue(is_lone:sum():item() > 0)
    lu.assertEquals((differs * is_lone):sum():item(), 0)
  end)
end

add("channels_last", function()
  local layer = LAYERS.images_to_a_tile
  for _, dtype in ipairs { "f32", "f16" } do
    local x, w = lf.randn(layer.x, { dtype = dtype }), lf.randn(layer.w, { dtype = dtype })
    check(layer, reference.channels_last(x), reference.channels_last(w), dtype)
  end
end)

-- Which block takes a tile depends on timing, and images of other sizes need other scales.
add("each_run_gives_the_same_bits", function()
  local layer = LAYERS.resident_from_odd_rows
  local x, w = lf.randn(layer.x), lf.randn(layer.w)
  x = x * lf.randn(layer.x):exp() * (lf.randn { layer.x[1], 1, layer.x[3], 1 } * 3):exp()
  local first = run(layer, x, w)
  for _ = 1, 20 do
    lu.assertTrue(run(layer, x, w):eq(first):all())
  end
end)

add("ordinary_data_needs_few_repairs", function()
  for _, layer in ipairs { LAYERS.streamed, LAYERS.folded } do
    local x, w = lf.randn(layer.x), lf.randn(layer.w)
    local mask, holes = x:gt(0):to "f32", sprinkle(x, 1e-3, 0 / 0)
    for _, input in ipairs { x, x:relu(), x:gelu(), x * 1e-30, mask, holes } do
      local repaired = lf.bench(run, { args = { layer, input, w }, budget = 0 }).repaired
      lu.assertTrue((repaired or 0) < 1e-3, repaired)
    end
  end
end)

return tests
