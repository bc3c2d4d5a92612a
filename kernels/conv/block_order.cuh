// Other kernels go forward through memory. A convolution that goes backward starts with the input
// that is still in the L2 cache, and ends with the output that the next kernel reads first.
#pragma once
#include "values.cuh"

DEVICE u32 backward_block() { return gridDim.x - 1 - blockIdx.x; }
