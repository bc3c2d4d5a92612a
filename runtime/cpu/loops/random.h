// Philox4x32-10 (Salmon et al., 2011), in the order and with the conversions of cuRAND's host API.
#pragma once
#include "cpu/loops/vector.h"

// cuRAND deals groups of four words from this many subsequences in turn.
enum { SUBSEQUENCES = 65536 };

typedef struct {
  uint32_t word[4][DRAW_BATCH]; // of consecutive groups
} Words;

static void philox(Words *words, uint64_t seed, uint64_t first_group, int count) {
  SIMD_FOR (int i = 0; i < count; i++) {
    const uint64_t group = first_group + (uint64_t)i, turn = group / SUBSEQUENCES;
    // Held in 64 bits, since vector units multiply the low halves of such lanes. The high halves
    // are never read.
    uint64_t x = turn, y = turn >> 32, z = group % SUBSEQUENCES, w = 0;
    uint64_t low_key = seed, high_key = seed >> 32;
    UNROLLED_FOR (int round = 0; round < 10; round++) {
      const uint64_t p = (x & UINT32_MAX) * 0xD2511F53, q = (z & UINT32_MAX) * 0xCD9E8D57;
      x = (q >> 32) ^ y ^ low_key, y = q;
      z = (p >> 32) ^ w ^ high_key, w = p;
      low_key += 0x9E3779B9, high_key += 0xBB67AE85;
    }
    words->word[0][i] = (uint32_t)x, words->word[1][i] = (uint32_t)y;
    words->word[2][i] = (uint32_t)z, words->word[3][i] = (uint32_t)w;
  }
}

// Both give a value in (0, 1].
static inline float unit_f32(uint32_t word) { return (float)word * 0x1p-32F + 0x1p-33F; }
static inline double unit_f64(uint32_t low, uint32_t high) {
  return (double)(int64_t)(low ^ (uint64_t)high << 21) * 0x1p-53 + 0x1p-54;
}

ELEMENT_LOOP(exclude_one_f32, float, float, a < 1 ? a : 0)
ELEMENT_LOOP(exclude_one_f64, double, double, a < 1 ? a : 0)
// Box and Muller's transform. Sine and cosine stay apart: sincos would not be vectorised.
ELEMENT_LOOP(radius_f32, float, float, sqrt(-2 * log(a)))
ELEMENT_LOOP(radius_f64, double, double, sqrt(-2 * log(a)))
ELEMENT_LOOP(times_sin_f32, float, float, a *sin((float)(2 * M_PI) * b))
ELEMENT_LOOP(times_sin_f64, double, double, a *sin(2 * M_PI * b))
ELEMENT_LOOP(times_cos_f32, float, float, a *cos((float)(2 * M_PI) * b))
ELEMENT_LOOP(times_cos_f64, double, double, a *cos(2 * M_PI * b))

// Turns two arrays of values in (0, 1] into the distribution asked for, in place.
static void distribute_pair(const Draw *draw, int count, void *first, void *second) {
  const bool single = draw->dtype == DTYPE_F32;
  const Values x = {first, LANES}, y = {second, LANES};
  if (draw->kind == DRAW_UNIFORM) {
    (single ? exclude_one_f32 : exclude_one_f64)(count, first, &x, &x, &x);
    (single ? exclude_one_f32 : exclude_one_f64)(count, second, &y, &y, &y);
    return;
  }
  _Alignas(VECTOR_BYTES) char radii[DRAW_BATCH * sizeof(double)];
  const Values radius = {radii, LANES};
  (single ? radius_f32 : radius_f64)(count, radii, &x, &x, &x);
  (single ? times_sin_f32 : times_sin_f64)(count, first, &radius, &y, &y);
  (single ? times_cos_f32 : times_cos_f64)(count, second, &radius, &y, &y);
}

static void draw_bits(const Draw *draw, int64_t first, int count) {
  Words words;
  for (int64_t group = 2 * first, end = 2 * (first + count); group < end; group += DRAW_BATCH) {
    const int groups = (int)min_i64(DRAW_BATCH, end - group);
    philox(&words, draw->seed, draw->offset / 4 + (uint64_t)group, groups);
    uint32_t *out = (uint32_t *)draw->data + 4 * group;
    for (int64_t i = 0; i < groups; i++)
      UNROLLED_FOR (int j = 0; j < 4; j++) out[4 * i + j] = words.word[j][i];
  }
}

static void draw_f32(const Draw *draw, int64_t first, int count) {
  const int padded = (int)round_up(count, LANES);
  Words words;
  float values[4][DRAW_BATCH];
  philox(&words, draw->seed, draw->offset / 4 + (uint64_t)first, padded);
  for (int j = 0; j < 4; j++)
    for (int i = 0; i < padded; i++) values[j][i] = unit_f32(words.word[j][i]);
  for (int j = 0; j < 4; j += 2) distribute_pair(draw, count, values[j], values[j + 1]);
  float *out = (float *)draw->data + 4 * first;
  for (int64_t i = 0; i < count; i++)
    UNROLLED_FOR (int j = 0; j < 4; j++) out[4 * i + j] = values[j][i];
}

// Four doubles take two turns of one subsequence, so their groups lie SUBSEQUENCES apart.
static void draw_f64(const Draw *draw, int64_t first, int count) {
  const int padded = (int)round_up(count, LANES);
  Words words;
  double values[4][DRAW_BATCH];
  uint64_t group = draw->offset / 4 + (uint64_t)(2 * first - first % SUBSEQUENCES);
  for (int j = 0; j < 4; j += 2, group += SUBSEQUENCES) {
    philox(&words, draw->seed, group, padded);
    for (int i = 0; i < padded; i++) {
      values[j][i] = unit_f64(words.word[0][i], words.word[1][i]);
      values[j + 1][i] = unit_f64(words.word[2][i], words.word[3][i]);
    }
    distribute_pair(draw, count, values[j], values[j + 1]);
  }
  double *out = (double *)draw->data + 4 * first;
  for (int64_t i = 0; i < count; i++)
    UNROLLED_FOR (int j = 0; j < 4; j++) out[4 * i + j] = values[j][i];
}

static void draw_batch(const Draw *draw, int64_t batch) {
  const int64_t first = batch * DRAW_BATCH;
  const int count = (int)min_i64(DRAW_BATCH, draw->count / 4 - first);
  if (draw->kind == DRAW_BITS)
    draw_bits(draw, first, count);
  else if (draw->dtype == DTYPE_F32)
    draw_f32(draw, first, count);
  else
    draw_f64(draw, first, count);
}
