// A grid of limited size, whose threads stride over the outputs.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  size_t first = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  for (size_t out = first; out < (size_t)m * n; out += (size_t)gridDim.x * blockDim.x)
    y[out] = epilogue(dot(x + out / n * k, w + out % n * k, k), b[out % n]);
}
