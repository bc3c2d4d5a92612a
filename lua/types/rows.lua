---@meta
-- The tensor methods that move or combine elements along one dimension.

---@class SortOptions
---@field descending boolean?

---@class TopkOptions
---@field largest boolean? false for the smallest

---@class MultinomialOptions
---@field replacement boolean? an index may be drawn again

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

---The running products along dimension d. Integers and bool give i64.
---```lua
---lf.arange(1, 5):cumprod(1) --> [1, 2, 6, 24, 120]
---```
---@param t Tensor
---@param d integer
---@return Tensor
function Tensor.cumprod(t, d) end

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
---@return Tensor values
---@return Tensor indices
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
---@return Tensor values
---@return Tensor indices
function Tensor.topk(t, k, d, options) end

---Draws n indices from each row of the last dimension, with chances in proportion to its weights.
---Without replacement, a row needs n positive weights. A negative or non-finite weight is an error.
---```lua
---lf.tensor({ { 0, 5, 0 }, { 0, 0, 1 } }):multinomial(1) --> [[2], [3]]
---```
---@param weights Tensor
---@param n integer
---@param options? MultinomialOptions
---@return Tensor
function Tensor.multinomial(weights, n, options) end

-- # Scatters

---A copy with `source` added to the slices that `t:index(d, ids)` would pick. If an index is
---repeated, all of its values are added.
---In a fused function `t:copy(t:index_add(...))` makes no copy, and likewise for the scatters below.
---```lua
---lf.zeros({ 3 }):index_add(1, { 1, 3, 1 }, { 10, 20, 30 }) --> [40, 0, 20]
---```
---@param t Tensor
---@param d integer
---@param ids Tensor|integer[]
---@param source Operand|table
---@return Tensor
function Tensor.index_add(t, d, ids, source) end

---A copy with `source` written to the elements that `t:gather(d, ids)` would pick. If an index is
---repeated, its last value wins.
---```lua
---lf.zeros({ 2, 3 }):scatter(2, { { 3 }, { 1 } }, 1) --> [[0, 0, 1], [1, 0, 0]]
---```
---@param t Tensor
---@param d integer
---@param ids Tensor|table
---@param source Operand|table
---@return Tensor
function Tensor.scatter(t, d, ids, source) end

---Like `scatter`, but it adds `source` to those elements. All values for a repeated index are added.
---```lua
---lf.ones({ 1, 3 }):scatter_add(2, { { 2, 2 } }, { { 10, 20 } }) --> [[1, 31, 1]]
---```
---@param t Tensor
---@param d integer
---@param ids Tensor|table
---@param source Operand|table
---@return Tensor
function Tensor.scatter_add(t, d, ids, source) end

---How often each index from 1 to n occurs, as i64. An index outside that range is an error.
---```lua
---lf.tensor({ 3, 1, 3 }, { dtype = "i64" }):bincount(4) --> [1, 0, 2, 0]
---```
---@param ids Tensor
---@param n integer
---@return Tensor
function Tensor.bincount(ids, n) end
