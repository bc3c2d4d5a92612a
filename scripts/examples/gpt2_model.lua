-- GPT-2's forward pass and greedy decoding. Token ids count from 0, as its tokenizer's do.
local lf = require "lunafuse"

local HEAD_WIDTH = 64 -- in every published size

---@class GPT2
---@field weights table<string, Tensor>
---@field width integer
---@field layers integer
local GPT2 = {}
GPT2.__index = GPT2

---@param weights table<string, Tensor>
---@return GPT2
function GPT2.new(weights)
  local places, layers = weights["wpe.weight"], 0
  for name in pairs(weights) do
    layers = layers + (name:find "ln_1%.weight$" and 1 or 0)
  end
  local model = { weights = weights, width = places:size(2), layers = layers }
  return setmetatable(model, GPT2)
end

---@param path string a model.safetensors
---@param dtype? DType
---@return GPT2
function GPT2.load(path, dtype)
  local weights = {}
  for name, t in pairs(lf.load(path, { dtype = dtype })) do
    weights[name:gsub("^transformer%.", "")] = t
  end
  assert(weights["wpe.weight"], path .. " does not hold GPT-2's weights")
  return GPT2.new(weights)
end

---@param x Tensor
---@param name string
function GPT2:norm(x, name)
  return x:layer_norm(self.weights[name .. ".weight"], self.weights[name .. ".bias"])
end

---@param x Tensor
---@param name string
function GPT2:dense(x, name)
  return x:matmul(self.weights[name .. ".weight"]) + self.weights[name .. ".bias"]
end

---@param x Tensor [new tokens, width]
---@param name string
---@param seen Tensor a row of queries, keys and values for each token; this fills in the new ones
function GPT2:attend(x, name, seen)
  seen:narrow(1, -#x, #x):copy(self:dense(x, name .. ".c_attn"))
  local parts = seen:reshape { #seen, 3, -1, HEAD_WIDTH }:permute { 2, 3, 1, 4 }
  local mixed = lf.attention(parts[1]:narrow(2, -#x, #x), parts[2], parts[3], { causal = true })
  mixed = mixed:transpose(1, 2):reshape { #x, self.width }
  return self:dense(mixed, name .. ".c_proj")
end

---Room for what attention remembers of that many tokens.
---@param tokens integer
---@return Tensor
function GPT2:new_cache(tokens)
  local places = self.weights["wpe.weight"]
  assert(tokens <= #places, ("%d tokens are more than the model's %d"):format(tokens, #places))
  return lf.empty({ self.layers, tokens, 3 * self.width }, { dtype = places:dtype() })
end

---The logits of the token that follows `ids`, which come after `past` tokens in the cache.
---@type fun(self: GPT2, ids: integer[], cache: Tensor, past: integer): Tensor
GPT2.forward = lf.fuse(function(self, ids, cache, past)
  local words, total = self.weights["wte.weight"], past + #ids
  local x = words:index(1, lf.tensor(ids, { dtype = "i64" }) + 1)
    + self.weights["wpe.weight"]:narrow(1, past + 1, #ids)
  for layer = 1, self.layers do
    local h, seen = ("h.%d."):format(layer - 1), cache[layer]:narrow(1, 1, total)
    x = x + self:attend(self:norm(x, h .. "ln_1"), h .. "attn", seen)
    local hidden = self:dense(self:norm(x, h .. "ln_2"), h .. "mlp.c_fc")
    x = x + self:dense(hidden:gelu { approximate = "tanh" }, h .. "mlp.c_proj")
  end
  return self:norm(x[-1], "ln_f"):linear(words)
end)

---The `count` tokens that follow the prompt, each the likeliest after those before it.
---@param prompt integer[]
---@param count integer
---@return integer[]
function GPT2:generate(prompt, count)
  local cache <close> = self:new_cache(#prompt + count - 1)
  local tokens, ids, past = {}, prompt, 0
  for i = 1, count do
    tokens[i] = self:forward(ids, cache, past):argmax():item() - 1
    ids, past = { tokens[i] }, past + #ids
  end
  return tokens
end

return GPT2
