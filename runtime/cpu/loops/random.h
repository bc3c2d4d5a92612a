// Random numbers: the loops of the operations in philox.h, and normal values as cuRAND draws them.
#pragma once
#include "cpu/loops/philox_vectors.h"

enum { RUN_GROUPS = 64 };

// Whether there are `count` positions, each one more than the last, from the start of a group.
static bool fill_whole_groups(const Values *positions, int64_t first, int count, int per_group) {
  if (!positions->step) return false;
  const uint64_t *position = (const uint64_t *)positions->data + first;
  uint64_t strays = position[0] % (uint64_t)per_group;
  for (int i = 0; i < count; i++) strays |= position[i] - position[0] - (uint64_t)i;
  return !strays;
}

// Runs of neighbours make each group once. Any other position makes one for itself.
#define RANDOM_LOOP(name, T, convert)                                                              \
  ELEMENT_LOOP(name##_each, uint64_t, T,                                                           \
               convert(philox(c, b + a / (sizeof(PhiloxGroup) / sizeof(T))), (unsigned)a))         \
  static void name(int64_t count, void *result, const Values *positions, const Values *starts,     \
                   const Values *seeds) {                                                          \
    enum { PER_GROUP = sizeof(PhiloxGroup) / sizeof(T), RUN = RUN_GROUPS * PER_GROUP };            \
    const uint64_t *position = (const uint64_t *)positions->data;                                  \
    const uint64_t start = *(const uint64_t *)starts->data, seed = *(const uint64_t *)seeds->data; \
    int64_t done = 0;                                                                              \
    for (; done + RUN <= count && fill_whole_groups(positions, done, RUN, PER_GROUP);              \
         done += RUN) {                                                                            \
      Words run;                                                                                   \
      make_words(&run, seed, start + position[done] / PER_GROUP, RUN_GROUPS);                      \
      for (int64_t i = 0; i < RUN_GROUPS; i++) {                                                   \
        const PhiloxGroup words = {run.x[i], run.y[i], run.z[i], run.w[i]};                        \
        UNROLLED_FOR (int j = 0; j < PER_GROUP; j++)                                               \
          ((T *)result)[done + PER_GROUP * i + j] = convert(words, j);                             \
      }                                                                                            \
    }                                                                                              \
    const Values rest = values_at(position + done, positions->step);                               \
    name##_each(count - done, (T *)result + done, &rest, starts, seeds);                           \
  }
RANDOM_LOOP(loop_random_f32, float, random_f32)
RANDOM_LOOP(loop_random_f64, double, random_f64)
RANDOM_LOOP(loop_random_i64, int64_t, random_i64)

// Not an ELEMENT_LOOP, as one scalar multiplication is faster than what vectors would need.
static void loop_scale_below(int64_t count, void *result, const Values *bits, const Values *bounds,
                             const Values *unused) {
  (void)unused;
  const int64_t *from = (const int64_t *)bits->data, *n = (const int64_t *)bounds->data;
  for (int64_t *out = result, *end = out + count; out < end; out += LANES) {
    UNROLLED_FOR (int i = 0; i < LANES; i++) out[i] = scale_below(from[i], n[i]);
    from += bits->step, n += bounds->step;
  }
}

// Most walks take one step, which is vectorised.
static void loop_shuffle(int64_t count, void *result, const Values *positions, const Values *keys,
                         const Values *lengths) {
  const int64_t *position = (const int64_t *)positions->data;
  const int64_t key = *(const int64_t *)keys->data, n = *(const int64_t *)lengths->data;
  int64_t *out = result;
  for (int64_t left = round_up(count, LANES); left > 0; left -= WALKS, out += WALKS) {
    int64_t cells[WALKS] = {0};
    const int64_t walks = min_i64(left, WALKS);
    for (int64_t i = 0; i < walks; i += LANES, position += positions->step)
      memcpy(cells + i, position, LANES * sizeof *cells);
    start_walks(cells, key, n);
    for (int64_t i = 0; i < walks; i++) out[i] = finish_walk(cells[i], key, n);
  }
}

// Box and Muller's transform. Sine and cosine stay apart: sincos would not be vectorised.
ELEMENT_LOOP(radius_f32, float, float, sqrt(-2 * log(a)))
ELEMENT_LOOP(radius_f64, double, double, sqrt(-2 * log(a)))
ELEMENT_LOOP(times_sin_f32, float, float, a *sin((float)(2 * M_PI) * b))
ELEMENT_LOOP(times_sin_f64, double, double, a *sin(2 * M_PI * b))
ELEMENT_LOOP(times_cos_f32, float, float, a *cos((float)(2 * M_PI) * b))
ELEMENT_LOOP(times_cos_f64, double, double, a *cos(2 * M_PI * b))

// Turns two arrays of values in (0, 1] into normal ones, in place.
static void make_normal(const Draw *draw, int count, void *first, void *second) {
  const bool single = draw->dtype == DTYPE_F32;
  _Alignas(VECTOR_BYTES) char radii[DRAW_BATCH * sizeof(double)];
  const Values x = values_at(first, LANES), y = values_at(second, LANES),
               radius = values_at(radii, LANES);
  (single ? radius_f32 : radius_f64)(count, radii, &x, &x, &x);
  (single ? times_sin_f32 : times_sin_f64)(count, first, &radius, &y, &y);
  (single ? times_cos_f32 : times_cos_f64)(count, second, &radius, &y, &y);
}

static void draw_f32(const Draw *draw, int64_t first, int count) {
  const int padded = (int)round_up(count, LANES);
  Words words;
  float values[4][DRAW_BATCH];
  make_words(&words, draw->seed, draw->first_group + (uint64_t)first, padded);
  for (int i = 0; i < padded; i++) {
    values[0][i] = unit_f32(words.x[i]), values[1][i] = unit_f32(words.y[i]);
    values[2][i] = unit_f32(words.z[i]), values[3][i] = unit_f32(words.w[i]);
  }
  for (int j = 0; j < 4; j += 2) make_normal(draw, count, values[j], values[j + 1]);
  float *out = (float *)draw->data + 4 * first;
  for (int64_t i = 0; i < count; i++)
    UNROLLED_FOR (int j = 0; j < 4; j++) out[4 * i + j] = values[j][i];
}

// Four doubles take two turns of one subsequence.
static void draw_f64(const Draw *draw, int64_t first, int count) {
  const int padded = (int)round_up(count, LANES);
  Words words;
  double values[4][DRAW_BATCH];
  uint64_t group = draw->first_group + (uint64_t)(2 * first - first % PHILOX_SUBSEQUENCES);
  for (int j = 0; j < 4; j += 2, group += PHILOX_SUBSEQUENCES) {
    make_words(&words, draw->seed, group, padded);
    for (int i = 0; i < padded; i++) {
      values[j][i] = unit_f64(words.x[i], words.y[i]);
      values[j + 1][i] = unit_f64(words.z[i], words.w[i]);
    }
    make_normal(draw, count, values[j], values[j + 1]);
  }
  double *out = (double *)draw->data + 4 * first;
  for (int64_t i = 0; i < count; i++)
    UNROLLED_FOR (int j = 0; j < 4; j++) out[4 * i + j] = values[j][i];
}

static void draw_batch(const Draw *draw, int64_t batch) {
  const int64_t first = batch * DRAW_BATCH;
  const int count = (int)min_i64(DRAW_BATCH, draw->count / 4 - first);
  (draw->dtype == DTYPE_F32 ? draw_f32 : draw_f64)(draw, first, count);
}
