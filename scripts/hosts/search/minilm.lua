-- Sentence embeddings by a MiniLM: a BERT encoder, the mean over the tokens, and a length of 1.
local lf = require "lunafuse"
local wordpiece = require "wordpiece"

local HEAD_WIDTH, MOST_TOKENS, NORM = 32, 256, { eps = 1e-12 }

---@param folder string with model.safetensors and vocab.txt
---@return fun(texts: string[]): Tensor
return function(folder)
  local weights, tokenize =
    lf.load(folder .. "/model.safetensors"), wordpiece(folder .. "/vocab.txt")
  local words = assert(weights["embeddings.word_embeddings.weight"], folder .. " holds no MiniLM")

  local function dense(x, name)
    return x:linear(weights[name .. ".weight"], weights[name .. ".bias"])
  end
  local function norm(x, name)
    return x:layer_norm(
      weights[name .. ".LayerNorm.weight"],
      weights[name .. ".LayerNorm.bias"],
      NORM
    )
  end
  local function encoder_layer(x, at, lengths)
    local function heads(name)
      local projected = dense(x, at .. "attention.self." .. name)
      return projected:reshape({ #x, x:size(2), -1, HEAD_WIDTH }):transpose(2, 3)
    end
    local mixed = lf.attention(heads "query", heads "key", heads "value", { length = lengths })
    mixed = mixed:transpose(2, 3):reshape(x:shape())
    x = norm(x + dense(mixed, at .. "attention.output.dense"), at .. "attention.output")
    local hidden = dense(x, at .. "intermediate.dense"):gelu()
    return norm(x + dense(hidden, at .. "output.dense"), at .. "output")
  end

  local encode = lf.fuse(function(ids, lengths)
    local places = weights["embeddings.position_embeddings.weight"]:narrow(1, 1, ids:size(2))
    local x = words[ids] + places + weights["embeddings.token_type_embeddings.weight"][1]
    x = norm(x, "embeddings")
    local layer = 0
    while weights[("encoder.layer.%d.output.dense.bias"):format(layer)] do
      x, layer = encoder_layer(x, ("encoder.layer.%d."):format(layer), lengths), layer + 1
    end
    local counts = lf.arange(1, ids:size(2)):le(lengths:unsqueeze(2)):unsqueeze(3)
    local total = (x * counts):sum(2)
    return total / total:norm(2, { keepdim = true })
  end)

  return function(texts)
    local rows, lengths, i32 = {}, {}, { dtype = "i32" }
    for i, text in ipairs(texts) do
      rows[i] = tokenize(text, MOST_TOKENS)
      lengths[i] = #rows[i]
    end
    local longest = math.max(table.unpack(lengths))
    for _, row in ipairs(rows) do
      for place = #row + 1, longest do
        row[place] = 1
      end
    end
    return encode(lf.tensor(rows, i32), lf.tensor(lengths, i32))
  end
end
