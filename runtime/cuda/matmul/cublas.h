// Bare products by cuBLAS, which is loaded on first use.
#pragma once
#include "cuda/gpu.h"
#include "cuda/matmul/problem.h"

typedef struct {
  void *data;
  size_t bytes; // may be 0
} Workspace;

Status cublas_open(Gpu *gpu);
// Only the problem's last batch dimension may be longer than 1, both factors must have an Order,
// and `product` must be contiguous along n. Every size and pitch must fit an int.
Status cublas_multiply(Gpu *gpu, const Problem *problem, const Operand *product,
                       Workspace workspace);
