// Comes before the user's source, and has the compiler spell out a kernel's signature.
//
// The mangled name of lunafuse_signature<decltype(&kernel)> would need a demangler. So each
// parameter is first turned into six numbers, in the order of Parameter in core/user_kernel.h, and
// runtime/cuda/user_kernel.c reads those from the name.
#pragma once

struct __half;
struct __half2;
struct __nv_bfloat16;
struct __nv_bfloat162;
struct __nv_fp8_e4m3;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x4_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e5m2;

namespace lunafuse_user {
#include "user/parameter.h"

template <unsigned...> struct Numbers {};

template <ParameterKind KIND, unsigned LANE_SIZE> struct Lanes {
  static constexpr unsigned kind = KIND, lane_size = LANE_SIZE;
};

template <class T, bool = __is_enum(T)> struct LanesOf : Lanes<PARAMETER_OTHER, 0> {};
template <class T> struct LanesOf<T, true> : LanesOf<__underlying_type(T)> {};

#define LUNAFUSE_LANES(T, kind, size)                                                              \
  template <> struct LanesOf<T> : Lanes<PARAMETER_##kind, size> {};
#define LUNAFUSE_VECTORS(T, vector, kind)                                                          \
  LUNAFUSE_LANES(T, kind, sizeof(T))                                                               \
  LUNAFUSE_LANES(vector##2, kind, sizeof(T))                                                       \
  LUNAFUSE_LANES(vector##3, kind, sizeof(T)) LUNAFUSE_LANES(vector##4, kind, sizeof(T))

LUNAFUSE_LANES(bool, BOOL, 1)
LUNAFUSE_LANES(char, SIGNED, 1)
LUNAFUSE_VECTORS(signed char, char, SIGNED)
LUNAFUSE_VECTORS(short, short, SIGNED)
LUNAFUSE_VECTORS(int, int, SIGNED)
LUNAFUSE_VECTORS(long, long, SIGNED)
LUNAFUSE_VECTORS(long long, longlong, SIGNED)
LUNAFUSE_VECTORS(unsigned char, uchar, UNSIGNED)
LUNAFUSE_VECTORS(unsigned short, ushort, UNSIGNED)
LUNAFUSE_VECTORS(unsigned, uint, UNSIGNED)
LUNAFUSE_VECTORS(unsigned long, ulong, UNSIGNED)
LUNAFUSE_VECTORS(unsigned long long, ulonglong, UNSIGNED)
LUNAFUSE_VECTORS(float, float, FLOAT)
LUNAFUSE_VECTORS(double, double, FLOAT)
LUNAFUSE_LANES(__half, FLOAT, 2)
LUNAFUSE_LANES(__half2, FLOAT, 2)
LUNAFUSE_LANES(__nv_bfloat16, BFLOAT, 2)
LUNAFUSE_LANES(__nv_bfloat162, BFLOAT, 2)
LUNAFUSE_LANES(__nv_fp8_e4m3, E4M3, 1)
LUNAFUSE_LANES(__nv_fp8x2_e4m3, E4M3, 1)
LUNAFUSE_LANES(__nv_fp8x4_e4m3, E4M3, 1)
LUNAFUSE_LANES(__nv_fp8_e5m2, E5M2, 1)
LUNAFUSE_LANES(__nv_fp8x2_e5m2, E5M2, 1)
LUNAFUSE_LANES(__nv_fp8x4_e5m2, E5M2, 1)

// void, and a struct that is only declared, have no size.
template <class T, class = void> struct Extent {
  static constexpr unsigned size = 0, alignment = 1;
};
template <class T> struct Extent<T, decltype(void(sizeof(T)))> {
  static constexpr unsigned size = sizeof(T), alignment = alignof(T);
};

template <class T, bool POINTER, bool CONST> struct Described {
  using type = Numbers<LanesOf<T>::kind, POINTER, CONST, Extent<T>::size, Extent<T>::alignment,
                       LanesOf<T>::lane_size>;
};
template <class T> struct Describe : Described<T, false, false> {};
template <class T> struct Describe<T *> : Described<T, true, false> {};
template <class T> struct Describe<const T *> : Described<T, true, true> {};
template <class T> struct Describe<volatile T *> : Described<T, true, false> {};
template <class T> struct Describe<const volatile T *> : Described<T, true, true> {};

// One flat list, as a mangled name abbreviates a type that comes up twice.
template <class Done, class... Rest> struct Join { using type = Done; };
template <unsigned... DONE, unsigned... NEXT, class... Rest>
struct Join<Numbers<DONE...>, Numbers<NEXT...>, Rest...>
    : Join<Numbers<DONE..., NEXT...>, Rest...> {};

template <class... Parameters>
typename Join<Numbers<>, typename Describe<Parameters>::type...>::type
lunafuse_numbers(void (*)(Parameters...));

template <class> __device__ char lunafuse_signature;

constexpr bool lunafuse_same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}
} // namespace lunafuse_user

#define LUNAFUSE_QUOTE(...) #__VA_ARGS__
#define LUNAFUSE_EXPANSION(...) LUNAFUSE_QUOTE(__VA_ARGS__)
#define LUNAFUSE_EXPANDS_TO(name, ...)                                                             \
  lunafuse_user::lunafuse_same_text(LUNAFUSE_EXPANSION(name), LUNAFUSE_EXPANSION(__VA_ARGS__))

// nvcc gives every file these, and NVRTC does not.
#ifdef __CUDACC_RTC__
#define INFINITY (1.0f / 0.0f)
#define NAN (0.0f / 0.0f)
#endif
