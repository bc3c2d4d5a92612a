---@meta
-- The tensor methods that move or combine elements along one dimension.

---@class SortOptions
---@field descending boolean?

---@class TopkOptions
---@field largest boolean? false for the smallest

---@class Tensor
local Tensor = {}

-- # Scans

---The running sums along dimension d. Integers and bool give i64.
---```lua
---lf.tensor({ { 1, 2, 3 }, { 4, 5, 6 } }):cumsum(2) --> [[1, 3, 6], [4, 9, 15]]
---```
---@param t Tensor
---@param d integer
---@return Tensor
function Tensor.cumsum(t, d) end

-- # Order

---The values in order along dimension d, by default the last, and then their indices.
---Ties keep their order, and NaN is the largest.
---```lua
---local values, indices = lf.tensor({ 3, 1, 3, 2 }):sort(1, { descending = true })
---values --> [3, 3, 2, 1]
---indices --> [1, 3, 4, 2]
---```
---@param t Tensor
---@param d? integer|SortOptions
---@param options? SortOptions
---@return Tensor, Tensor
function Tensor.sort(t, d, options) end

---The k largest values along dimension d, by default the last, and then their indices.
---They are the first k that `sort` would give.
---```lua
---local values, indices = lf.tensor({ 5, 9, 1, 7 }):topk(2)
---values --> [9, 7]
---indices --> [2, 4]
---```
---@param t Tensor
---@param k integer
---@param d? integer|TopkOptions
---@param options? TopkOptions
---@return Tensor, Tensor
function Tensor.topk(t, k, d, options) end
