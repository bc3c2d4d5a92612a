-- Runs a step of each kernel family, so that each is compiled, and prints the kernels' names.
local lf = require "lunafuse"

local function run(f, ...)
  for _, step in ipairs(lf.explain(f, ...)) do
    print(step.kernel)
  end
end

local function empty(dtype, ...)
  return lf.empty({ ... }, { dtype = dtype })
end

run(function(x, ids)
  return x:index(1, ids):gelu():tril():to "bf16", ids // ids
end, empty("f16", 64, 64), empty("i32", 64))
run(function()
  return lf.rand { 64 },
    lf.rand({ 64 }, { dtype = "f64" }),
    lf.randint({ 64 }, 1, 6),
    lf.randperm(64),
    lf.randn { 64 },
    lf.randn({ 64 }, { dtype = "f64" })
end)
run(function(x, bytes)
  return (x * bytes):to "f8_e5m2", x:to "f8_e5m2" * 2, bytes:to "i64":to "f8_e4m3"
end, empty("f8_e4m3", 4096), empty("i8", 4096))
run(lf.exp, empty("bf16", 4096, 4096))
run(function(x, w, scales)
  return x:linear(w:to "bf16" * scales)
end, empty("bf16", 4096), empty("i8", 4096, 4096), empty("bf16", 4096, 1))
run(lf.contiguous, empty("bf16", 2048, 2048):t())
for _, shape in ipairs { { 4096, 16 }, { 512, 32768 }, { 1, 1 << 22 } } do
  run(lf.softmax, empty("f32", table.unpack(shape)), 2)
end
run(lf.softmax, empty("f32", 32, 400000), 2)
run(lf.max_pool, empty("bf16", 64, 64, 112, 112), 3, { stride = 2, padding = 1 })
run(lf.avg_pool, empty("f32", 2, 3, 9, 9, 9), 2)
run(lf.argmax, empty("f64", 8192, 512), 1)
run(lf.scatter_add, empty("bf16", 64, 64), 2, lf.ones({ 64, 64 }, { dtype = "i64" }), 1)
run(lf.cumsum, empty("bf16", 4096, 4096), 1)
run(lf.cumprod, empty("f64", 4, 100), 2)

local function layer(x, w, b)
  return lf.linear(x, w, b):relu()
end
local SIZES = { { 128, 10, 5 }, { 40, 300, 200 }, { 1, 16384, 16384 }, { 1024, 4096, 4096 } }
for _, dtype in ipairs { "f32", "f64", "bf16" } do
  for _, size in ipairs(SIZES) do
    local m, k, n = table.unpack(size)
    run(layer, empty(dtype, m, k), empty(dtype, n, k), empty(dtype, n))
  end
end

for _, case in ipairs { { "f32", 1, 1 }, { "bf16", 64, 64 }, { "f64", 64, 1 } } do
  local dtype, images, groups = table.unpack(case)
  local weights = empty(dtype, 64, groups > 1 and 1 or 3, 3, 3)
  run(function(x, w)
    local y = lf.conv(x, w, { groups = groups, engine = "direct" })
    return groups > 1 and y:relu() or y:var { 3, 4 }
  end, empty(dtype, images, math.max(groups, 3), 64, 64), weights)
end

run(function(x, w)
  return lf.conv_transpose(x, w, { stride = 2, padding = 1 }):max_pool(2)
end, empty("f32", 128, 3, 16, 32, 32), empty("f32", 3, 16, 3, 3, 3))

for _, case in ipairs { { "f32", 56, 1 }, { "bf16", 7, 2 } } do
  local dtype, side, stride = table.unpack(case)
  run(function(x, w, b)
    return lf.conv_transpose(x, w, b, { stride = stride, padding = 1, engine = "tiles" }):relu()
  end, empty(dtype, 64, 64, side, side), empty(dtype, 64, 64, 3, 3), empty(dtype, 64))
end

run(function(x, w)
  return (lf.conv(x, w, { padding = 1, engine = "tiles" }) + x):relu()
end, empty("f32", 64, 64, 56, 56), empty("f32", 64, 64, 3, 3))

for _, dtype in ipairs { "f32", "bf16" } do
  local x, w = empty(dtype, 4096, 128), empty(dtype, 32768, 128)
  run(function()
    local scores = x:linear(w)
    if dtype == "f32" then
      return scores:topk(10, 2)
    end
    return scores:logsumexp(2), scores:argmax(2)
  end)
end

for _, case in ipairs { { "f32", 100 }, { "bf16", 4096 } } do
  run(function(x, w)
    return x:linear(w):group_norm(64)
  end, empty(case[1], 8192, case[2]), empty(case[1], 4096, case[2]))
end

local function relative(s, i, j)
  return s + i - j
end
for _, case in ipairs { { "bf16", 1 }, { "f32", 1 }, { "bf16", 512 }, { "f32", 512 } } do
  local tokens = empty(case[1], 2, 512, 64)
  run(lf.attention, tokens:narrow(2, 1, case[2]), tokens, tokens, { score = relative })
end
for _, case in ipairs { { "bf16", 128 }, { "f32", 256 } } do
  local tokens = empty(case[1], 8, 2048, case[2])
  run(lf.attention, tokens, tokens, tokens, { mask = empty("bool", 2048, 2048) })
end
for _, dtype in ipairs { "bf16", "f64" } do
  run(lf.sort, empty(dtype, 2, 1000))
  run(lf.sort, empty(dtype, 100000))
  run(lf.topk, empty(dtype, 100000), 10)
end
for _, count in ipairs { 4, 100 } do
  run(lf.index_add, empty("bf16", 8, 64), 1, empty("i32", count), empty("bf16", count, 64))
end

run(lf.conv, empty("f64", 2, 8, 16, 16), empty("f64", 8, 8, 3, 3), { engine = "cublas" })
run(lf.max_pool, empty("f32", 64, 64, 128, 128), 3, { stride = 2, padding = 1 })
for _, dtype in ipairs { "f32", "bf16" } do
  run(function(x, w)
    return x:linear(w):logsumexp(2)
  end, empty(dtype, 4096, 1024), empty(dtype, 4096, 1024))
end
lf.bench(function()
  lf.empty { 8 }:exp() -- behind the timer's gate
end)
