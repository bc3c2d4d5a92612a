// Conversions between f32 and the narrow floats, which are only ever stored.
#pragma once
#include "core/half.h"
#include "cpu/loops/vector.h"

#ifdef __F16C__
static void widen_f16(int64_t count, void *out, const Values *a, const Values *b, const Values *c) {
  (void)b, (void)c;
  const uint16_t *from = (const uint16_t *)a->data;
  const int64_t step = a->step;
  for (float *to = out, *end = to + count; to < end; to += LANES, from += step)
    for (int i = 0; i < LANES; i += 8)
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
}

static void narrow_f16(int64_t count, void *out, const Values *a, const Values *b,
                       const Values *c) {
  (void)b, (void)c;
  const float *from = (const float *)a->data;
  const int64_t step = a->step;
  for (uint16_t *to = out, *end = to + count; to < end; to += LANES, from += step)
    for (int i = 0; i < LANES; i += 8)
      _mm_storeu_si128((void *)(to + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
}
#else
ELEMENT_LOOP(widen_f16, uint16_t, float, f32_of_f16(a))
ELEMENT_LOOP(narrow_f16, float, uint16_t, f16_of_f32(a))
#endif
ELEMENT_LOOP(widen_bf16, uint16_t, float, f32_of_bf16(a))
ELEMENT_LOOP(narrow_bf16, float, uint16_t, bf16_of_f32(a))
ELEMENT_LOOP(widen_e4m3, uint8_t, float, f32_of_e4m3(a))
ELEMENT_LOOP(narrow_e4m3, float, uint8_t, e4m3_of_f32(a))
ELEMENT_LOOP(widen_e5m2, uint8_t, float, f32_of_e5m2(a))
ELEMENT_LOOP(narrow_e5m2, float, uint8_t, e5m2_of_f32(a))
ELEMENT_LOOP(odd_of_f64, double, float, odd_f32_of_f64(a))
ELEMENT_LOOP(odd_of_i64, int64_t, float, odd_f32_of_i64(a))
ELEMENT_LOOP(odd_of_i32, int32_t, float, odd_f32_of_f64(a))

static const TypedLoops F16_LOOPS = {.cast[DTYPE_F32] = widen_f16, .from_f32 = narrow_f16};
static const TypedLoops BF16_LOOPS = {.cast[DTYPE_F32] = widen_bf16, .from_f32 = narrow_bf16};
static const TypedLoops E4M3_LOOPS = {.cast[DTYPE_F32] = widen_e4m3, .from_f32 = narrow_e4m3};
static const TypedLoops E5M2_LOOPS = {.cast[DTYPE_F32] = widen_e5m2, .from_f32 = narrow_e5m2};
