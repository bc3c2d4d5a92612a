// What lunafuse uses of cuBLAS's interface.
#pragma once
#include "cuda/abi/driver.h"

typedef struct cublasContext *cublasHandle_t;

typedef enum { CUBLAS_STATUS_SUCCESS = 0, CUBLAS_STATUS_ALLOC_FAILED = 3 } cublasStatus_t;
typedef enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1 } cublasOperation_t;
typedef enum { CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16 } cublasMath_t;
typedef enum { CUBLAS_GEMM_DEFAULT = -1 } cublasGemmAlgo_t;
typedef enum { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 } cudaDataType;
typedef enum {
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC = 69,
  CUBLAS_COMPUTE_64F = 70,
  CUBLAS_COMPUTE_64F_PEDANTIC = 71,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
} cublasComputeType_t;

const char *cublasGetStatusString(cublasStatus_t);

// Each returns a cublasStatus_t.
#define CUBLAS_FUNCTIONS(X)                                                                        \
  X(cublasCreate, _v2, cublasHandle_t *)                                                           \
  X(cublasDestroy, _v2, cublasHandle_t)                                                            \
  X(cublasSetStream, _v2, cublasHandle_t, CUstream)                                                \
  X(cublasSetMathMode, , cublasHandle_t, cublasMath_t)                                             \
  X(cublasSetWorkspace, _v2, cublasHandle_t, void *data, size_t bytes)                             \
  X(cublasGemmEx, , cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k,     \
    const void *alpha, const void *a, cudaDataType, int a_pitch, const void *b, cudaDataType,      \
    int b_pitch, const void *beta, void *c, cudaDataType, int c_pitch, cublasComputeType_t,        \
    cublasGemmAlgo_t)                                                                              \
  X(cublasGemmStridedBatchedEx, , cublasHandle_t, cublasOperation_t, cublasOperation_t, int m,     \
    int n, int k, const void *alpha, const void *a, cudaDataType, int a_pitch, long long a_stride, \
    const void *b, cudaDataType, int b_pitch, long long b_stride, const void *beta, void *c,       \
    cudaDataType, int c_pitch, long long c_stride, int batches, cublasComputeType_t,               \
    cublasGemmAlgo_t)
