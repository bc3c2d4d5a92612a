// y = relu((x W^T + b - 2) * 1.5), with x of m x k, W of n x k and y of m x n.
#pragma once

#define TASK_PARAMETERS                                                                            \
  const T *__restrict__ x, const T *__restrict__ w, const T *__restrict__ b, T *__restrict__ y,    \
      int m, int k, int n

template <class T> __device__ T epilogue(T sum, T bias) {
  T value = (sum + bias - T(2)) * T(1.5);
  if (value < T(0)) return T(0);
  return value;
}

template <class T> __device__ T dot(const T *a, const T *b, int k) {
  T sum = 0;
  for (int i = 0; i < k; i++) sum += a[i] * b[i];
  return sum;
}

// An element of a matrix of `rows` x k, or 0 beyond its edges.
template <class T> __device__ T padded(const T *matrix, int row, int i, int rows, int k) {
  return row < rows && i < k ? matrix[(size_t)row * k + i] : T(0);
}
