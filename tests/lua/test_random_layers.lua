-- Layers of odd sizes and strides, fused with what may follow them, against separate steps in f64
-- on the CPU. NaN surrounds each input. LUNAFUSE_TEST_SEED and LUNAFUSE_TEST_CALLS set the seed and
-- the cases of each kind.
local lf = require "lunafuse"
local lu = require "luaunit"
local seeded = require "support.seeded"

local SEED, CALLS, pick = seeded.SEED, seeded.calls(40, 6), seeded.pick
local TOLERANCES = { f32 = 1e-4, f16 = 4e-3, bf16 = 3e-2 }
local KEEP = { keepdim = true }

local random, one_in, list_of = math.random, seeded.one_in, seeded.list_of

local function joined(first, second)
  return table.move(second, 1, #second, #first + 1, first)
end

local function size_up_to(most)
  local round = 1 << random(0, math.floor(math.log(most, 2)))
  return math.max(1, pick { random(most), random(most), round, round, round + 1, round - 1 })
end

-- Multiples of 1/4, whose products and sums are exact, so that ties are the same in any dtype.
local function input(shape, may_be_nan)
  local rank, order = #shape, list_of(#shape, math.tointeger)
  if rank > 1 and one_in(3) then
    table.insert(order, table.remove(order, pick { math.min(2, rank - 1), rank - 1 }))
  end
  local before, stored, places = {}, {}, {}
  for place, d in ipairs(order) do
    before[d] = one_in(2 * rank) and pick { 1, 3, 8 } or 0
    stored[place], places[d] = shape[d] + before[d] + (before[d] > 0 and random(0, 1) or 0), place
  end
  local function view(storage)
    local t = storage:permute(places)
    for d = 1, rank do
      t = t:narrow(d, before[d] + 1, shape[d])
    end
    return t
  end
  local storage = lf.full(stored, 0 / 0, { dtype = "f64", device = "cpu" })
  view(storage):copy(lf.randint(shape, -4, 4, { device = "cpu" }) / 4)
  if may_be_nan and one_in(4) then
    view(storage)[list_of(rank, function(d)
      return random(shape[d])
    end)] = 0 / 0
  end
  local text = lu.prettystr { shape = shape, strides = view(storage):stride() }
  return { storage = storage, view = view, text = text }
end

-- Each takes the shape of a layer's result, and gives what follows the layer.
local FOLLOWERS = {}

function FOLLOWERS.nothing()
  return lf.contiguous
end

function FOLLOWERS.activation()
  return pick { lf.relu, lf.gelu, lf.tanh, lf.sigmoid, lf.silu }
end

function FOLLOWERS.residual(shape)
  local d = random(0, #shape)
  return function(y, other)
    return (y * 0.5 + other):relu(), y
  end, input(list_of(#shape, function(i)
    return (d == 0 or d == i) and shape[i] or 1
  end))
end

function FOLLOWERS.reduction(shape)
  local name = pick { "sum", "mean", "max", "min", "logsumexp", "norm" }
  local first = random(#shape)
  local dims = list_of(pick { 1, #shape - first + 1 }, function(i)
    return first + i - 1
  end)
  return function(y)
    return lf[name](y, dims)
  end
end

function FOLLOWERS.argmax(shape)
  local name, d = pick { "argmax", "argmin" }, random(#shape)
  return function(y)
    return lf[name](y:to(y:dtype() == "f64" and "f64" or "f32"), d)
  end
end

function FOLLOWERS.softmax(shape)
  local d = pick { math.min(2, #shape), #shape }
  return function(y)
    return (y / 8):softmax(d)
  end
end

function FOLLOWERS.group_norm(shape)
  local groups = pick { 1, 2, 4, shape[2] }
  return function(y)
    local rows = y:reshape { shape[1], shape[2] % groups == 0 and groups or 1, -1 }
    local deviation = rows - rows:mean(3, KEEP)
    return (deviation / ((deviation * deviation):mean(3, KEEP) + 1):sqrt()):reshape(shape):tanh()
  end
end

function FOLLOWERS.pool(shape)
  local pool, sizes = pick { lf.max_pool, lf.avg_pool }, {}
  for d = 3, #shape do
    sizes[d - 2] = math.min(shape[d], pick { 2, 2, 3, 4 })
  end
  return function(y)
    return #sizes > 0 and pool(y:relu(), sizes) or y
  end
end

local FOLLOWER_NAMES = {}
for name in pairs(FOLLOWERS) do
  FOLLOWER_NAMES[#FOLLOWER_NAMES + 1] = name
end
table.sort(FOLLOWER_NAMES)

-- Each gives a layer, its inputs, and its options.
local LAYERS = {}

local function convolution(engine)
  local rank, layer = pick { 1, 2, 2, 2, 3 }, pick { lf.conv, lf.conv, lf.conv_transpose }
  local groups = pick { 1, 1, 1, 1, 2, engine == "direct" and size_up_to(40) or 1 }
  local most = groups > 2 and 2 or engine == "direct" and 12 or 80
  local inputs, outputs = size_up_to(most), size_up_to(most)
  local options = { engine = engine, groups = groups, stride = {}, padding = {}, dilation = {} }
  local sizes, taps = {}, {}
  for d = 1, rank do
    taps[d] = pick { 1, 2, 3, 3, 3, rank < 3 and pick { 4, 5, 7 } or 3 }
    options.stride[d] = pick { 1, 1, 1, 2, 2, rank < 3 and 3 or 1 }
    options.dilation[d] = one_in(6) and 2 or 1
    options.padding[d] = random(0, taps[d] // 2)
    sizes[d] = (taps[d] - 1) * options.dilation[d] + size_up_to(({ 1500, 60, 12 })[rank])
  end
  local w = layer == lf.conv and { groups * outputs, inputs } or { groups * inputs, outputs }
  local x = input(joined({ size_up_to(4), groups * inputs }, sizes), true)
  return layer, { x, input(joined(w, taps)), input { groups * outputs } }, options
end

for _, engine in ipairs { "tiles", "direct", "cublas" } do
  LAYERS["conv_by_" .. engine] = function()
    return convolution(engine)
  end
end

function LAYERS.pool()
  local rank, pool = random(3), pick { lf.max_pool, lf.avg_pool }
  local options = { size = {}, stride = {}, padding = {}, ceil_mode = one_in(3) }
  local shape = { size_up_to(4), size_up_to(40) }
  for d = 1, rank do
    options.size[d] = random(5)
    options.stride[d], options.padding[d] = random(3), random(0, options.size[d] // 2)
    shape[2 + d] = options.size[d] + size_up_to(({ 5000, 130, 24 })[rank])
  end
  return function(x)
    local window = { stride = options.stride, padding = options.padding }
    window.ceil_mode = options.ceil_mode
    return pool(x, options.size, window)
  end, { input(shape, true) }, options
end

function LAYERS.product()
  local m, k, n = size_up_to(1500), size_up_to(400), 256 + size_up_to(1500)
  return lf.linear, { input({ m, k }, true), input { n, k }, input { n } }, {}
end

function LAYERS.top_k()
  local _, inputs = LAYERS.product()
  local options = { k = size_up_to(pick { 32, 32, 200 }), largest = one_in(2) }
  return function(x, w, b)
    local wide = x:dtype() == "f64" and "f64" or "f32"
    local scores = x:to(wide):linear(w:to(wide), b:to(wide))
    return scores:topk(options.k, 2, { largest = options.largest })
  end, inputs, options, true
end

function LAYERS.attention()
  local batch, heads, group = size_up_to(3), size_up_to(4), pick { 1, 1, 2, 3 }
  local queries, keys = size_up_to(pick { 8, 700, 700, 700 }), size_up_to(900)
  local width = one_in(8) and size_up_to(100) or 8 * size_up_to(32)
  local options = { causal = one_in(2), length = one_in(4) and random(keys) or nil }
  local score = pick { "none", "none", "cap", "window" }
  local function rescore(s, i, j)
    return score == "cap" and (s / 3):tanh() * 3 or lf.where((i - j):abs():le(70), s, -1 / 0)
  end
  local inputs = {
    input { batch, heads * group, queries, width },
    input { batch, heads, keys, width },
    input { batch, heads, keys, one_in(4) and 8 * size_up_to(32) or width },
    one_in(4) and input { queries, keys } or nil,
  }
  return function(q, k, v, mask)
    return lf.attention(q, k, v, {
      causal = options.causal,
      length = options.length,
      mask = #inputs == 4 and mask:gt(-0.75) or nil,
      score = score ~= "none" and rescore or nil,
    })
  end, inputs, { score, options }, true
end

local function placed(inputs, dtype, device)
  return table.unpack(list_of(#inputs, function(i)
    return inputs[i].view(inputs[i].storage:to(dtype):to(device))
  end))
end

local function problem_with(actual, expected, tolerance)
  if table.concat(actual:shape(), " ") ~= table.concat(expected:shape(), " ") then
    return "the shape is " .. lu.prettystr(actual:shape())
  end
  local is_index = actual:dtype() == "i64"
  actual, expected = actual:to("cpu"):to "f64", expected:to "f64"
  local scale = lf.where(expected:isfinite(), expected:abs(), 0):max()
  local is_right = (actual - expected):abs():le(is_index and 0 or tolerance * (scale + 0.01))
    | actual:eq(expected)
    | actual:isnan() & expected:isnan()
  local first = is_right:reshape({ -1 }):to("u8"):argmin():item()
  return not is_right:all()
    and ("%d of %d are wrong; value %d is %s, not %s"):format(
      (~is_right):sum():item(),
      actual:numel(),
      first,
      actual:reshape({ -1 })[first],
      expected:reshape({ -1 })[first]
    )
end

local function check(make_layer)
  local layer, inputs, options, ends_there = make_layer()
  local count = #inputs
  local function apply(...)
    return layer(table.unpack(joined({ table.unpack({ ... }, 1, count) }, { options })))
  end
  local expected = { apply(placed(inputs, "f64", "cpu")) }
  local name, whole = ends_there and "nothing" or pick(FOLLOWER_NAMES), apply
  if not ends_there then
    local follower, other = FOLLOWERS[name](expected[1]:shape())
    inputs[count + 1] = other
    local function follow(y, ...)
      return follower(y, table.unpack({ ... }, count + 1, #inputs))
    end
    expected = { follow(expected[1], placed(inputs, "f64", "cpu")) }
    whole = function(...)
      return follow(apply(...), ...)
    end
  end
  local dtype = name == "argmax" and "f32" or pick { "f32", "f32", "bf16", "f16" }
  local actual = { lf.fuse(whole)(placed(inputs, dtype, lf.device())) }
  for i = 1, #expected do
    local problem = problem_with(actual[i], expected[i], TOLERANCES[dtype])
    if problem then
      local steps = lf.explain(whole, placed(inputs, dtype, lf.device()))
      local lines = { ("result %d in %s, then %s: %s"):format(i, dtype, name, problem) }
      for _, given in ipairs(inputs) do
        lines[#lines + 1] = given.text
      end
      lu.fail(table.concat(joined(lines, { lu.prettystr(options), tostring(steps) }), "\n"))
    end
  end
end

local tests = {}

for kind, make_layer in pairs(LAYERS) do
  for call = 1, CALLS do
    tests[("test_%s_%03d"):format(kind, call)] = function()
      math.randomseed(SEED, call + 1000 * #kind + 100000 * kind:byte(-1))
      check(make_layer)
    end
  end
end

return tests
