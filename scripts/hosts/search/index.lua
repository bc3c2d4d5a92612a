-- The index behind search.c. Its globals are what the host calls.
local lf = require "lunafuse"
local minilm = require "minilm"

local BATCH = 64
local texts = {}
local embed ---@type fun(texts: string[]): Tensor
local vectors ---@type Tensor?

---@param folder string
function _G.load_model(folder)
  embed = minilm(folder)
end

---@param text string
function _G.add(text)
  texts[#texts + 1], vectors = text, nil
end

---@param query string
---@param rank integer how many to give
---@return {text: string, similarity: number}[] the nearest first
function _G.search(query, rank)
  assert(#texts > 0, "there are no texts to search")
  if not vectors then
    local batches = {}
    for first = 1, #texts, BATCH do
      batches[#batches + 1] = embed(table.move(texts, first, first + BATCH - 1, 1, {}))
    end
    vectors = lf.cat(batches)
  end
  local similarities, places = vectors:matmul(embed({ query })[1]):topk(math.min(rank, #texts))
  local found = {}
  for i, place in ipairs(places:totable()) do
    found[i] = { text = texts[place], similarity = similarities[i] }
  end
  return found
end
