-- ResNet-18's forward pass, from weights with timm's and torchvision's names. ResNet-34's work too.
local lf = require "lunafuse"

---@class ResNet
---@field weights table<string, Tensor>
local ResNet = {}
ResNet.__index = ResNet

---@param path string a model.safetensors
---@param dtype? DType
---@return ResNet
function ResNet.load(path, dtype)
  local weights = lf.load(path, { dtype = dtype })
  local has_blocks = type(weights) == "table" and weights["layer1.0.conv2.weight"]
  if not has_blocks or weights["layer1.0.conv3.weight"] then
    error(path .. " does not hold the weights of a ResNet-18 or ResNet-34", 0)
  end
  return setmetatable({ weights = weights }, ResNet)
end

---A convolution and its batch norm.
---@param x Tensor
---@param conv string
---@param norm string
---@param stride integer
---@return Tensor
function ResNet:layer(x, conv, norm, stride)
  local weights, w = self.weights, self.weights[conv .. ".weight"]
  local v = lf.conv(x, w, nil, { stride = stride, padding = w:size(-1) // 2 })
  return v:batch_norm(weights[norm .. ".weight"], weights[norm .. ".bias"], {
    mean = weights[norm .. ".running_mean"],
    var = weights[norm .. ".running_var"],
  })
end

---@param x Tensor
---@param name string such as "layer2.0."
---@return Tensor
function ResNet:block(x, name)
  local halves = self.weights[name .. "downsample.0.weight"] ~= nil
  local shortcut = halves and self:layer(x, name .. "downsample.0", name .. "downsample.1", 2) or x
  local hidden = self:layer(x, name .. "conv1", name .. "bn1", halves and 2 or 1):relu()
  return (self:layer(hidden, name .. "conv2", name .. "bn2", 1) + shortcut):relu()
end

---@type fun(self: ResNet, images: Tensor): Tensor
ResNet.stem = lf.fuse(function(self, images)
  return self:layer(images, "conv1", "bn1", 2):relu():max_pool(3, { stride = 2, padding = 1 })
end)

---@type fun(self: ResNet, x: Tensor): Tensor
ResNet.classify = lf.fuse(function(self, x)
  for stage = 1, 4 do
    local block = 0
    while self.weights[("layer%d.%d.conv1.weight"):format(stage, block)] do
      x, block = self:block(x, ("layer%d.%d."):format(stage, block)), block + 1
    end
  end
  return x:mean({ 3, 4 }):linear(self.weights["fc.weight"], self.weights["fc.bias"])
end)

---A fused function starts its kernels when it returns. With the stem in one of its own, the GPU is
---at work while Lua goes through the other layers.
---@param images Tensor normalized, [batch, 3, height, width]
---@return Tensor logits [batch, classes]
function ResNet:forward(images)
  local features <close> = self:stem(images)
  return self:classify(features)
end

return ResNet
