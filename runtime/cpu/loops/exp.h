// exp in f32, to about one unit in the last place. libmvec's falls back to scalar code for -inf and
// for large arguments, of which a masked softmax or a saturated sigmoid is full.
#pragma once
#include "core/half.h"
#include "cpu/loops/vector.h"

SPECIALISED float power_of_two(int32_t exponent) {
  return f32_of_bits((uint32_t)(exponent + 127) << 23);
}

SPECIALISED float exp_f32(float argument) {
  // Results that round to 0 are not computed, since underflow is slow on some processors.
  const bool vanishes = argument < -104;
  const float x = vanishes ? 0 : argument > 89 ? 89 : argument;
  // x = n log 2 + r. Adding `shifter` rounds to an integer, and leaves it in the low bits.
  const float shifter = 0x1.8p23F, shifted = MULTIPLY_ADD(x, (float)M_LOG2E, shifter);
  const float n = shifted - shifter;
  const float r = MULTIPLY_ADD(n, -0x1.7f7d1cp-20F, MULTIPLY_ADD(n, -0x1.62e4p-1F, x));
  // A minimax fit, with a relative error of 3e-9 for |r| <= log 2 / 2.
  float sum = 0x1.6a2430p-10F;
  sum = MULTIPLY_ADD(sum, r, 0x1.1239e4p-7F);
  sum = MULTIPLY_ADD(sum, r, 0x1.5558f2p-5F);
  sum = MULTIPLY_ADD(sum, r, 0x1.555492p-3F);
  sum = MULTIPLY_ADD(sum, r, 0x1.fffffcp-2F);
  sum = MULTIPLY_ADD(sum, r, 1.0F);
  sum = MULTIPLY_ADD(sum, r, 1.0F);
  // 2^n in two factors, as it may be out of range when the result is not.
  const int32_t exponent = (int32_t)(bits_of_f32(shifted) - bits_of_f32(shifter));
  const float result = sum * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
  return vanishes ? 0 : result;
}

#undef exp
#define exp(x) _Generic((x), float : exp_f32, default : exp)(x)
