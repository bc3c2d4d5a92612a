// One warp an output: its lanes share the sum, and add up their parts with shuffles.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  size_t out = ((size_t)blockIdx.x * blockDim.x + threadIdx.x) / 32, row = out / n,
         column = out % n;
  if (row >= m) return;
  int lane = threadIdx.x % 32;
  T sum = 0;
  for (int i = lane; i < k; i += 32) sum += x[row * k + i] * w[column * k + i];
  for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
  if (lane == 0) y[out] = epilogue(sum, b[column]);
}
