-- Gives the reference's tensors the methods that work along one dimension.
local cell = require "random_programs.cell"
local Tensor = require "random_programs.views"

-- The first `count` cells of the row along d that passes through `index`.
local function row_of(t, index, d, count)
  local row = {}
  for i = 1, count do row[i] = t:at(index, d, i) end
  return row
end

local function multiply(a, b) return a * b end

local function product(dtype, factors)
  local total = { value = 1, radius = 0 }
  for _, factor in ipairs(factors) do total = cell.new(dtype, cell.apply(multiply, total, factor)) end
  return total
end

local function total_dtype(t) return cell.is_float(t.dtype) and t.dtype or "i64" end

for name, combine in pairs { cumsum = cell.sum, cumprod = product } do
  Tensor[name] = function(t, d)
    d = t:resolve(d)
    cell.require(#t.cells * t.shape[d] < 100000)
    return Tensor.build(total_dtype(t), t.shape, function(index)
      return combine(total_dtype(t), row_of(t, index, d, index[d]))
    end)
  end
end

function Tensor:prod(d)
  d = self:resolve(d)
  return Tensor.build(total_dtype(self), self:shape_with(d, 1), function(index)
    return product(total_dtype(self), row_of(self, index, d, self.shape[d]))
  end):squeeze(d)
end
