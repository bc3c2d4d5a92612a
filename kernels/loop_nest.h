// Some dimensions of up to three tensors, counted through as one. Compiles as C and as CUDA C++.
#pragma once
#include "op_support.h"

enum { NEST_MAX_RANK = 8, NEST_TENSORS = 3 };

// Start from {.count = 1}. The first dimension is the outermost.
typedef struct {
  long long count, rank;
  long long shape[NEST_MAX_RANK], stride[NEST_MAX_RANK][NEST_TENSORS];
} LoopNest;

typedef struct {
  long long of[NEST_TENSORS];
} Offsets;

OP_FUNCTION Offsets nest_offsets(const LoopNest *nest, unsigned long long index) {
  Offsets offsets = {{0, 0, 0}};
#ifdef __CUDACC__
#pragma unroll 1
#endif
  for (int d = (int)nest->rank - 1; d >= 0; d--) {
    unsigned long long size = (unsigned long long)nest->shape[d], outer = d ? index / size : 0;
    UNROLLED_FOR(int i = 0; i < NEST_TENSORS; i++)
    offsets.of[i] += (long long)(index - outer * size) * nest->stride[d][i];
    index = outer;
  }
  return offsets;
}

#ifndef __CUDACC__
// Adds an inner dimension, which merges with the last if the strides allow.
static inline void nest_add(LoopNest *nest, long long size, Offsets stride) {
  if (size == 1) return;
  int merges = nest->rank > 0;
  for (int i = 0; i < NEST_TENSORS && merges; i++)
    merges = nest->stride[nest->rank - 1][i] == size * stride.of[i];
  if (!merges) nest->shape[nest->rank++] = 1;
  nest->count *= size;
  nest->shape[nest->rank - 1] *= size;
  for (int i = 0; i < NEST_TENSORS; i++) nest->stride[nest->rank - 1][i] = stride.of[i];
}
#endif
