-- Trains a two-layer network, with hand-written gradients, to tell three spirals apart.
local lf = require "lunafuse"

local CLASSES, HIDDEN, STEPS, RATE, MOMENTUM = 3, 64, 600, 0.5, 0.9
lf.seed(1)

---Points in the plane, [count, 2], and the number of the spiral that each lies on.
---@param count integer
local function spirals(count)
  local labels = lf.arange(1, count) % CLASSES + 1
  local radius = lf.rand { count } * 0.9 + 0.1
  local angle = labels * (2 * math.pi / CLASSES) + radius * 6 + lf.randn { count } * 0.2
  return lf.stack({ radius * angle:cos(), radius * angle:sin() }, 2), labels
end

local weights = {
  w1 = lf.randn { HIDDEN, 2 },
  b1 = lf.zeros { HIDDEN },
  w2 = lf.randn { CLASSES, HIDDEN } / math.sqrt(HIDDEN),
  b2 = lf.zeros { CLASSES },
}
local velocities = {}
for name, weight in pairs(weights) do velocities[name] = lf.zeros(weight:shape()) end

---@param x Tensor
---@return Tensor scores
---@return Tensor hidden
local function forward(x)
  local hidden = x:linear(weights.w1, weights.b1):relu()
  return hidden:linear(weights.w2, weights.b2), hidden
end

-- One step of gradient descent on the cross-entropy. Fused, each bias, ReLU and mask runs inside
-- the matmul before it, and `copy` stores straight into the weights.
local train = lf.fuse(function(x, labels)
  local scores, hidden = forward(x)
  local log_chances = scores:log_softmax(2)
  local wanted = labels:unsqueeze(2):eq(lf.arange(1, CLASSES)):to "f32"

  local d_scores = (log_chances:exp() - wanted) / #x
  local d_hidden = d_scores:matmul(weights.w2) * hidden:gt(0)
  local gradients = {
    w1 = d_hidden:t():matmul(x),
    b1 = d_hidden:sum(1),
    w2 = d_scores:t():matmul(hidden),
    b2 = d_scores:sum(1),
  }
  for name, weight in pairs(weights) do
    local velocity = velocities[name]
    velocity:copy(velocity * MOMENTUM + gradients[name])
    weight:copy(weight - RATE * velocity)
  end
  return -log_chances:gather(2, labels:unsqueeze(2)):mean()
end)

local points, labels = spirals(600)
for step = 1, STEPS do
  local loss = train(points, labels)
  -- Only reading the loss waits for the device.
  if step == 1 or step % 100 == 0 then print(("step %3d: loss %.4f"):format(step, loss:item())) end
end

local new_points, new_labels = spirals(3000)
local accuracy = forward(new_points):argmax(2):eq(new_labels):to "f32":mean():item()
print(("accuracy on new points: %.1f%%"):format(accuracy * 100))
