// Coalesced tiles in two buffers: the next is loaded while this one is summed, with one barrier.
#include "task.cuh"

template <class T> __global__ void linear_relu(TASK_PARAMETERS) {
  __shared__ T xs[2][16][16], ws[2][16][17];
  int r = threadIdx.y, c = threadIdx.x, row = blockIdx.x * 16 + r, column = blockIdx.y * 16 + c;
  int w_row = blockIdx.y * 16 + r;
  T sum = 0, next_x = padded(x, row, c, m, k), next_w = padded(w, w_row, c, n, k);
  for (int start = 0, side = 0; start < k; start += 16, side ^= 1) {
    xs[side][r][c] = next_x;
    ws[side][r][c] = next_w;
    __syncthreads();
    next_x = padded(x, row, start + 16 + c, m, k);
    next_w = padded(w, w_row, start + 16 + c, n, k);
#pragma unroll
    for (int i = 0; i < 16; i++) sum += xs[side][r][i] * ws[side][c][i];
  }
  if (row < m && column < n) y[(size_t)row * n + column] = epilogue(sum, b[column]);
}
