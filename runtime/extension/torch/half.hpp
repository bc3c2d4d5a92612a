// at::Half and at::BFloat16. The toolkit's headers for them take a fifth of a build, so they are
// read only for a source that names a 16-bit type.
#pragma once
#include "../bridge.hpp"

#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__

#ifdef LUNAFUSE_HALVES
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <limits>
#else
struct __half;
struct __nv_bfloat16;
#endif

namespace c10 {
// Stored as `Native`, and computed in float.
template <class Native> struct alignas(2) Float16 {
  unsigned short x;

  struct from_bits_t {};
  C10_HOST_DEVICE static constexpr from_bits_t from_bits() { return {}; }
  Float16() = default;
  C10_HOST_DEVICE constexpr Float16(unsigned short bits, from_bits_t) : x(bits) {}
  C10_HOST_DEVICE Float16(const Native &value) { memcpy(&x, &value, sizeof x); }
  C10_HOST_DEVICE Float16(float value) : Float16(Native(value)) {}
  C10_HOST_DEVICE operator Native() const { return native(); }
  C10_HOST_DEVICE operator float() const { return float(native()); }
  C10_HOST_DEVICE Float16 operator-() const { return {(unsigned short)(x ^ 0x8000), from_bits()}; }

private:
  C10_HOST_DEVICE Native native() const { return *reinterpret_cast<const Native *>(this); }
};
using Half = Float16<__half>;
using BFloat16 = Float16<__nv_bfloat16>;

// The type of a result: the other operand's if that is float or double, and else the 16-bit one.
template <class A, class B, class = void> struct Promoted {};
template <class N> struct Promoted<Float16<N>, Float16<N>> {
  using type = Float16<N>;
  using wide = float;
};
template <class N, class B>
struct Promoted<Float16<N>, B, std::enable_if_t<std::is_arithmetic_v<B>>> {
  using type = std::conditional_t<std::is_integral_v<B>, Float16<N>, B>;
  using wide = std::common_type_t<float, B>;
};
template <class A, class N>
struct Promoted<A, Float16<N>, std::enable_if_t<std::is_arithmetic_v<A>>>
    : Promoted<Float16<N>, A> {};

#define LUNAFUSE_OPERATOR(op, Result)                                                              \
  template <class A, class B, class Wide = typename Promoted<A, B>::wide>                          \
  C10_HOST_DEVICE Result operator op(A a, B b) {                                                   \
    return Wide(a) op Wide(b);                                                                     \
  }
#define LUNAFUSE_RESULT typename Promoted<A, B>::type
#define LUNAFUSE_ARITHMETIC(op)                                                                    \
  LUNAFUSE_OPERATOR(op, LUNAFUSE_RESULT)                                                           \
  template <class A, class B, class = typename Promoted<A, B>::wide>                               \
  C10_HOST_DEVICE A &operator op##=(A &a, B b) {                                                   \
    return a = a op b;                                                                             \
  }
// clang-format off
LUNAFUSE_ARITHMETIC(+) LUNAFUSE_ARITHMETIC(-) LUNAFUSE_ARITHMETIC(*) LUNAFUSE_ARITHMETIC(/)
LUNAFUSE_OPERATOR(==, bool) LUNAFUSE_OPERATOR(!=, bool) LUNAFUSE_OPERATOR(<, bool)
LUNAFUSE_OPERATOR(<=, bool) LUNAFUSE_OPERATOR(>, bool) LUNAFUSE_OPERATOR(>=, bool)
// clang-format on
} // namespace c10

namespace lunafuse_user {
template <class Native> struct LanesOf<c10::Float16<Native>, false> : LanesOf<Native> {};
} // namespace lunafuse_user

#ifdef LUNAFUSE_HALVES
template <class Native> __device__ c10::Float16<Native> __ldg(const c10::Float16<Native> *address) {
  return __ldg(reinterpret_cast<const Native *>(address));
}

template <class Native> struct std::numeric_limits<c10::Float16<Native>> {
  using T = c10::Float16<Native>;
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false,
                        has_infinity = true, has_quiet_NaN = true;
  static constexpr int digits = std::is_same_v<Native, __half> ? 11 : 8;
  static constexpr T infinity() { return of(INFINITE); }
  static constexpr T quiet_NaN() { return of(0x7fff); }
  static constexpr T max() { return of(INFINITE - 1); }
  static constexpr T lowest() { return of(0x8000 | (INFINITE - 1)); }
  static constexpr T min() { return of(BINADE); }
  static constexpr T epsilon() { return of((INFINITE / BINADE / 2 + 1 - digits) * BINADE); }

private:
  static constexpr unsigned BINADE = 1 << (digits - 1), INFINITE = 0x8000 - BINADE;
  static constexpr T of(unsigned bits) { return T((unsigned short)bits, T::from_bits()); }
};
#endif
