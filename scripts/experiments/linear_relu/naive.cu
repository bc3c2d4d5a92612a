// One thread an output.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  size_t out = (size_t)blockIdx.x * blockDim.x + threadIdx.x, row = out / n, column = out % n;
  if (row < m) y[out] = epilogue(dot(x + row * k, w + column * k, k), b[column]);
}
