-- conv and conv_transpose: every option, layout and dtype, on every route.
-- LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS set the seed and the layers of each random test.
local expect = require "support.expect"
local lf = require "lunafuse"
local lu = require "luaunit"
local pick = require("support.seeded").pick
local matmul = require "matmul_reference"
local reference = require "conv_reference"
local seeded = require "support.seeded"

local SEED, LAYERS = seeded.SEED, seeded.calls(40, 4)

local function draw_layer(rank, transposed)
  local groups = pick { 1, 1, 1, 2, 3, 8 }
  local most = groups == 1 and 70 or 20
  local inputs = pick { 1, 3, 8, 16, math.random(most), math.random(most) }
  local outputs = pick { 1, 2, 16, 32, math.random(most), math.random(most) }
  local layer = { transposed = transposed, groups = groups }
  layer.stride, layer.padding, layer.dilation = {}, {}, {}
  layer.x = { math.random(3), inputs * groups }
  layer.w = transposed and { inputs * groups, outputs } or { outputs * groups, inputs }
  layer.output_padding = transposed and {} or nil
  for d = 1, rank do
    layer.x[d + 2] = math.random(({ 300, 36, 10 })[rank])
    layer.w[d + 2] = pick { 1, 2, 3, 3, math.random(8 - rank) }
    layer.stride[d], layer.dilation[d] = pick { 1, 1, 2, 2, 3, 4 }, pick { 1, 1, 1, 2, 3 }
    layer.padding[d] = pick { 0, 0, 1, 1, 2, 5 }
    if transposed then
      layer.output_padding[d] = math.random(0, math.max(layer.stride[d], layer.dilation[d]) - 1)
    end
  end
  if math.min(table.unpack(reference.output_shape(layer))) < 1 then
    return draw_layer(rank, transposed)
  end
  return layer
end

-- Each gives the same values at other strides.
local LAYOUTS = {
  lf.contiguous,
  lf.contiguous,
  reference.channels_last,
  function(t)
    return t:transpose(1, -1):contiguous():transpose(1, -1)
  end,
  -- Misaligned, with gaps, and with NaN all around it.
  function(t)
    local shape, ranges, step = t:shape(), {}, math.random(2)
    for d, size in ipairs(shape) do
      local gap = d == #shape and step or 1
      shape[d], ranges[d] = size * gap + 2, { 2, size * gap + 1, gap }
    end
    local inside = lf.full(shape, 0 / 0, { dtype = t:dtype(), device = "cpu" })
    inside[ranges]:copy(t:to "cpu")
    return inside:to(t:device())[ranges]
  end,
}

local function normal(shape, dtype)
  return lf.randn(shape, { dtype = dtype, device = "cpu" }):to(lf.device())
end

local function check(layer, x, w)
  local exact, sizes = reference.convolve(x, w, layer)
  for _, engine in ipairs(reference.ENGINES) do
    local label = reference.label(layer, x:dtype(), engine)
    matmul.assert_close(reference.run(layer, x, w, nil, engine), exact, sizes, label)
  end
end

local tests = {}

for rank = 1, 3 do
  for name, transposed in pairs { plain = false, transposed = true } do
    tests[("test_random_%s_%dd"):format(name, rank)] = function()
      math.randomseed(SEED, rank * 2 + (transposed and 1 or 0))
      for _ = 1, LAYERS do
        local layer = draw_layer(rank, transposed)
        local dtype = pick { "f32", "f32", "f32", "bf16", "f16", "f64" }
        check(layer, pick(LAYOUTS)(normal(layer.x, dtype)), pick(LAYOUTS)(normal(layer.w, dtype)))
      end
    end
  end
end

-- Each takes many tiles, and several pieces of the library's.
for name, layer in pairs {
  stem = { x = { 3, 3, 150, 163 }, w = { 24, 3, 7, 7 }, stride = { 2, 2 }, padding = { 3, 3 } },
  small_images = { x = { 37, 136, 7, 7 }, w = { 72, 136, 3, 3 }, padding = { 1, 1 } },
  pointwise = { x = { 2, 40, 129, 130 }, w = { 136, 40, 1, 1 } },
  depthwise = { x = { 2, 24, 126, 200 }, w = { 24, 1, 3, 3 }, groups = 24, padding = { 1, 1 } },
  long = { x = { 1, 16, 70001 }, w = { 16, 16, 5 }, dilation = { 3 }, padding = { 4 } },
  upsampling = {
    x = { 1, 16, 11, 30, 33 },
    w = { 16, 24, 3, 3, 3 },
    stride = { 2, 2, 2 },
    padding = { 1, 1, 1 },
    transposed = true,
  },
} do
  tests["test_larger_" .. name] = function()
    for _, dtype in ipairs { "f32", "bf16" } do
      check(layer, normal(layer.x, dtype), normal(layer.w, dtype))
    end
  end
end

-- Some of their phases have no tap.
function tests.test_windows_shorter_than_an_odd_stride()
  for _, axes in ipairs {
    { w = { 2, 1, 2 }, stride = { 3, 3, 3 }, padding = { 2, 1, 2 } },
    { w = { 1, 3, 1 }, stride = { 1, 6, 5 }, padding = { 0, 3, 1 } },
  } do
    local layer = { x = { 2, 3, 5, 6, 7 }, w = { 3, 8, table.unpack(axes.w) }, transposed = true }
    layer.stride, layer.padding = axes.stride, axes.padding
    check(layer, normal(layer.x, "f32"), normal(layer.w, "f32"))
  end
end

function tests.test_values_by_hand()
  local x, w = lf.tensor { { { 1, 2, 3, 4 } } }, lf.tensor { { { 1, 10 } } }
  expect.values(lf.conv(x, w), { { { 21, 32, 43 } } })
  expect.values(x:conv(w, lf.tensor { 100 }, { stride = 2 }), { { { 121, 143 } } })
  expect.values(x:conv(w, { padding = 1, dilation = 2 }), { { { 20, 31, 42, 3 } } })
  expect.values(x:conv(w, { padding = "same" }), { { { 21, 32, 43, 4 } } })
  expect.values(x:conv(w, { padding = "valid" }), { { { 21, 32, 43 } } })
  expect.values(x[1]:conv(w, lf.tensor { 1 }), { { 22, 33, 44 } })
  expect.values(x:conv_transpose(w), { { { 1, 12, 23, 34, 40 } } })
  expect.values(
    x:conv_transpose(w, { stride = 3, padding = 1, output_padding = 2 }),
    { { { 10, 0, 2, 20, 0, 3, 30, 0, 4, 40, 0 } } }
  )
end

function tests.test_broadcast_operands()
  local layer = { x = { 3, 16, 9, 20 }, w = { 16, 16, 2, 3 } }
  check(layer, normal({ 1, 16, 9, 1 }):expand(layer.x), normal({ 16, 1, 2, 3 }):expand(layer.w))
end

function tests.test_eight_bit_floats_give_f32()
  local layer = { x = { 2, 4, 9 }, w = { 5, 4, 3 } }
  local x, w = normal(layer.x):to "f8_e4m3", normal(layer.w):to "f8_e4m3"
  lu.assertEquals(lf.conv(x, w):dtype(), "f32")
  check(layer, x, w)
end

function tests.test_empty_tensors()
  lu.assertEquals(lf.conv(lf.ones { 0, 2, 5 }, lf.ones { 3, 2, 2 }):shape(), { 0, 3, 4 })
  lu.assertEquals(lf.conv(lf.ones { 1, 2, 5 }, lf.ones { 0, 2, 2 }):shape(), { 1, 0, 4 })
  local no_channels = lf.conv(lf.ones { 1, 0, 3 }, lf.ones { 1, 0, 2 }, lf.tensor { 7 })
  expect.values(no_channels, { { { 7, 7 } } })
end

function tests.test_an_epilogue_is_in_the_same_step()
  local layer = { x = { 2, 16, 15, 18 }, w = { 16, 16, 3, 3 }, padding = { 1, 1 } }
  local x, w, b = normal(layer.x), normal(layer.w), normal { 16 }
  local exact, sizes = reference.convolve(x, w, layer)
  local rest = matmul.widen(b):reshape { 16, 1, 1 } + matmul.widen(x)
  for _, engine in ipairs(reference.ENGINES) do
    local target = reference.channels_last(lf.zeros(layer.x))
    local function block()
      target:copy((reference.run(layer, x, w, b, engine) + x):relu())
    end
    expect.steps("conv", block)
    matmul.assert_close(target, (exact + rest):relu(), sizes + 8, engine)
  end
end

function tests.test_writing_over_the_input()
  local layer = { x = { 2, 8, 40, 40 }, w = { 8, 8, 3, 3 }, padding = { 1, 1 } }
  local x, w = normal(layer.x), normal(layer.w)
  local exact, sizes = reference.convolve(x, w, layer)
  lf.fuse(function()
    x:copy(reference.run(layer, x, w))
  end)()
  matmul.assert_close(x, exact, sizes, "in place")
end

function tests.test_a_replay_sees_new_values()
  local layer = { x = { 2, 16, 9, 9 }, w = { 16, 16, 2, 2 }, stride = { 2, 2 }, transposed = true }
  for _, engine in ipairs(reference.ENGINES) do
    local replay = lf.capture(function(x, w)
      return reference.run(layer, x, w, nil, engine)
    end, normal(layer.x), normal(layer.w))
    local x, w = normal(layer.x), normal(layer.w)
    local exact, sizes = reference.convolve(x, w, layer)
    matmul.assert_close(replay(x, w), exact, sizes, engine)
  end
end

function tests.test_scratch_memory_is_bounded()
  local x, w = lf.zeros { 4, 16, 256, 256 }, lf.zeros { 4, 16, 7, 7 }
  for _, engine in ipairs(reference.ENGINES) do
    lf.trim()
    local before = lf.memory().live
    local y = lf.conv(x, w, { engine = engine })
    local scratch = lf.memory().live + lf.memory().cached - before - y:numel() * 4
    lu.assertTrue(scratch <= (x:numel() + w:numel()) * 4 + (32 << 20), engine)
  end
end

function tests.test_what_does_not_fit_is_named()
  local x = lf.zeros { 2, 6, 5, 8 }
  for _, case in ipairs {
    { "conv", { 4, 5, 3, 3 }, {}, "[2, 6, 5, 8]", "[4, 5, 3, 3]", "[outputs, 6, taps...]" },
    { "conv", { 4, 6, 3, 3 }, { groups = 2 }, "groups = 2", "[outputs, 3, taps...]" },
    { "conv", { 4, 2, 3, 3 }, { groups = 3 }, "4 output channels", "3 groups" },
    { "conv", { 4, 1, 3, 3 }, { groups = 4 }, "6 channels", "4 groups" },
    { "conv", { 4, 6, 3, 3 }, { dilation = 4, padding = 1 }, "spans 9", "dimension 3", "only 7" },
    { "conv", { 4, 6, 3, 0 }, {}, "[4, 6, 3, 0]", "no size" },
    { "conv", { 4, 6, 3 }, {}, "[batch, channels, length]" },
    { "conv", { 4, 6 }, {}, "one to three of taps" },
    { "conv", { 4, 6, 3, 3 }, { stride = { 1, 1, 1 } }, "stride is [1, 1, 1]", "2 dimensions" },
    { "conv", { 4, 6, 3, 3 }, { stride = 0 }, "stride must be from 1" },
    { "conv", { 4, 6, 3, 3 }, { padding = { 0, -1 } }, "padding must be from 0", "-1" },
    { "conv", { 4, 6, 3, 3 }, { dilation = 1 << 30 }, "too large" },
    { "conv", { 4, 6, 3, 3 }, { padding = "same", stride = 2 }, "a stride of 1, not 2" },
    { "conv", { 4, 6, 3, 3 }, { output_padding = 1 }, "unknown option 'output_padding'" },
    { "conv_transpose", { 4, 6, 3, 3 }, {}, "[6, outputs / groups, taps...]" },
    { "conv_transpose", { 6, 4, 3, 3 }, { padding = 4 }, "all 7 outputs", "dimension 3" },
    { "conv_transpose", { 6, 4, 3, 3 }, { output_padding = 1 }, "below the stride (1)" },
  } do
    expect.error(function()
      lf[case[1]](x, lf.zeros(case[2]), case[3])
    end, case[1] .. ": ", table.unpack(case, 4))
  end
  local w = lf.zeros { 4, 6, 1, 1 }
  expect.error(function()
    lf.conv(x, w, lf.zeros { 6 })
  end, "the bias is [6]", "4 output channels")
  expect.error(function()
    lf.conv(x, w:to "f16")
  end, "dtypes differ")
  expect.error(function()
    lf.conv(x:to "i32", w:to "i32")
  end, "needs a float dtype")
end

return tests
