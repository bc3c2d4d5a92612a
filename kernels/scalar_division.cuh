// Divides a pack by one number with the bits of `/`, in a third of the instructions and one branch.
// A kernel that includes this gets it for its programs' divisions.
#pragma once
#include "values.cuh"

// These are the steps of the compiler's own division, where nothing overflows or underflows.
template <int N> DEVICE Pack<f32, N> divide_by_scalar(const Pack<f32, N> &dividends, f32 divisor) {
  bool is_in_range = (divisor >= 0x1p-30f) & (divisor <= 0x1p30f);
  f32 inverse = normal_reciprocal(divisor);
  inverse = fmaf(inverse, fmaf(-divisor, inverse, 1), inverse);
  if (is_in_range & (__float_as_uint(divisor) << 9 == 0)) // a power of two
    return apply<OP_MUL, f32>(dividends, Pack<f32, 1>{inverse});
  f32 total = 0;
  u32 least = ~0u;
  Pack<f32, N> quotients;
#pragma unroll
  for (int i = 0; i < N; i++) {
    f32 estimate = dividends[i] * inverse;
    quotients[i] = fmaf(-inverse, fmaf(divisor, estimate, -dividends[i]), estimate);
    total += fabsf(dividends[i]);
    least = min(least, magnitude_rank(dividends[i]));
  }
  if (is_in_range & (total <= 0x1p60f) & (least > magnitude_rank(0x1p-60f))) return quotients;
  Pack<f32, N> rare = dividends; // in local memory, so that the code has one division and not N
#pragma unroll 1
  for (int i = 0; i < N; i++) rare[i] = OP_DIV::of(rare[i], divisor);
  return rare;
}

template <class Op, class Result, int N>
DEVICE auto apply(const Pack<f32, N> &values, const Pack<f32, 1> &scalar) {
  if constexpr (is_same<Op, OP_DIV> && N > 1)
    return divide_by_scalar(values, scalar[0]);
  else
    return apply<Op, Result, f32, N, 1>(values, scalar);
}
