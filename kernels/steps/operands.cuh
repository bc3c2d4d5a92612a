// A step's operands, as every kind of tile sees them.
//
// runtime/cuda/steps/tiling_source.c has defined Index, RANK and OperandUse<OPERAND>.
#pragma once
#include "program.cuh"
#include "steps/vector.cuh"

using Arguments = ArgumentsOf<Program, RANK>;
template <int OPERAND> using Element = typename OperandUse<OPERAND>::Element;

// n / divisor. In 64 bits the estimate may be one too large.
DEVICE Index divide(Index n, Index divisor, u64 reciprocal) {
  if constexpr (sizeof(Index) == 4) {
    return ((u64)(u32)n * (u32)(reciprocal >> 32) + __umulhi(n, (u32)reciprocal)) >> 32;
  } else {
    Index quotient = __umul64hi(n, reciprocal);
    return quotient - (quotient * divisor > n);
  }
}
