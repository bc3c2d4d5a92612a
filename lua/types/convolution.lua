---@meta
-- Convolution and pooling.

---@class Tensor
local Tensor = {}

-- # Convolution

---An option that may be a list has one number for each dimension of the window, or one for all.
---@class ConvOptions
---@field stride? integer|integer[] 1 by default
---@field padding? integer|integer[]|"same"|"valid" zeros at both ends; "same" keeps the size
---@field dilation? integer|integer[] how far apart the taps are; 1 by default
---@field groups? integer of channels, each of which has weights of its own; 1 by default
---@field precision "auto"|"ieee"|"tf32"? as for matmul
---@field engine "auto"|"tiles"|"direct"|"cublas"? the kernel, if it can take the layer

---@class ConvTransposeOptions: ConvOptions
---@field padding? integer|integer[] outputs to leave off at both ends
---@field output_padding? integer|integer[] outputs to add after the last

---Slides the weights over one to three dimensions, as PyTorch's conv1d, conv2d and conv3d do.
---x is [batch, inputs, sizes...], w is [outputs, inputs / groups, taps...], and b is [outputs].
---```lua
---local x, w = lf.tensor { { { 1, 2, 3, 4 } } }, lf.tensor { { { 1, 10 } } }
---lf.conv(x, w) --> [[[21, 32, 43]]]
---lf.conv(x, w, lf.tensor { 100 }, { stride = 2 }) --> [[[121, 143]]]
---```
---@param x Tensor
---@param w Tensor
---@param b? Tensor|ConvOptions
---@param options? ConvOptions
---@return Tensor
function Tensor.conv(x, w, b, options) end

---The transposed convolution: each input adds a scaled copy of the weights to the outputs.
---w is [inputs, outputs / groups, taps...].
---```lua
---local x, w = lf.tensor { { { 1, 2 } } }, lf.tensor { { { 1, 10 } } }
---lf.conv_transpose(x, w, { stride = 2 }) --> [[[1, 10, 2, 20]]]
---```
---@param x Tensor
---@param w Tensor
---@param b? Tensor|ConvTransposeOptions
---@param options? ConvTransposeOptions
---@return Tensor
function Tensor.conv_transpose(x, w, b, options) end

-- # Pooling

---@class PoolOptions
---@field stride integer|integer[]? by default the size
---@field padding integer|integer[]? on both sides, at most half of the size
---@field ceil_mode boolean? keep a last window that overhangs the end

---@class MaxPoolOptions: PoolOptions
---@field dilation integer|integer[]? the step between a window's elements

---@class AvgPoolOptions: PoolOptions
---@field count_include_pad boolean? whether padding counts in the divisor; true by default

---The largest element of each window of [batch, channels, 1 to 3 more]; NaN wins, and padding never
---does. The size and each option are a number, or one for each pooled dimension.
---```lua
---local x = lf.tensor { { { 1, 5, 2, 4, 3 } } }
---x:max_pool(2) --> [[[5, 4]]]
---x:max_pool(3, { stride = 2, padding = 1 }) --> [[[5, 5, 4]]]
---```
---@param t Tensor
---@param size integer|integer[]
---@param options? MaxPoolOptions
---@return Tensor
function Tensor.max_pool(t, size, options) end

---The mean of each window of [batch, channels, 1 to 3 more], with zeros as padding.
---```lua
---local x = lf.tensor { { { 1, 5, 2, 6, 3 } } }
---x:avg_pool(2) --> [[[3, 4]]]
---x:avg_pool(2, { ceil_mode = true }) --> [[[3, 4, 3]]]
---```
---@param t Tensor
---@param size integer|integer[]
---@param options? AvgPoolOptions
---@return Tensor
function Tensor.avg_pool(t, size, options) end
