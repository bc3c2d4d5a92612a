// An f32 as the sum of two f16, after scaling by a power of two. docs/numerics.md has the proof
// that these constants belong to.
#pragma once
#include "values.cuh"

// Smaller values share this one's scale, so that no running sum can underflow.
constexpr f32 LEAST_TOP = 0x1p-80f;
// Below this, once scaled, a value's low half may not have the bits that it needs.
constexpr f32 FAINT = 0x1p-3f;

// The power of two that takes the largest magnitude of a group into [2^14, 2^15), and its inverse.
struct Scale {
  f32 up, down;
  DEVICE explicit Scale(f32 top) {
    u32 exponent = __float_as_uint(fmaxf(top, LEAST_TOP)) & 0x7f800000;
    down = __uint_as_float(exponent - (14 << 23));
    up = __uint_as_float((254u + 14 << 23) - exponent);
  }
};

DEVICE u32 round_to_halves(f32 first, f32 second) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// Splits two scaled values. An infinity or a NaN leaves a NaN in lo.
DEVICE void split_pair(f32 first, f32 second, u32 &hi, u32 &lo) {
  hi = round_to_halves(first, second);
  lo = round_to_halves(first - widen(f16{(u16)hi}), second - widen(f16{(u16)(hi >> 16)}));
}

// A value is lossy if it is faint and its halves miss it, or if it is close to f16's subnormals.
DEVICE bool is_lossy(f32 value, Scale scale) {
  f32 size = fabsf(value), half = 0.5f * scale.down;
  bool missed = size + half - half != size; // once scaled, the sum rounds to 2^-24, as f16 does
  return size < 0x1p-12f * scale.down ? size != 0 : size < FAINT * scale.down && missed;
}

// The guard charges a line for the square root of its number of lossy values.
DEVICE f32 loss_of(u32 lossy) {
  f32 root;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"((f32)lossy));
  return root;
}

// Counts the lossy ones among values whose high halves are `hi`. Hardly any are, so two cheaper
// tests come first: one that dense data passes, and one that data with zeros passes.
template <int N>
DEVICE int count_lossy(const f32 (&values)[N], const u32 (&hi)[N / 2], Scale scale) {
  u32 least_halves = hi[0];
#pragma unroll
  for (int i = 1; i < N / 2; i++)
    asm("min.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(least_halves) : "r"(hi[i]));
  constexpr u32 ABOVE_FAINT = 0x3001; // as an f16
  if ((least_halves & 0x7fff) >= ABOVE_FAINT && (least_halves >> 16 & 0x7fff) >= ABOVE_FAINT)
    return 0;

  // Doubling drops the sign, and the subtraction makes zero the largest.
  auto rank = [](f32 value) { return 2 * __float_as_uint(value) - 1; };
  u32 least = ~0u;
#pragma unroll
  for (int i = 0; i < N; i++) least = min(least, rank(values[i]));
  if (least >= rank(FAINT * scale.down)) return 0;

  int count = 0;
#pragma unroll
  for (int i = 0; i < N; i++) count += is_lossy(values[i], scale);
  return count;
}
