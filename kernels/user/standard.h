// Stands in for the C headers that kernels commonly include, as NVRTC has none. Their functions
// are built into it; these are their types and limits.
#pragma once

#define LUNAFUSE_INTEGERS                                                                          \
  typedef signed char int8_t;                                                                      \
  typedef short int16_t;                                                                           \
  typedef int int32_t;                                                                             \
  typedef long long int64_t;                                                                       \
  typedef long long intptr_t;                                                                      \
  typedef unsigned char uint8_t;                                                                   \
  typedef unsigned short uint16_t;                                                                 \
  typedef unsigned uint32_t;                                                                       \
  typedef unsigned long long uint64_t;                                                             \
  typedef unsigned long long uintptr_t;

LUNAFUSE_INTEGERS
namespace std {
LUNAFUSE_INTEGERS
using ::abs, ::ceil, ::cos, ::erf, ::exp, ::fabs, ::floor, ::fma, ::fmax, ::fmin, ::isfinite,
    ::isinf, ::isnan, ::log, ::pow, ::sin, ::sqrt, ::tanh;
using ::ptrdiff_t, ::size_t;
} // namespace std

#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ULL

#define FLT_MAX 0x1.fffffep127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52

#define M_E 2.71828182845904523536
#define M_LN2 0.69314718055994530942
#define M_LOG2E 1.44269504088896340736
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
