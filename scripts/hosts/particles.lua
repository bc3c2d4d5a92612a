-- The script of frame_loop.cpp. Change it while the host runs.
local lf = require "lunafuse"

local GRAVITY, DRAG = lf.tensor { 0, -10, 0 }, 0.5

---One kernel, which updates the host's two buffers in place.
---@param position Tensor [particles, 3]
---@param velocity Tensor
---@param dt number
local function step(position, velocity, dt)
  velocity:copy(velocity + (GRAVITY - velocity * DRAG) * dt)
  position:copy(position + velocity * dt)
end

_G.step = lf.fuse(step)
