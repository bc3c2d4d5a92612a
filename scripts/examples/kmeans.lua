-- Finds the clusters in a cloud of points: k-means, by Lloyd's algorithm.
local lf = require "lunafuse"

local POINTS, DIMENSIONS, CLUSTERS, MAX_ROUNDS = 20000, 16, 8, 100
local KEEP = { keepdim = true }
lf.seed(1)

---The squared distance from each row of `a` to each row of `b`, as |a|^2 - 2 a.b + |b|^2.
---@param a Tensor
---@param b Tensor
---@return Tensor
local function squared_distances(a, b)
  return ((a * a):sum(2, KEEP) - 2 * a:linear(b) + (b * b):sum(2)):maximum(0)
end

---Starts from one point, then keeps adding the point that is farthest from those chosen so far.
---@param points Tensor
---@return Tensor
local function spread_out(points)
  local centres = points:narrow(1, 1, 1)
  while #centres < CLUSTERS do
    local farthest = squared_distances(points, centres):min(2):argmax(1, KEEP)
    centres = lf.cat({ centres, points:index(1, farthest) }, 1)
  end
  return centres
end

-- Moves each centre to the mean of the points nearest to it. Returns their mean squared distance
-- before the move, and how many points changed their cluster.
local improve = lf.fuse(function(points, centres, clusters)
  -- Only reductions read the distances, so they are never stored.
  local distances = squared_distances(points, centres)
  local nearest, spread = distances:argmin(2), distances:min(2):mean()
  local changed = nearest:ne(clusters):sum()
  clusters:copy(nearest)

  local sums = lf.zeros(centres:shape()):index_add(1, nearest, points)
  local counts = nearest:bincount(CLUSTERS):unsqueeze(2)
  -- A centre that has lost all its points stays where it is.
  centres:copy(lf.where(counts:gt(0), sums / counts, centres))
  return spread, changed
end)

-- Each point is one of the true centres plus noise.
local truth = lf.randn { CLUSTERS, DIMENSIONS } * 2
local points = truth:index(1, lf.arange(1, POINTS) % CLUSTERS + 1) + lf.randn { POINTS, DIMENSIONS }

local centres, clusters = spread_out(points), lf.zeros({ POINTS }, { dtype = "i64" })
for round = 1, MAX_ROUNDS do
  local spread, changed = improve(points, centres, clusters)
  print(("round %d: mean squared distance %.3f, %d points changed cluster")
    :format(round, spread:item(), changed:item()))
  if changed:item() == 0 then break end
end

local miss = squared_distances(truth, centres):min(2):max():sqrt():item()
print(("each true centre has a found one within %.3f"):format(miss))
