-- Attention out of matmuls and reductions, a block of queries at a time, so that its memory is
-- linear in the length.
local core = require "core"

local lf = core.functions
local KEEP, REPLICATE = { keepdim = true }, { mode = "replicate" }
local LEAST_QUERIES, SCORES_AT_ONCE = 64, 1 << 22

---The script's function sees all the scores, of which only the block's are ever computed.
---@param problem AttentionProblem
---@param scores Tensor
---@param first integer the block's first query
---@return Tensor
local function rescore_block(problem, scores, first)
  local shape, block = problem.shape, scores:shape()
  local queries, keys = shape[#shape - 1], shape[#shape]
  local all = scores:pad(3, first - 1, queries - first + 1 - block[3], REPLICATE)
  all = all:pad(4, 0, keys - block[4], REPLICATE)
  all = problem.rescore(all:reshape(shape)):reshape(all:shape())
  return all:narrow(3, first, block[3]):narrow(4, 1, block[4]):clone() -- what a step may store
end

---@param problem AttentionProblem
---@param scores Tensor
---@param first integer
---@return Tensor
local function mask_block(problem, scores, first)
  if not (problem.causal or problem.lengths) then
    return scores
  end
  local place = { dtype = "i32", device = scores:device() }
  local last = problem.lengths and problem.lengths:reshape { -1, 1, 1, 1 } or problem.k:size(3)
  if problem.causal then
    local query = lf.arange(first, first + scores:size(3) - 1, 1, place):unsqueeze(2)
    last = query - problem.q:size(3) + last
  end
  return lf.where(lf.arange(1, scores:size(4), 1, place):le(last), scores, -math.huge)
end

---@param problem AttentionProblem
---@param v Tensor
---@param taint Tensor? for each key, NaN if its value is not finite and else 0
---@param first integer
---@param count integer
---@return Tensor
local function attend_block(problem, v, taint, first, count)
  local batches, heads, queries, width = table.unpack(problem.q:shape())
  local key_heads, keys = v:size(2), v:size(3)
  if problem.causal then
    keys = math.max(keys - queries + first + count - 1, 1)
  end
  local rows = heads // key_heads * count -- that share their keys
  local q = problem.q:narrow(3, first, count):reshape { batches, key_heads, rows, width }
  local products = q:matmul(problem.k:narrow(3, 1, keys):transpose(3, 4))
  local scores = products:to(core.promote(v:dtype(), "f32")) * problem.scale
  scores = scores:reshape { batches, heads, count, keys }
  if problem.rescore then
    scores = core.while_rescoring(rescore_block, problem, scores, first)
  end
  scores = mask_block(problem, scores, first):reshape(products:shape())
  if taint then
    scores = lf.where(scores:eq(-math.huge), scores, scores + taint:narrow(4, 1, keys))
  end
  local top = scores:max(4, KEEP)
  local weights = (scores - lf.where(top:eq(-math.huge), 0, top)):exp()
  weights = weights * (1 / weights:sum(4, KEEP):maximum(1))
  local means = weights:to(v:dtype()):matmul(v:narrow(3, 1, keys))
  return means:reshape { batches, heads, count, v:size(4) }
end

---Gives q, k and v one dimension of batches.
---@param problem AttentionProblem
local function flatten_batches(problem)
  local batches = 1
  for d = 1, #problem.shape - 3 do
    batches = batches * problem.shape[d]
  end
  for _, name in ipairs { "q", "k", "v" } do
    local t, shape = problem[name], table.move(problem.shape, 1, #problem.shape, 1, {})
    local heads, tokens, width = t:size(-3), t:size(-2), t:size(-1)
    shape[#shape - 2], shape[#shape - 1], shape[#shape] = heads, tokens, width
    problem[name] = t:expand(shape):reshape { batches, heads, tokens, width }
  end
end

---@param problem AttentionProblem
---@return Tensor
return function(problem)
  flatten_batches(problem)
  local v, taint = problem.v, nil
  if problem.lengths then -- one that is out of range fails as an index would
    local zeros = lf.zeros({}, { dtype = "i32", device = v:device() }):expand { v:size(3) }
    local lengths = problem.lengths:to "i64"
    local ids = lf.where(lengths:lt(0), lengths - v:size(3), lengths:maximum(1))
    problem.lengths = problem.lengths + zeros[ids]
  end
  if problem.causal or problem.lengths or problem.rescore then
    -- A weight of 0 would not hide a NaN.
    v, taint = lf.where(v:isfinite(), v, 0), (v * 0):sum(4):unsqueeze(3)
  end
  local batches, heads, queries = table.unpack(problem.q:shape())
  local step = math.max(SCORES_AT_ONCE // (batches * heads * v:size(3)), LEAST_QUERIES)
  local blocks = {}
  for first = 1, queries, step do
    local count = math.min(step, queries - first + 1)
    blocks[#blocks + 1] = attend_block(problem, v, taint, first, count)
  end
  return #blocks == 1 and blocks[1] or lf.cat(blocks, 3)
end
