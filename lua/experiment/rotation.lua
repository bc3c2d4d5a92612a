-- Sets of arguments for timing a candidate that writes its inputs. Each call in a run gets its own
-- copy of those inputs, so all of them can be restored before the timer starts.
local core = require "core"
local inputs = require "experiment.inputs"

-- The copies must stay in the cache together, or a hot time would not be one.
local MOST_BYTES_ON_CPU, MOST_BYTES_ON_GPU, MOST_SETS = 256 << 10, 16 << 20, 64

---@class Rotation
---@field sets table[] packed arguments; the first is the copy's own
---@field storages {original: Tensor, copy: Tensor}[][] the written ones of each set
local Rotation = {}
Rotation.__index = Rotation

---@param copy InputCopy
---@param written table<string, boolean> by name
---@param device string
---@return Rotation? rotation unless nothing is written
function Rotation.new(copy, written, device)
  local storages, bytes = {}, 0
  for _, storage in ipairs(copy.storages) do
    if #inputs.written_in(storage, written) > 0 then
      storages[#storages + 1], bytes = storage, bytes + #storage.copy
    end
  end
  if #storages == 0 then
    return nil
  end
  local self = setmetatable({ sets = { copy.values }, storages = { storages } }, Rotation)
  local most_bytes = device == "cpu" and MOST_BYTES_ON_CPU or MOST_BYTES_ON_GPU
  for set = 2, math.min(most_bytes // math.max(bytes, 1), MOST_SETS) do
    local own = {}
    self.storages[set] = {}
    for i, storage in ipairs(storages) do
      own[core.locate(storage.copy)] = storage.copy:clone()
      self.storages[set][i] = { original = storage.original, copy = own[core.locate(storage.copy)] }
    end
    self.sets[set] = inputs.map_tensors(copy.values, function(t)
      local storage = own[core.locate(t)]
      return storage and core.view_over(t, storage) or t
    end)
  end
  return self
end

---@param count integer of sets
function Rotation:restore(count)
  for set = 1, count do
    for _, storage in ipairs(self.storages[set]) do
      storage.copy:copy(storage.original)
    end
  end
end

---Calls `f` on each of the first sets, and last on the very first.
---@param count integer
---@param f function
---@return any ... the last call's results
function Rotation:call(count, f)
  local sets = self.sets
  for set = count, 2, -1 do
    f(table.unpack(sets[set], 1, sets[set].n))
  end
  return f(table.unpack(sets[1], 1, sets[1].n))
end

return Rotation
