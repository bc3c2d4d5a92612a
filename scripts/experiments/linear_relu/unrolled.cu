// One thread an output, with the loop unrolled into four independent sums.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  size_t out = (size_t)blockIdx.x * blockDim.x + threadIdx.x, row = out / n, column = out % n;
  if (row >= m) return;
  x += row * k, w += column * k;
  T sums[4] = {};
  int i = 0;
  for (; i + 4 <= k; i += 4)
#pragma unroll
    for (int j = 0; j < 4; j++) sums[j] += x[i + j] * w[i + j];
  T rest = dot(x + i, w + i, k - i);
  y[out] = epilogue((sums[0] + sums[1]) + (sums[2] + sums[3]) + rest, b[column]);
}
