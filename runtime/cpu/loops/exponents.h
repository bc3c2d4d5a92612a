// Takes the exponent out of an f64, and puts it back, in ways that vectorise.
#pragma once
#include "cpu/loops/vector.h"

typedef union {
  double number;
  int64_t bits;
} DoubleBits;

// Brings x into [1, 2), but for its sign, and adds to `exponent` what that takes out of it.
// Zero, infinity and NaN stay as they are.
SPECIALISED double take_exponent(double x, bool may_be_subnormal, int64_t *exponent) {
  const bool is_tiny = may_be_subnormal && fabs(x) < 0x1p-1022,
             is_ordinary = (x != 0) & (fabs(x) < INFINITY);
  const int64_t bits = (DoubleBits){is_tiny ? x * 0x1p64 : x}.bits;
  const int64_t own = is_ordinary ? (int64_t)((uint64_t)bits << 1 >> 53) - 1023 : 0;
  *exponent += own - (is_tiny & is_ordinary ? 64 : 0);
  return (DoubleBits){.bits = (int64_t)((uint64_t)bits - ((uint64_t)own << 52))}.number;
}

SPECIALISED bool has_strayed(double x) { return fabs(x) < 0x1p-400 || fabs(x) > 0x1p400; }

// For an x that has not strayed.
SPECIALISED double with_exponent(double x, int64_t exponent) {
  const uint64_t biased = (uint64_t)(min_i64(max_i64(exponent, -1600), 1600) + 2 * 1023L);
  return x * (DoubleBits){.bits = (int64_t)(biased / 2 << 52)}.number *
         (DoubleBits){.bits = (int64_t)((biased - biased / 2) << 52)}.number;
}
