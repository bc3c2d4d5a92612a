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

-- The fused work must agree with the same work on the exact sums. Returns the kernel's description.
local function check_fused(layer, dtype, epilogue)
  local draw = reference.draw_quarters
  local x, w = draw(layer.x, dtype), draw(layer.w, dtype)
  local other = lf.randn(reference.output_shape(layer), { dtype = dtype })
  if layer.channels_last then
    x = reference.channels_last(x)
  end
  local function block()
    return epilogue(run(layer, x, w), other)
  end
  local wanted = epilogue(exactly(layer, x, w), other:to "f64")
  reference.expect_close(lf.fuse(block)(), wanted, reference.label(layer, dtype))
  return lf.explain(block)[1].kernel
end

local function add_position(v)
  return v + lf.arange(1, v:size(3)):reshape { -1, table.unpack({ 1, 1 }, 1, v:dim() - 3) }
end

local EPILOGUES = {
  function(v, other) return (v + other):relu() end,
  function(v) return v:max(2) end,
  add_position,
}

-- Their sizes suit no box, so the model gives them ranges, which start anywhere in an image.
add("many_small_images", function()
  local layers = {
    { x = { 301, 48, 9, 9 }, w = { 72, 48, 3, 3 }, padding = { 1, 1 } },
    { x = { 65, 64, 34, 34 }, w = { 64, 64, 5, 3 }, padding = { 2, 1 }, channels_last = true },
    { x = { 200, 96, 18, 18 }, w = { 128, 96, 3, 3 }, stride = { 2, 2 }, padding = { 1, 1 } },
    { x = { 600, 3, 11, 15 }, w = { 128, 3, 5, 5 } },
    {
      x = { 330, 80, 9, 10 },
      w = { 128, 40, 2, 3 },
      dilation = { 3, 1 },
      padding = { 2, 1 },
      groups = 2,
    },
    { x = { 24, 64, 32, 32 }, w = { 64, 128, 4, 4 }, stride = { 2, 2 }, transposed = true },
    { x = { 3001, 96, 9 }, w = { 128, 96, 5 }, padding = { 2 } },
  }
  for _, layer in ipairs(layers) do
    local kernels = { check_fused(layer, "bf16", EPILOGUES[1]) }
    for _, epilogue in ipairs(EPILOGUES) do
      kernels[#kernels + 1] = check_fused(layer, "f32", epilogue)
    end
    lu.assertStrContains(table.concat(kernels), "ranges of", false, reference.label(layer))
  end
end)

-- With all eight phases, a tile has room for only half of the channels.
add("phases_of_the_depth_in_turn", function()
  local layer = {
    x = { 8, 32, 7, 16, 32 },
    w = { 32, 64, 3, 3, 3 },
    stride = { 2, 2, 2 },
    padding = { 1, 1, 1 },
    output_padding = { 0, 1, 1 },
    transposed = true,
  }
  for _, along_depth in ipairs { { 3, 1 }, { 4, 3 } } do
    layer.w[3], layer.dilation = along_depth[1], { along_depth[2], 1, 1 }
    local kernel = check_fused(layer, "f32", function(v, other)
      return add_position(v:softmax(2) + other)
    end)
    lu.assertStrContains(kernel, "for 2 phases in turn")
  end
end)

-- One weight of each filter is lossy, and every sum is far smaller than its terms.
add("sums_that_cancel_need_no_repairs", function()
  local layer = { x = { 8, 64, 30, 30 }, w = { 64, 64, 3, 3 } }
  local x, w = lf.randn(layer.x), lf.randn(layer.w)
  x:narrow(2, 33, 32):copy(x:narrow(2, 1, 32))
  w:narrow(2, 1, 1):fill(1.1e-9)
  w:narrow(2, 33, 32):copy(-w:narrow(2, 1, 32))
  check(layer, x, w, "cancelling")
  local repaired = lf.bench(run, { args = { layer, x, w }, budget = 0 }).repaired
  lu.assertTrue((repaired or 0) < 1e-3, repaired)
end)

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
