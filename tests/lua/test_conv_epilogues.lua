-- Maps and reductions that are fused after a convolution, on every route. Each is held to the same
-- work, unfused and in f64 on the CPU. LUNAFUSE_TEST_SEED changes the layers that they follow.
local lf = require "lunafuse"
local lu = require "luaunit"
local matmul = require "matmul_reference"
local reference = require "conv_reference"
local seeded = require "support.seeded"

local KEEP = { keepdim = true }
local draw, expect_close = reference.draw_quarters, reference.expect_close

-- Their outputs have odd, even and aligned widths, and take several tiles along each dimension.
local LAYERS = {
  { x = { 2, 8, 38, 128 }, w = { 24, 8, 3, 3 } },
  { x = { 3, 3, 11, 14, 33 }, w = { 12, 3, 3, 3, 3 } },
  {
    x = { 2, 8, 5, 7, 32 },
    w = { 8, 16, 3, 3, 3 },
    stride = { 2, 2, 2 },
    padding = { 1, 1, 1 },
    transposed = true,
  },
  { x = { 5, 20, 24, 48 }, w = { 20, 1, 3, 3 }, groups = 20, padding = { 1, 1 } },
  { x = { 3, 16, 1500 }, w = { 36, 8, 2 }, groups = 2, stride = { 2 } },
  { x = { 19, 16, 6, 6 }, w = { 8, 16, 1, 1 } },
}

local function image_dims(v)
  return { table.unpack({ 3, 4, 5 }, 1, v:dim() - 2) }
end

local function in_groups(v, channels)
  return v:reshape { #v, -1, channels, table.unpack(v:shape(), 3) }
end

-- A function of v, a value for each channel and one for each point; and the most steps it may take.
local EPILOGUES = {
  residual = { function(v, scale, other) return (v * scale + other):gelu() end, 1 },
  several_dtypes = {
    function(v, _, other) return v:to "f16", v:gt(other), (v * 64):to "i64", v:to "f64" end,
    1,
  },
  positions = { function(v) return v + lf.arange(1, v:size(-1), { device = v:device() }) end, 1 },
  max_pool = { function(v, scale) return ((v * scale):tanh():max_pool(2) + scale):mish() end, 1 },
  avg_pool = { function(v) return lf.avg_pool(v, 4) end, 1 },
  odd_pool = { function(v) return lf.max_pool(v, 3) end, 1 },
  image_mean = { function(v) return v:gelu():mean(image_dims(v)) end, 1 },
  first_axis = { function(v) return v:min(3), v:sum(3) end, 1 },
  channel_extremes = { function(v) return v:min(2, KEEP):tanh(), v:argmax(2) end, 1 },
  channel_logsumexp = { function(v) return v:logsumexp(2) end, 1 },
  channel_pairs = { function(v) return in_groups(v, 2):max(3) end, 1 },
  channel_fours = { function(v) return in_groups(v:tanh(), 4):sum(3) end, 1 },
  channel_softmax = { function(v, scale) return v:softmax(2) * scale end, 2 },
  row_norm = { function(v) return v:layer_norm() end, 2 },
  batch_norm = { function(v) return (v + 1000):batch_norm() end, 2 },
  group_norm = { function(v) return v:sigmoid():group_norm(4) end, 2 },
  image_variance = { function(v) return (v + 1000):var(image_dims(v)) end, 1 },
  own_centre = {
    function(v)
      local deviation = v - (v * -3):sum(image_dims(v), KEEP) / 4096
      return (deviation * deviation):mean(image_dims(v))
    end,
    1,
  },
  kept_and_summed = { function(v) return v, v:gt(0):sum { 1, 3 } end, 1 },
  everything = { function(v) return v:abs():sum() end, 1 },
}

local function check(name, layer, dtype, prepare_input)
  local epilogue, most_steps = table.unpack(EPILOGUES[name])
  local shape, channels = reference.output_shape(layer), {}
  for d = 2, #shape do
    channels[d - 1] = d == 2 and shape[d] or 1
  end
  local x, w, b = draw(layer.x, dtype), draw(layer.w, dtype), draw({ shape[2] }, dtype)
  local scale, other = draw(channels, dtype), draw(shape, dtype)
  if prepare_input then
    prepare_input(x)
  end
  local sums = reference.convolve(x, w, layer) + matmul.widen(b):reshape(channels)
  local wanted = { epilogue(sums, matmul.widen(scale), matmul.widen(other)) }
  for _, engine in ipairs(reference.ENGINES) do
    local function block()
      return epilogue(reference.run(layer, x, w, b, engine), scale, other)
    end
    local label = reference.label(layer, name, x:dtype(), engine)
    if engine == "direct" and lf.device() ~= "cpu" then
      local steps = lf.explain(block)
      local kernel = steps[1].kernel
      lu.assertEvalToTrue(kernel:find "conv_direct" or kernel:find "conv_stationary", label)
      lu.assertTrue(#steps <= most_steps, label .. "\n" .. tostring(steps))
    end
    for i, result in ipairs { lf.fuse(block)() } do
      expect_close(result, wanted[i], ("%s, result %d"):format(label, i))
    end
  end
end

local tests = {}

local names = {}
for name in pairs(EPILOGUES) do
  names[#names + 1] = name
end
table.sort(names)
for i, name in ipairs(names) do
  tests["test_" .. name] = function()
    for _, shift in ipairs { 0, 3 } do
      check(name, LAYERS[(seeded.SEED + i + shift) % #LAYERS + 1])
    end
  end
end

-- On Hopper each of these boxes lies in the registers of a few neighbouring lanes.
function tests.test_boxes_within_a_pixel()
  local doubling = {
    x = { 3, 8, 9, 21 },
    w = { 8, 20, 4, 4 },
    stride = { 2, 2 },
    transposed = true,
  }
  for _, name in ipairs { "max_pool", "channel_extremes", "channel_logsumexp", "channel_fours" } do
    check(name, doubling)
  end
end

-- A tile's rows may fill the output exactly, and then a reduction has no masks.
function tests.test_statistics_of_tiles_that_fill_the_output()
  for _, size in ipairs { 34, 128 } do
    for _, name in ipairs { "batch_norm", "image_variance", "own_centre" } do
      check(name, { x = { 2, 8, 34, size }, w = { 64, 8, 3, 3 } })
    end
  end
end

function tests.test_other_dtypes()
  check("residual", LAYERS[1], "bf16")
  check("max_pool", LAYERS[2], "f16")
  check("channel_softmax", LAYERS[3], "bf16")
  check("group_norm", LAYERS[4], "f64")
  check("channel_extremes", LAYERS[5], "f64")
end

-- A tile's sums past the output's edge see these inputs too, and so does a dropped remainder.
function tests.test_a_nan_reaches_only_its_own_boxes()
  for _, name in ipairs { "avg_pool", "image_mean", "first_axis" } do
    check(name, LAYERS[1], "f32", function(x)
      x[{ 1, 1, -1, -1 }] = 0 / 0
    end)
  end
end

function tests.test_dividing_by_a_number_is_correctly_rounded()
  local shape, one = { 1, 1, 96, 2048 }, lf.ones { 1, 1, 1, 1 }
  -- Each row has its own size, from the subnormals to the largest, and many zeros of both signs.
  local x = lf.randn(shape) * 2 ^ lf.arange(-144, 141, 3):clamp(-144, 125):reshape { 96, 1 }
  local signs = lf.where(lf.rand(shape):lt(0.1), 0, 1) * lf.randn(shape):sign()
  for _, divisor in ipairs { 6, 0.3, 1 - 2 ^ -24, -7, 1e-9, 1e30, 0 } do
    local quotients = lf.fuse(function()
      return x:conv(one, { engine = "direct" }) * signs / divisor
    end)():to "cpu"
    local wanted = (x + 0):to "cpu" * signs:to "cpu" / divisor
    local same = quotients:eq(wanted) & (1 / quotients):eq(1 / wanted)
    lu.assertTrue((same | (quotients:isnan() & wanted:isnan())):all(), tostring(divisor))
  end
end

-- Shared memory has room for only some of them.
function tests.test_many_values_for_each_channel()
  local layer = LAYERS[1]
  for _, dtype in ipairs { "f32", "bf16" } do
    local x, w, shifts = draw(layer.x, dtype), draw(layer.w, dtype), draw({ 11, 24, 1, 1 }, dtype)
    local function shifted(v, by)
      for i = 1, #by do
        v = by[i] - v
      end
      return v
    end
    local wanted = shifted(reference.convolve(x, w, layer), matmul.widen(shifts))
    for _, engine in ipairs(reference.ENGINES) do
      local result = lf.fuse(function()
        return shifted(reference.run(layer, x, w, nil, engine), shifts)
      end)()
      expect_close(result, wanted, reference.label(layer, dtype, engine))
    end
  end
end

function tests.test_targets_with_channels_last_or_gaps()
  for _, layer in ipairs { LAYERS[1], LAYERS[4], LAYERS[5] } do
    local shape = reference.output_shape(layer)
    local x, w, start = draw(layer.x), draw(layer.w), draw(shape)
    local wanted = reference.convolve(x, w, layer) + matmul.widen(start)
    shape[2], shape[#shape] = shape[2] + 2, shape[#shape] + 2
    for _, engine in ipairs(reference.ENGINES) do
      for _, whole in ipairs { lf.zeros(shape), reference.channels_last(lf.zeros(shape)) } do
        local target = whole:narrow(2, 1, start:size(2)):narrow(-1, 2, start:size(-1))
        target:copy(start)
        lf.fuse(function()
          target:copy(reference.run(layer, x, w, nil, engine) + target)
        end)()
        expect_close(target, wanted, reference.label(layer, engine))
        target:fill(0)
        lu.assertFalse(whole:any(), "a store missed the target")
      end
    end
  end
end

return tests
