// f16 and bf16 on the host. Branch-free, so that loops over them vectorise; ties round to even.
#pragma once
#include <stdint.h>

#include "float_bits.h"

static inline float f32_of_bf16(uint16_t half) { return f32_of_bits((uint32_t)half << 16); }

static inline uint16_t bf16_of_f32(float value) {
  uint32_t bits = bits_of_f32(value);
  return (uint16_t)((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

static inline float f32_of_f16(uint16_t half) {
  uint32_t magnitude = half & 0x7fffU;
  uint32_t rebias = magnitude >= 0x7c00 ? 224U << 23 : 112U << 23;
  uint32_t subnormal = bits_of_f32((float)(int32_t)magnitude * 0x1p-24F);
  uint32_t bits = magnitude < 0x400 ? subnormal : (magnitude << 13) + rebias;
  return f32_of_bits(bits | (half & 0x8000U) << 16);
}

static inline float f32_of_e5m2(uint8_t element) { return f32_of_f16((uint16_t)(element << 8)); }

static inline uint16_t f16_of_f32(float value) {
  uint32_t bits = bits_of_f32(value), magnitude = bits & 0x7fffffff;
  uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The spacing of floats above 0.5 is that of f16's subnormals, so the addition rounds to one.
  uint32_t subnormal = bits_of_f32(f32_of_bits(magnitude) + 0.5F) - bits_of_f32(0.5F);
  uint32_t too_large = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  uint32_t half = magnitude >= 143U << 23 ? too_large : magnitude < 113U << 23 ? subnormal : normal;
  return (uint16_t)(half | (bits >> 16 & 0x8000));
}
