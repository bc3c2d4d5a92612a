// Bare products by cuBLASLt, which is loaded on first use.
#pragma once
#include "cuda/gpu.h"
#include "cuda/matmul/problem.h"

typedef struct {
  int64_t along_k, pitch, batch_stride, alignment;
} GemmMatrix;

// c = a * b, where c's runs lie across b's lines. Compared byte by byte, so it has no padding.
typedef struct {
  int64_t batch_count, m, n, k;
  GemmMatrix a, b, c;
  int64_t dtype, c_dtype, tf32;
  int64_t workspace_bytes; // the most that it may use
} Gemm;

// Gets ready for the product, and says how much workspace it would use.
Status cublas_prepare(Gpu *gpu, const Gemm *gemm, size_t *workspace_bytes);
Status cublas_multiply(Gpu *gpu, const Gemm *gemm, const void *a, const void *b, void *c,
                       void *workspace);
