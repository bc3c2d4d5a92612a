-- Reads a picture, and prepares it as a model trained on ImageNet expects.
local lf = require "lunafuse"

local SIDE, CROP = 224, 0.95
local MEAN, DEVIATION = { 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 }

local image = {}

---@param path string a binary PPM file
---@return Tensor [3, height, width], from 0 to 1
function image.read(path)
  local file <close> = assert(io.open(path, "rb"))
  local function header_number()
    while true do
      local number = file:read "n"
      if number or file:read(1) ~= "#" then
        return number and number >= 1 and math.tointeger(number)
      end
      local _ = file:read "l" -- the rest of a comment
    end
  end
  local is_ppm = file:read(2) == "P6"
  local width, height, white = header_number(), header_number(), header_number()
  if not (is_ppm and width and height and white) then
    error(("%s is not a binary PPM file; to get one: convert %s a.ppm"):format(path, path), 0)
  end

  local bytes, rows = white > 255 and 2 or 1, {}
  local _ = file:read(1)
  for y = 1, height do
    local row = file:read(width * 3 * bytes) or ""
    if #row < width * 3 * bytes then
      error(("%s ends in row %d of %d"):format(path, y, height), 0)
    end
    rows[y] = lf.tensor({ row:byte(1, -1) }, { dtype = "u8", device = "cpu" })
  end
  local digits = lf.stack(rows):to(lf.device()):reshape { height, width, 3, bytes }:to "f32"
  local values = digits:select(4, 1)
  if bytes == 2 then
    values = values * 256 + digits:select(4, 2)
  end
  return values:permute { 3, 1, 2 } / white
end

---The bicubic weights that take the middle `span` of `size` pixels to SIDE of them.
---@param size integer
---@param span number
---@return Tensor [SIDE, size]
local function resampling(size, span)
  local step = span / SIDE
  local centres = (lf.arange(1, SIDE):unsqueeze(2) - (SIDE + 1) / 2) * step + (size + 1) / 2
  local d = (lf.arange(1, size) - centres):abs() / math.max(step, 1) -- wider, against aliasing
  local near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
  local weights = lf.where(d:lt(1), near, far) * d:lt(2)
  return weights / weights:sum(2, { keepdim = true })
end

---The middle square of a picture, resized and normalized: [3, 224, 224].
---@type fun(picture: Tensor): Tensor
image.prepare = lf.fuse(function(picture)
  local height, width = picture:size(2), picture:size(3)
  local span = math.min(height, width) * CROP
  local square = resampling(height, span):matmul(picture):linear(resampling(width, span))
  local mean, deviation = lf.tensor(MEAN), lf.tensor(DEVIATION)
  return (square:clamp(0, 1) - mean:reshape { 3, 1, 1 }) / deviation:reshape { 3, 1, 1 }
end)

return image
