// Takes the exponent out of an f64, and puts it back, in ways that vectorise.
#pragma once
#include "cpu/loops/vector.h"

typedef union {
  double number;
  uint64_t bits;
} DoubleBits;

// Brings x near 1, and adds to `exponent` what that takes out of it. The size is then in [1, 16),
// or from 2^-51 on if it was subnormal. Leaving the exponent's last two bits keeps the scale finite
// and not zero, so zero, infinity and NaN stay as they are.
SPECIALISED double take_exponent(double x, int64_t *exponent) {
  const uint64_t power = (DoubleBits){x}.bits & (uint64_t)0x7fc << 52;
  *exponent += (int64_t)(power >> 52) - 1023;
  return x * (DoubleBits){.bits = ((uint64_t)2046 << 52) - power}.number;
}

// Four more f32 factors cannot take a product that has not strayed out of range.
SPECIALISED bool has_strayed(double x) { return fabs(x) < 0x1p-120 || fabs(x) > 0x1p120; }

// 2^exponent, for one of at most `most` in size, which is below 1023.
SPECIALISED double power_of_two(int64_t exponent, int64_t most) {
  const int64_t biased = min_i64(max_i64(exponent, -most), most) + 1023;
  return (DoubleBits){.bits = (uint64_t)biased << 52}.number;
}
