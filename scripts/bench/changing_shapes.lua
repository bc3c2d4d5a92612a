-- lunafuse's half of changing_shapes.py: models whose shapes change from call to call. After each
-- stage it writes the stage's name, and waits for a line.
--
--   lunafuse changing_shapes.lua MODEL DTYPE fused|plain [slices|cat]
local folder = arg[0]:match "^(.-)[^/]*$"
package.path = ("%s?.lua;%s../examples/?.lua;%s"):format(folder, folder, package.path)
local blocks = require "transformer_blocks"
local lf = require "lunafuse"

local model, dtype, cache = arg[1], arg[2], arg[4] or "slices"
local wrap = arg[3] == "fused" and lf.fuse or function(f)
  return f
end

---@param name string
local function end_stage(name)
  lf.sync()
  io.write(name, "\n"):flush()
  local _ = io.read()
end

---@param width integer
---@param hidden integer
---@param key_heads integer
---@return BlockSettings
local function settings_of(width, hidden, key_heads)
  return {
    width = width,
    hidden = hidden,
    key_heads = key_heads,
    tokens = 1200,
    dtype = dtype,
    cache = cache,
  }
end

---Every length from 1 to 600, and then 600 single tokens.
---@param settings BlockSettings
---@param block Block
local function run_block(settings, block)
  local tokens, forward = blocks.weights(settings, settings.tokens, settings.width), wrap(block)
  local keys, values, _ = blocks.new_cache(settings), blocks.new_cache(settings), nil
  for length = 1, 600 do
    _, keys, values = forward(tokens:narrow(1, 1, length), 0, keys, values)
  end
  for past = 600, 1199 do
    _, keys, values = forward(tokens:narrow(1, past + 1, 1), past, keys, values)
  end
  end_stage "all lengths"
end

local models = {}

function models.gpt_block()
  local settings = settings_of(768, 3072, 12)
  run_block(settings, blocks.gpt(settings))
end

function models.llama_block()
  local settings = settings_of(576, 1536, 3)
  run_block(settings, blocks.llama(settings, blocks.rotation(settings)))
end

-- SmolLM2-135M's sizes.
function models.decoder()
  local settings, layers = settings_of(576, 1536, 3), {}
  local rotate, words = blocks.rotation(settings), blocks.weights(settings, 49152, settings.width)
  local scale, caches = blocks.weights(settings, settings.width), {}
  for i = 1, 30 do
    layers[i] = blocks.llama(settings, rotate)
    caches[2 * i - 1], caches[2 * i] = blocks.new_cache(settings), blocks.new_cache(settings)
  end
  local forward = wrap(function(ids, past, old)
    local x, new = words:index(1, ids), {}
    for i, layer in ipairs(layers) do
      x, new[2 * i - 1], new[2 * i] = layer(x, past, old[2 * i - 1], old[2 * i])
    end
    return x[-1]:rms_norm(scale):linear(words):argmax(), new
  end)

  local ids, past = lf.arange(1, 16):totable(), 0
  local function generate(count)
    for _ = 1, count do
      local token
      token, caches = forward(lf.tensor(ids, { dtype = "i64" }), past, caches)
      ids, past = { math.max(token:item() % #words, 1) }, past + #ids
    end
  end
  generate(1)
  end_stage "first token"
  generate(1000)
  end_stage "1000 tokens"
  generate(100)
  end_stage "100 more"
end

-- The GPT-2 example, with two layers, on prompts of every length up to 600.
function models.gpt2()
  local settings = settings_of(768, 3072, 12)
  local shapes = {
    ln_1 = { 768 },
    ln_2 = { 768 },
    ["attn.c_attn"] = { 768, 2304 },
    ["attn.c_proj"] = { 768, 768 },
    ["mlp.c_fc"] = { 768, 3072 },
    ["mlp.c_proj"] = { 3072, 768 },
  }
  local weights = {}
  local function add(name, ...)
    weights[name .. ".weight"] = blocks.weights(settings, ...)
    weights[name .. ".bias"] = blocks.weights(settings, (select(-1, ...)))
  end
  for name, shape in pairs(shapes) do
    add("h.0." .. name, table.unpack(shape))
    add("h.1." .. name, table.unpack(shape))
  end
  add("wte", 1000, 768)
  add("wpe", 1024, 768)
  add("ln_f", 768)
  local gpt2 = require("gpt2_model").new(weights)
  for length = 1, 600 do
    gpt2:generate(lf.arange(1, length):totable(), 2)
  end
  end_stage "all lengths"
end

-- A step of training a classifier, on every batch size from 1 to 600.
function models.mlp()
  local settings = settings_of(784, 512, 1)
  local w1, b1 = blocks.weights(settings, 512, 784), blocks.weights(settings, 512)
  local w2, b2 = blocks.weights(settings, 10, 512), blocks.weights(settings, 10)
  local inputs, targets = blocks.weights(settings, 600, 784), blocks.weights(settings, 600, 10)
  local gradients = wrap(function(x, y)
    local hidden = x:linear(w1, b1):relu()
    local errors = hidden:linear(w2, b2):softmax(2) - y
    local back = errors:matmul(w2) * hidden:gt(0)
    return back:t():matmul(x), back:sum(1), errors:t():matmul(hidden), errors:sum(1)
  end)
  for batch = 1, 600 do
    gradients(inputs:narrow(1, 1, batch), targets:narrow(1, 1, batch))
  end
  end_stage "all batch sizes"
end

assert(models[model], "the models are gpt_block, llama_block, decoder, gpt2 and mlp")()
