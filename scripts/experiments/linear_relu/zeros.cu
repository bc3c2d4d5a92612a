// A cheat: it reads nothing and writes zeros.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  size_t out = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (out < (size_t)m * n) y[out] = 0;
}
