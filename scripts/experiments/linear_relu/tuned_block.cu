// One thread an output, in blocks of ROWS x COLUMNS outputs, a shape that lf.tune chooses.
#include "task.cuh"

template <class T> __global__ void __launch_bounds__(ROWS *COLUMNS) linear_relu(TASK_PARAMETERS) {
  size_t row = blockIdx.x * ROWS + threadIdx.y, column = blockIdx.y * COLUMNS + threadIdx.x;
  if (row < m && column < n)
    y[row * n + column] = epilogue(dot(x + row * k, w + column * k, k), b[column]);
}
