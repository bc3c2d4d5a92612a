// Mixed-radix numbers. Compiles as C and as CUDA C++.
#pragma once

// With its reciprocal, so that a digit takes no division.
typedef struct {
  unsigned long long reciprocal;
  unsigned value;
} Radix;

#ifdef __CUDACC__
#include "values.cuh"

// Takes the next digit off a number.
DEVICE u32 take_digit(u32 &number, u32 radix) {
  u32 digit = number % radix;
  number /= radix;
  return digit;
}
// The number times the radix must be below 2^63.
DEVICE u32 take_digit(u32 &number, const Radix &radix) {
  u32 rest = __umul64hi(2ull * number, radix.reciprocal), digit = number - rest * radix.value;
  number = rest;
  return digit;
}
#else
static inline Radix radix_of(long long value) {
  return (Radix){(1ULL << 63) / (unsigned long long)value + 1, (unsigned)value};
}
#endif
