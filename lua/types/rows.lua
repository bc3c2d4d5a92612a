---@meta
-- The tensor methods that move or combine elements along one dimension.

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
