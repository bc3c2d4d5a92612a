// The same tiles with threadIdx.x along the rows of memory, so that accesses coalesce.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  __shared__ T xs[16][16], ws[16][17]; // the extra column spreads ws[c] over the banks
  int r = threadIdx.y, c = threadIdx.x, row = blockIdx.x * 16 + r, column = blockIdx.y * 16 + c;
  T sum = 0;
  for (int start = 0; start < k; start += 16) {
    xs[r][c] = padded(x, row, start + c, m, k);
    ws[r][c] = padded(w, blockIdx.y * 16 + r, start + c, n, k);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 16; i++) sum += xs[r][i] * ws[c][i];
    __syncthreads();
  }
  if (row < m && column < n) y[(size_t)row * n + column] = epilogue(sum, b[column]);
}
