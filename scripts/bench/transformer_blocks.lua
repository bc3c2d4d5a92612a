-- Transformer blocks with random weights, in the two common styles, written as a user would.
local lf = require "lunafuse"

local HEAD_WIDTH = 64

---@class BlockSettings
---@field width integer
---@field hidden integer
---@field key_heads integer
---@field tokens integer the most that it will see
---@field dtype DType
---@field cache "slices"|"cat" how the keys and values grow

---Takes the new tokens, the number of earlier ones, and their keys and values, which it extends.
---@alias Block fun(x: Tensor, past: integer, keys: Tensor, values: Tensor): Tensor, Tensor, Tensor

local blocks = {}

---@param settings BlockSettings
---@param ... integer
---@return Tensor
function blocks.weights(settings, ...)
  return lf.randn({ ... }, { dtype = settings.dtype }) * 0.02
end

---Room for keys or values, [heads, tokens, width].
---@param settings BlockSettings
---@return Tensor
function blocks.new_cache(settings)
  return lf.empty({ settings.key_heads, settings.tokens, HEAD_WIDTH }, { dtype = settings.dtype })
end

---@param settings BlockSettings
---@param cache Tensor
---@param past integer
---@param new Tensor
---@return Tensor cache, Tensor seen
local function extend(settings, cache, past, new)
  if settings.cache == "slices" then
    cache:narrow(2, past + 1, new:size(2)):copy(new)
    return cache, cache:narrow(2, 1, past + new:size(2))
  end
  local seen = past == 0 and new or lf.cat({ cache, new }, 2)
  return seen, seen
end

---@param x Tensor [tokens, heads * width]
---@return Tensor
local function split_heads(x)
  return x:reshape({ #x, -1, HEAD_WIDTH }):transpose(1, 2)
end

---As in GPT-2: layer_norm, biases, one projection for attention, a mask that is added, and GELU.
---@param settings BlockSettings
---@return Block
function blocks.gpt(settings)
  local width = settings.width
  local function dense(inputs, outputs)
    local w, b = blocks.weights(settings, inputs, outputs), blocks.weights(settings, outputs)
    return function(x)
      return x:matmul(w) + b
    end
  end
  local scale, shift = blocks.weights(settings, width), blocks.weights(settings, width)
  local project, mix = dense(width, 3 * width), dense(width, width)
  local up, down = dense(width, settings.hidden), dense(settings.hidden, width)
  local square = { settings.tokens, settings.tokens }
  local future = lf.full(square, -math.huge, { dtype = settings.dtype }):triu(1)

  return function(x, past, keys, values)
    local parts = project(x:layer_norm(scale, shift))
    local seen_keys, seen_values
    local function part(i)
      return split_heads(parts:narrow(2, (i - 1) * width + 1, width))
    end
    keys, seen_keys = extend(settings, keys, past, part(2))
    values, seen_values = extend(settings, values, past, part(3))
    local mask = future[{ { past + 1, past + #x }, { 1, past + #x } }]
    local scores = part(1):matmul(seen_keys:t()) * HEAD_WIDTH ^ -0.5 + mask
    x = x + mix(scores:softmax(-1):matmul(seen_values):transpose(1, 2):reshape { #x, width })
    return x + down(up(x:layer_norm(scale, shift)):gelu()), keys, values
  end
end

---The rotary position embedding.
---@param settings BlockSettings
---@return fun(x: Tensor, past: integer): Tensor
function blocks.rotation(settings)
  local half = HEAD_WIDTH // 2
  local rates = 1e5 ^ (lf.arange(0, half - 1):to "f32" / -half)
  local angles = lf.arange(0, settings.tokens - 1):reshape { -1, 1 } * lf.cat({ rates, rates }, 1)
  local cos, sin = angles:cos():to(settings.dtype), angles:sin():to(settings.dtype)
  return function(x, past)
    local turned = lf.cat({ -x:narrow(3, half + 1, half), x:narrow(3, 1, half) }, 3)
    return x * cos:narrow(1, past + 1, x:size(2)) + turned * sin:narrow(1, past + 1, x:size(2))
  end
end

---As in Llama: rms_norm, no biases, rotary positions, shared keys, a mask by tril, and SwiGLU.
---@param settings BlockSettings
---@param rotate fun(x: Tensor, past: integer): Tensor
---@return Block
function blocks.llama(settings, rotate)
  local width, hidden, key_heads = settings.width, settings.hidden, settings.key_heads
  local function weights(...)
    return blocks.weights(settings, ...)
  end
  local scale, wq, wo = weights(width), weights(width, width), weights(width, width)
  local wk, wv = weights(key_heads * HEAD_WIDTH, width), weights(key_heads * HEAD_WIDTH, width)
  local gate, up, down = weights(hidden, width), weights(hidden, width), weights(width, hidden)

  return function(x, past, keys, values)
    local h = x:rms_norm(scale)
    local seen_keys, seen_values
    local queries = rotate(split_heads(h:linear(wq)), past)
    queries = queries:reshape { key_heads, -1, #x, HEAD_WIDTH }
    keys, seen_keys = extend(settings, keys, past, rotate(split_heads(h:linear(wk)), past))
    values, seen_values = extend(settings, values, past, split_heads(h:linear(wv)))
    local scores = queries:matmul(seen_keys:unsqueeze(2):t()) * HEAD_WIDTH ^ -0.5
    if #x > 1 then
      local earlier = lf.ones({ #x, past + #x }, { dtype = "bool" }):tril(past)
      scores = lf.where(earlier, scores, -math.huge)
    end
    local mixed = scores:softmax(-1):matmul(seen_values:unsqueeze(2))
    x = x + mixed:permute({ 3, 1, 2, 4 }):reshape({ #x, width }):linear(wo)
    h = x:rms_norm(scale)
    return x + (h:linear(gate):silu() * h:linear(up)):linear(down), keys, values
  end
end

return blocks
