-- A Llama-style decoder, whose step for each new token is captured. Ids count from 0.
local lf = require "lunafuse"

---@class Llama
---@field weights table<string, Tensor>
---@field packed Tensor[] each layer's projections to queries, keys and values, as one
---@field heads integer
---@field key_heads integer
---@field eps number
---@field rates Tensor of the rotary position embedding, in radians a token
---@field last_ids table<integer, true> those that end a text
local Llama = {}
Llama.__index = Llama

---@class Sampling
---@field temperature? number 0, the default, takes the likeliest token
---@field top_p? number only the likeliest tokens count, until their chances add up to this

---@param path string
---@return fun(key: string): any a number, or else the text of the value
local function read_config(path)
  local file <close> = assert(io.open(path))
  local text = file:read "a"
  return function(key)
    local start = '"' .. key .. '"%s*:%s*'
    local value = text:match(start .. "(%b[])") or text:match(start .. '"?([^",}%s]+)')
    return value ~= "null" and (tonumber(value or "") or value) or nil
  end
end

---@param config fun(key: string): any
---@param width integer of a head
---@return Tensor
local function rotary_rates(config, width)
  local rates = (config "rope_theta" or 1e4) ^ (lf.arange(0, width - 2, 2):to "f64" / -width)
  local kind = config "rope_type" or config "type" or "default"
  if kind == "llama3" then -- slow rates are slowed further
    local turns = rates * config "original_max_position_embeddings" / (2 * math.pi)
    local low, high = config "low_freq_factor", config "high_freq_factor"
    local kept = ((turns - low) / (high - low)):clamp(0, 1)
    rates = rates * (kept + (1 - kept) / config "factor")
  elseif kind ~= "default" then
    error(("this example has no rotary embedding of the type '%s'"):format(kind), 0)
  end
  return lf.cat { -rates, rates }:to "f32" -- the sign turns the halves in opposite senses
end

---@param folder string with config.json and model.safetensors
---@param dtype? DType
---@return Llama
function Llama.load(folder, dtype)
  local config = read_config(folder .. "/config.json")
  assert(config "model_type" == "llama", folder .. " does not hold a Llama")
  local has_biases = config "attention_bias" == "true" or config "mlp_bias" == "true"
  assert(not has_biases, "this example has no biases")
  local weights, packed = lf.load(folder .. "/model.safetensors", { dtype = dtype }), {}
  for layer = 1, config "num_hidden_layers" do
    local parts = {}
    for i, part in ipairs { "q", "k", "v" } do
      local name = ("model.layers.%d.self_attn.%s_proj.weight"):format(layer - 1, part)
      parts[i], weights[name] = weights[name], nil
    end
    packed[layer] = lf.cat(parts)
  end
  local heads, last_ids = config "num_attention_heads", {}
  local key_heads = config "num_key_value_heads" or heads
  for id in tostring(config "eos_token_id"):gmatch "%d+" do
    last_ids[math.tointeger(id)] = true
  end
  return setmetatable({
    weights = weights,
    packed = packed,
    heads = heads,
    key_heads = key_heads,
    eps = config "rms_norm_eps",
    rates = rotary_rates(config, #packed[1] // (heads + 2 * key_heads)),
    last_ids = last_ids,
  }, Llama)
end

---Room for the keys and then the values of that many tokens.
---@param tokens integer
---@return Tensor
function Llama:new_cache(tokens)
  local shape = { #self.packed, tokens, 2 * self.key_heads, #self.rates }
  return lf.empty(shape, { dtype = self.packed[1]:dtype() })
end

---@param x Tensor
---@param name string
function Llama:norm(x, name)
  return x:rms_norm(self.weights[name .. ".weight"], { eps = self.eps })
end

---@param parts Tensor [new tokens, heads of queries, keys and values, width]
---@param places Tensor of the new tokens, from 1
---@param seen Tensor the layer's cache
function Llama:attend(parts, places, seen)
  local heads, key_heads = self.heads, self.key_heads
  local is_turned = lf.arange(1, parts:size(2)):le(heads + key_heads):unsqueeze(2)
  local angles = (places - 1):reshape { -1, 1, 1 } * is_turned * self.rates
  parts = (parts * angles:cos() + parts:roll(3, #self.rates // 2) * angles:sin()):to(seen:dtype())
  seen[places] = parts:narrow(2, heads + 1, 2 * key_heads)

  local queries, by_head = parts:narrow(2, 1, heads):transpose(1, 2), seen:transpose(1, 2)
  local keys, values = by_head:narrow(1, 1, key_heads), by_head:narrow(1, key_heads + 1, key_heads)
  local last = places:narrow(1, -1, 1)
  local mixed = lf.attention(queries, keys, values, { causal = true, length = last })
  return mixed:transpose(1, 2):reshape { #parts, -1 }
end

---The logits of the token that follows `ids`, which take those places in the cache.
---@type fun(self: Llama, ids: Tensor, places: Tensor, cache: Tensor): Tensor
Llama.forward = lf.fuse(function(self, ids, places, cache)
  local weights = self.weights
  local words = weights["model.embed_tokens.weight"]
  local x = words[ids + 1]
  for layer, packed in ipairs(self.packed) do
    local at = ("model.layers.%d."):format(layer - 1)
    local parts = self:norm(x, at .. "input_layernorm"):linear(packed)
    local mixed = self:attend(parts:reshape { #x, -1, #self.rates }, places, cache[layer])
    x = x + mixed:linear(weights[at .. "self_attn.o_proj.weight"])
    local h = self:norm(x, at .. "post_attention_layernorm")
    local gate = h:linear(weights[at .. "mlp.gate_proj.weight"]):silu()
    h = gate * h:linear(weights[at .. "mlp.up_proj.weight"])
    x = x + h:linear(weights[at .. "mlp.down_proj.weight"])
  end
  return self:norm(x[-1], "model.norm"):linear(weights["lm_head.weight"] or words)
end)

---@param logits Tensor
---@param sampling Sampling
---@return Tensor id
function Llama.sample(logits, sampling)
  if (sampling.temperature or 0) == 0 then
    return logits:argmax() - 1
  end
  logits = logits:to "f32" / sampling.temperature
  local chances, order = logits:softmax(1):sort { descending = true }
  local is_kept = (chances:cumsum(1) - chances):lt(sampling.top_p or math.huge)
  return order[(chances * is_kept):multinomial(1)] - 1
end

---Yields up to `count` tokens that follow the prompt.
---@param prompt integer[]
---@param count integer
---@param sampling? Sampling
---@return fun(): integer?
function Llama:generate(prompt, count, sampling)
  local cache, i32 = self:new_cache(#prompt + count), { dtype = "i32" }
  local token, place = lf.empty({ 1 }, i32), lf.empty({ 1 }, i32)
  local advance = lf.fuse(function(ids, places)
    token:copy(Llama.sample(self:forward(ids, places, cache), sampling or {}))
    place:copy(places:narrow(1, -1, 1) + 1)
  end)
  local step
  return function()
    if count == 0 or step and self.last_ids[token:item()] then
      return nil
    elseif step then
      step()
    else
      advance(lf.tensor(prompt, i32), lf.arange(1, #prompt, i32))
      step = lf.capture(function()
        advance(token, place)
      end)
    end
    count = count - 1
    return token:item()
  end
end

return Llama
