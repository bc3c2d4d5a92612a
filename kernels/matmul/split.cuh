// An f32 as the sum of two f16, after scaling by a power of two. docs/numerics.md has the proof
// that these constants belong to.
#pragma once
#include "values.cuh"

// Smaller values share this one's scale, as a larger scale would have no normal inverse.
constexpr f32 LEAST_TOP = 0x1p-112f;
// A row's running sums may underflow in a block below the first, and overflow from the second on.
constexpr f32 UNDERFLOWING_TOP = 0x1p-80f, OVERFLOWING_TOP = 0x1p80f;
constexpr f32 UNDERFLOW_LOSS = 0x1p-20f; // such a block counts as this many lossy values
// Below this, once scaled, a value's low half may not have the bits that it needs.
constexpr f32 FAINT = 0x1p-3f;

DEVICE f32 not_a_number() { return __uint_as_float(0x7fc00000); }
DEVICE bool is_nan(f32 value) { return value != value; }
DEVICE bool is_finite(f32 size) { return size < __uint_as_float(0x7f800000); }

// The larger of the two magnitudes, or NaN if either is.
DEVICE f32 larger_size(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(fabsf(a)), "f"(fabsf(b)));
  return a;
}

// The power of two that takes the largest magnitude of a group into [2^14, 2^15), and its inverse.
struct Scale {
  f32 up, down;
  DEVICE explicit Scale(f32 top) {
    u32 exponent = __float_as_uint(fmaxf(top, LEAST_TOP)) & 0x7f800000;
    down = __uint_as_float(exponent - (14 << 23));
    up = __uint_as_float((254u + 14 << 23) - exponent);
  }
};

// Splits two scaled values. An infinity or a NaN leaves a NaN in lo.
DEVICE void split_pair(f32 first, f32 second, u32 &hi, u32 &lo) {
  hi = round_pair<f16>(first, second);
  lo = round_pair<f16>(first - widen(f16{(u16)hi}), second - widen(f16{(u16)(hi >> 16)}));
}

template <int N>
DEVICE void split_run(const f32 (&values)[N], Scale scale, u32 (&hi)[N / 2], u32 (&lo)[N / 2]) {
#pragma unroll
  for (int i = 0; i < N / 2; i++)
    split_pair(values[2 * i] * scale.up, values[2 * i + 1] * scale.up, hi[i], lo[i]);
}

// A value is lossy if it is faint and its halves miss it, or if it is close to f16's subnormals.
DEVICE bool is_lossy(f32 value, Scale scale) {
  f32 size = fabsf(value), half = 0.5f * scale.down;
  bool missed = size + half - half != size; // once scaled, the sum rounds to 2^-24, as f16 does
  return size < 0x1p-12f * scale.down ? size != 0 : size < FAINT * scale.down && missed;
}

DEVICE f32 quick_sqrt(f32 value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}
DEVICE f32 quick_sqrt(f64 value) {
  f64 inverse;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(value));
  return value > 0 ? value * inverse : 0;
}

// Hardly any values are lossy, so two cheaper tests come before counting them. Dense data passes
// this one, on the high halves.
template <int N> DEVICE bool has_small_half(const u32 (&hi)[N]) {
  u32 least[2] = {hi[0], hi[1]};
#pragma unroll
  for (int i = 2; i <= N; i++)
    asm("min.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(least[i % 2]) : "r"(i < N ? hi[i] : least[1]));
  constexpr u32 FAINT_HALF = 0x3000;
  return (least[0] & 0x7fff) <= FAINT_HALF || (least[0] >> 16 & 0x7fff) <= FAINT_HALF;
}

// Data with zeros passes this one.
template <int N> DEVICE bool has_faint_value(const f32 (&values)[N], Scale scale) {
  u32 least = ~0u;
#pragma unroll
  for (int i = 0; i < N; i++) least = min(least, magnitude_rank(values[i]));
  return least < magnitude_rank(FAINT * scale.down);
}

template <int N> DEVICE int count_lossy(const f32 (&values)[N], Scale scale) {
  int count = 0;
#pragma unroll
  for (int i = 0; i < N; i++) count += is_lossy(values[i], scale);
  return count;
}
