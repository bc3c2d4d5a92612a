// Stands in for exp, pow and fmod in ops.def, where the C library is slow on common input.
#pragma once
#include "core/half.h"
#include "cpu/loops/vector.h"

SPECIALISED float power_of_two(int32_t exponent) {
  return f32_of_bits((uint32_t)(exponent + 127) << 23);
}

// To about one unit in the last place, and as quick for the -inf of a masked softmax as elsewhere.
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

// A negative base gives the power of its size, with the sign put back for an odd exponent.
#define POWER(T, name)                                                                             \
  SPECIALISED T name(T base, T exponent) {                                                         \
    const T size = pow(fabs(base), exponent), half = exponent / 2;                                 \
    const bool is_whole = floor(exponent) == exponent, is_odd = is_whole & (floor(half) != half);  \
    const bool is_complex = !is_whole & (base < 0) & (base > -INFINITY);                           \
    return is_complex ? (T)NAN : is_odd ? copysign(size, base) : size;                             \
  }
POWER(float, power_f32)
POWER(double, power_f64)

#undef pow
#define pow(x, y) _Generic((x), float : power_f32, default : power_f64)(x, y)

// Exact. While the quotient is small enough to be whole, rounding can only make it one too large.
#define REMAINDER(T, name, largest_quotient)                                                       \
  SPECIALISED T name(T x, T y) {                                                                   \
    const T size = fabs(x), divisor = fabs(y), quotient = trunc(size / divisor);                   \
    if (!(quotient < (largest_quotient) && divisor < INFINITY)) return fmod(x, y);                 \
    const T left = fma(-quotient, divisor, size);                                                  \
    return copysign(left < 0 ? left + divisor : left, x);                                          \
  }
#ifdef FP_FAST_FMA
REMAINDER(float, remainder_f32, 0x1p23F)
REMAINDER(double, remainder_f64, 0x1p52)
#undef fmod
#define fmod(x, y) _Generic((x), float : remainder_f32, default : remainder_f64)(x, y)
#endif
