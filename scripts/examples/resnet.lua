-- Says what a picture shows, with ResNet-18:
--   convert photo.jpg photo.ppm
--   lunafuse scripts/examples/resnet.lua model.safetensors photo.ppm [labels.txt]
-- The weights are at https://huggingface.co/timm/resnet18.a1_in1k. labels.txt has a line for each
-- of ImageNet's classes, whose numbers count from 0.
package.path = arg[0]:gsub("resnet%.lua$", "?.lua;") .. package.path
local ResNet = require "resnet_model"
local image = require "resnet_image"

if #arg < 2 or #arg > 3 then
  io.stderr:write "usage: lunafuse resnet.lua MODEL.safetensors PICTURE.ppm [LABELS.txt]\n"
  os.exit(2)
end

local pixels = image.prepare(image.read(arg[2]))
local chances = ResNet.load(arg[1], "f32"):forward(pixels:unsqueeze(1))[1]:softmax(1)

local labels = {}
if arg[3] then
  for line in io.lines(arg[3]) do
    labels[#labels + 1] = line:gsub("^\u{FEFF}", ""):match "^(.-)%s*$"
  end
  while labels[#labels] == "" do
    labels[#labels] = nil
  end
  if #labels ~= #chances then
    error(("%s has %d lines, but the model has %d classes"):format(arg[3], #labels, #chances), 0)
  end
end

local best, classes = chances:topk(math.min(5, #chances))
for rank, class in ipairs(classes:totable()) do
  local label = labels[class] and "  " .. labels[class] or ""
  print(("%5.1f%%  class %d%s"):format(100 * best[rank], class - 1, label))
end
