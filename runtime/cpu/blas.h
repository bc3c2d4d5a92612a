// OpenBLAS, loaded on first use.
#pragma once
#include "core/dtype.h"
#include "core/status.h"

// The largest size or stride that CBLAS takes.
#define BLAS_MAX_SIZE INT32_MAX

// Strides count elements.
typedef struct {
  char *data;
  int64_t rows, columns;
  int64_t row_stride, column_stride;
} Matrix;

// `threads`, unless it is 0, is passed on to OpenBLAS, where it holds for the whole process.
Status blas_load(int threads);
// Whether BLAS can address the matrix where it lies.
bool blas_accepts(const Matrix *matrix);
// c = a b, or c += a b, in f32 or f64. All three must be accepted, and none empty.
void blas_multiply(DType dtype, const Matrix *a, const Matrix *b, const Matrix *c, bool add);
