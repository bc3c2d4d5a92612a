// Arithmetic sequences, from which OP_POSITION is built. They wrap, as integer operations do.
#pragma once
#include "cpu/loops/vector.h"

static void shift(DType dtype, int64_t count, void *out, const void *from, int64_t by) {
  if (dtype == DTYPE_I32) {
    SIMD_FOR (int64_t i = 0; i < count; i++)
      ((uint32_t *)out)[i] = ((const uint32_t *)from)[i] + (uint32_t)by;
  } else {
    SIMD_FOR (int64_t i = 0; i < count; i++)
      ((uint64_t *)out)[i] = ((const uint64_t *)from)[i] + (uint64_t)by;
  }
}

static void count_up(DType dtype, int64_t count, void *out, int64_t start, int64_t step) {
  if (dtype == DTYPE_I32) {
    uint32_t value = (uint32_t)start;
    for (int64_t i = 0; i < count; i++, value += (uint32_t)step) ((uint32_t *)out)[i] = value;
  } else {
    uint64_t value = (uint64_t)start;
    for (int64_t i = 0; i < count; i++, value += (uint64_t)step) ((uint64_t *)out)[i] = value;
  }
}
