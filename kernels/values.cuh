// The values that a generated program computes with: element types, packs, operations and casts.
#pragma once
#include "dtype_names.h"
#include "float_bits.h"

using f32 = float;
using f64 = double;
using i64 = long long;
using i32 = int;
using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
// The toolkit's headers for these are not available to NVRTC, and are slow to compile.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct f8_e4m3 {
  u8 bits;
};
struct f8_e5m2 {
  u8 bits;
};

#define DEVICE __device__ __forceinline__

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <class T> constexpr bool is_float = false;
template <class T> constexpr bool is_narrow = false; // a float that is only stored
#define DTYPE(identifier, name, kind, size, digits, exponent_bits, compute, ...)                   \
  static_assert(sizeof(name) == size);                                                             \
  template <> constexpr bool is_float<name> = kind == KIND_FLOAT;                                  \
  template <> constexpr bool is_narrow<name> = compute != identifier;
#include "dtypes.def"
#undef DTYPE
template <class T> constexpr bool is_half = is_narrow<T> && sizeof(T) == 2;

template <bool FIRST, class A, class B> struct Choose { using Type = A; };
template <class A, class B> struct Choose<false, A, B> { using Type = B; };

// The type in which an element of type T is held between its load and its store.
template <class T> using Value = typename Choose<is_narrow<T>, f32, T>::Type;

template <class T> DEVICE Value<T> widen(T element) {
  if constexpr (is_same<T, f16>) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(element.bits));
    return value;
  } else if constexpr (is_same<T, bf16>) {
    return __uint_as_float((u32)element.bits << 16);
  } else if constexpr (is_same<T, f8_e5m2>) {
    return widen(f16{(u16)(element.bits << 8)});
  } else if constexpr (is_same<T, f8_e4m3>) {
#if __CUDA_ARCH__ >= 900
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)element.bits));
    return widen(f16{(u16)pair});
#else
    return f32_of_e4m3(element.bits);
#endif
  } else {
    return element;
  }
}

template <class T> DEVICE T narrow(Value<T> value) {
  T element;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
  } else if constexpr (is_same<T, bf16>) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(element.bits) : "f"(value));
#else
    u32 bits = __float_as_uint(value);
    element.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
  } else if constexpr (is_narrow<T>) {
#if __CUDA_ARCH__ >= 900
    u16 pair;
    if constexpr (is_same<T, f8_e4m3>) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
      pair += fabsf(value) >= 61440; // the instruction saturates, one pattern short of infinity
    }
    element.bits = pair | (bits_of_f32(value) >> 24 & 0x80); // it drops the sign of a NaN
#else
    element.bits = is_same<T, f8_e4m3> ? e4m3_of_f32(value) : e5m2_of_f32(value);
#endif
  } else {
    element = value;
  }
  return element;
}

// Two values as f16 or bf16, the first in the low half. From sm_80 on.
template <class T> DEVICE u32 round_pair(f32 first, f32 second) {
  u32 pair;
  if constexpr (is_same<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  else
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

// N values that one thread works on together. A pack of one broadcasts against any other.
template <class T, int N> struct Pack {
  T values[N];
  DEVICE T &operator[](int i) { return values[i]; }
  DEVICE T operator[](int i) const { return values[N == 1 ? 0 : i]; }
};

#define OP(identifier, name, arity, rule, cost, float_expression, integer_expression)              \
  struct identifier {                                                                              \
    template <class T> static DEVICE auto of(T a, T b = T(), T c = T()) {                          \
      if constexpr (is_float<T>)                                                                   \
        return float_expression;                                                                   \
      else                                                                                         \
        return integer_expression;                                                                 \
    }                                                                                              \
  };
#include "ops.def"
#undef OP

// The operation Op of ops.def on each element, giving values of type Result.
template <class Op, class Result, class T, int... N> DEVICE auto apply(const Pack<T, N> &...in) {
  constexpr int WIDTH = ((N == 1 ? 0 : N) | ...) ? ((N == 1 ? 0 : N) | ...) : 1;
  Pack<Result, WIDTH> out;
#pragma unroll
  for (int i = 0; i < WIDTH; i++) out[i] = (Result)Op::of(in[i]...);
  return out;
}

template <class T> DEVICE f32 rounded(f32 value) {
#if __CUDA_ARCH__ >= 800
  // In the upper half of a pair, it is an f32 already.
  if constexpr (is_same<T, bf16>) return f32_of_bits(round_pair<T>(0, value));
#endif
  return widen(narrow<T>(value));
}

template <class To, class From> DEVICE Value<To> cast_value(From value) {
  if constexpr (is_narrow<To> && is_same<From, i64>)
    return rounded<To>(odd_f32_of_i64(value));
  else if constexpr (is_narrow<To> && (is_same<From, f64> || is_same<From, i32>))
    return rounded<To>(odd_f32_of_f64(value));
  else if constexpr (is_narrow<To>)
    return rounded<To>((f32)value);
  else if constexpr (is_float<To> || is_same<To, bool> || !is_float<From>)
    return (To)value;
  else if constexpr (is_same<To, i64>)
    return FLOAT_TO_I64(value);
  else
    return (To)FLOAT_TO_I32(value);
}

template <class To, class From, int N> DEVICE auto cast(const Pack<From, N> &in) {
  Pack<Value<To>, N> out;
#pragma unroll
  for (int i = 0; i < N; i++) out[i] = cast_value<To>(in[i]);
  return out;
}

// Integers of one byte, with the words that they were loaded in.
template <class T, int N> struct BytePack : Pack<T, N> { u32 words[N / 4]; };

// The instruction that converts them has an eighth of the rate of an addition. Put in the low bits
// of 2^23, a byte adds itself to that number.
template <class To, class From, int N> DEVICE auto cast(const BytePack<From, N> &in) {
  if constexpr (is_same<To, f32>) {
    constexpr u32 BIAS = is_same<From, i8> ? 128 : 0;
    Pack<f32, N> out;
#pragma unroll
    for (int i = 0; i < N; i++) {
      u32 bits = __byte_perm(in.words[i / 4] ^ BIAS * 0x01010101, 0x4b000000, 0x7650 + i % 4);
      out[i] = f32_of_bits(bits) - (0x1p23f + BIAS);
    }
    return out;
  } else {
    return cast<To>((const Pack<From, N> &)in);
  }
}

// Orders magnitudes, with zero as the largest. Doubling drops the sign.
DEVICE u32 magnitude_rank(f32 value) { return 2 * __float_as_uint(value) - 1; }
