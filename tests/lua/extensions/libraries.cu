// Plain launchers that use the toolkit's libraries, and no torch header.
#include <cublas_v2.h>
#include <cuda.h>
#include <thrust/execution_policy.h>
#include <thrust/sort.h>

#include <cub/device/device_reduce.cuh>

// c = a b, for square matrices in row-major order.
void multiply(const float *a, const float *b, float *c, int n, bool aside) {
  static cublasHandle_t handle;
  static cudaStream_t side;
  if (!handle) cublasCreate(&handle), cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
  cublasSetStream(handle, aside ? side : nullptr);
  float one = 1, zero = 0;
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, b, n, a, n, &zero, c, n);
}

void total(const float *x, float *sum, int n) {
  void *scratch = nullptr;
  size_t bytes;
  cub::DeviceReduce::Sum(scratch, bytes, x, sum, n);
  cudaMalloc(&scratch, bytes);
  cub::DeviceReduce::Sum(scratch, bytes, x, sum, n);
  cudaFree(scratch);
}

void sort(float *x, int n) { thrust::sort(thrust::device, x, x + n); }

int encode_tensor_map(float *x, unsigned long columns) {
  alignas(64) CUtensorMap map;
  cuuint64_t sizes[] = {columns, 1}, strides[] = {columns * sizeof *x};
  cuuint32_t box[] = {4, 1}, steps[] = {1, 1};
  return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, x, sizes, strides, box,
                                steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
                                CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}
