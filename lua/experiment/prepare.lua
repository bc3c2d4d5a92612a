-- What comes before each call of `inputs` or the reference, and each checked call of a candidate.
local core = require "core"

---@param spec Setup
---@param seed integer for the call's random numbers
---@param candidate string? the name of the one that is called
local function prepare(spec, seed, candidate)
  if spec.prepare then
    spec.prepare(seed, candidate)
  end
  core.swap_random_state(seed, 0)
end

return prepare
