-- Gives the reference's tensors the methods that work along one dimension.
local cell = require "random_programs.cell"
local Tensor = require "random_programs.views"

-- The first `count` cells of the row along d that passes through `index`.
local function row_of(t, index, d, count)
  local row = {}
  for i = 1, count do row[i] = t:at(index, d, i) end
  return row
end

function Tensor:cumsum(d)
  d = self:resolve(d)
  cell.require(#self.cells * self.shape[d] < 100000)
  local dtype = cell.is_float(self.dtype) and self.dtype or "i64"
  return Tensor.build(dtype, self.shape, function(index)
    return cell.sum(dtype, row_of(self, index, d, index[d]))
  end)
end
