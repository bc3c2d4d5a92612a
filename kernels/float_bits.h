// Conversions that work on a float's bits. They compile as C and as CUDA C++, and have no branches,
// so that loops over them vectorise. Ties round to even.
#pragma once
#include "op_support.h"

#ifdef __CUDACC__
OP_FUNCTION unsigned bits_of_f32(float value) { return __float_as_uint(value); }
OP_FUNCTION float f32_of_bits(unsigned bits) { return __uint_as_float(bits); }
#else
#include <string.h>

OP_FUNCTION unsigned bits_of_f32(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

OP_FUNCTION float f32_of_bits(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}
#endif

// Rounds to odd: toward zero, with the last bit set if anything was lost. Rounding that to a
// narrower float gives what rounding the original would, where two roundings to nearest may not.
OP_FUNCTION float odd_f32_of_f64(double value) {
  float nearest = (float)value;
  unsigned went_outward = value < 0 ? nearest < value : nearest > value;
  return f32_of_bits((bits_of_f32(nearest) - went_outward) | ((double)nearest != value));
}

OP_FUNCTION float odd_f32_of_i64(long long value) {
  long long beyond_f64 = value >= 1LL << 53 || value <= -(1LL << 53) ? value & 0x7ff : 0;
  return odd_f32_of_f64((double)((value - beyond_f64) | (beyond_f64 ? 0x800 : 0)));
}

// `stored` is the number of significand bits, and `ceiling` the pattern that an overflow gives.
OP_FUNCTION unsigned char f8_of_f32(float value, int stored, int bias, unsigned ceiling) {
  unsigned bits = bits_of_f32(value), magnitude = bits & 0x7fffffff, lost = 23U - stored;
  unsigned half_less_one = (1U << (lost - 1)) - 1, is_odd = magnitude >> lost & 1;
  unsigned normal = (magnitude - ((127U - bias) << 23) + half_less_one + is_odd) >> lost;
  // Floats above this are as far apart as the subnormals, so the addition rounds to one.
  unsigned shift = (128U - bias + lost) << 23;
  unsigned subnormal = bits_of_f32(f32_of_bits(magnitude) + f32_of_bits(shift)) - shift;
  unsigned number = magnitude < (128U - bias) << 23 ? subnormal
                    : normal < ceiling              ? normal
                                                    : ceiling;
  return (unsigned char)((magnitude > 0x7f800000 ? 0x7f : number) | (bits >> 24 & 0x80));
}

// E4M3 has no infinity, and saturates at 448. E5M2 overflows as IEEE floats do.
OP_FUNCTION unsigned char e4m3_of_f32(float value) { return f8_of_f32(value, 3, 7, 0x7e); }
OP_FUNCTION unsigned char e5m2_of_f32(float value) { return f8_of_f32(value, 2, 15, 0x7c); }

OP_FUNCTION float f32_of_e4m3(unsigned char element) {
  unsigned magnitude = element & 0x7fU;
  unsigned subnormal = bits_of_f32((float)(int)magnitude * 0x1p-9f);
  unsigned normal = magnitude == 0x7f ? 0x7fc00000 : (magnitude << 20) + (120U << 23);
  return f32_of_bits((magnitude < 8 ? subnormal : normal) | (element & 0x80U) << 24);
}
