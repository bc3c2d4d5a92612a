// philox.h on whole vectors. Left to itself, the compiler makes several instructions of each
// product of two 32-bit words.
#pragma once
#include "cpu/loops/vector.h"
#include "philox.h"

typedef struct {
  uint32_t x[DRAW_BATCH], y[DRAW_BATCH], z[DRAW_BATCH], w[DRAW_BATCH];
} Words;

typedef uint64_t Lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t LowHalves __attribute__((vector_size(VECTOR_BYTES / 2)));

// Of the low half of each lane.
SPECIALISED Lanes wide_product(Lanes x, uint32_t factor) {
#if defined(__AVX512F__)
  return (Lanes)_mm512_mul_epu32((__m512i)x, _mm512_set1_epi64(factor));
#elif defined(__AVX2__)
  return (Lanes)_mm256_mul_epu32((__m256i)x, _mm256_set1_epi64x(factor));
#elif defined(__SSE2__)
  return (Lanes)_mm_mul_epu32((__m128i)x, _mm_set1_epi64x(factor));
#else
  return (x & UINT32_MAX) * factor;
#endif
}

SPECIALISED void store_low_halves(uint32_t *to, Lanes lanes) {
  const LowHalves halves = __builtin_convertvector(lanes, LowHalves);
  memcpy(to, &halves, sizeof halves);
}

// philox, for at least `count` consecutive groups.
static void make_words(Words *words, uint64_t seed, uint64_t first_group, int count) {
  enum { WIDTH = VECTOR_BYTES / sizeof(uint64_t), ABREAST = 4 };
  Lanes group;
  for (int i = 0; i < WIDTH; i++) group[i] = first_group + (uint64_t)i;
  for (int first = 0; first < count; first += ABREAST * WIDTH) {
    Lanes x[ABREAST], y[ABREAST], z[ABREAST], w[ABREAST] = {0};
    UNROLLED_FOR (int i = 0; i < ABREAST; i++, group += WIDTH)
      x[i] = group / PHILOX_SUBSEQUENCES, y[i] = x[i] >> 32, z[i] = group % PHILOX_SUBSEQUENCES;
    UNROLLED_FOR (uint64_t round = 0; round < 10; round++) {
      UNROLLED_FOR (int i = 0; i < ABREAST; i++) {
        const Lanes p = wide_product(x[i], 0xD2511F53), q = wide_product(z[i], 0xCD9E8D57);
        x[i] = q >> 32 ^ (y[i] ^ (seed + round * 0x9E3779B9)), y[i] = q;
        z[i] = p >> 32 ^ (w[i] ^ ((seed >> 32) + round * 0xBB67AE85)), w[i] = p;
      }
    }
    UNROLLED_FOR (int i = 0; i < ABREAST; i++) {
      const int at = first + i * WIDTH;
      store_low_halves(words->x + at, x[i]), store_low_halves(words->y + at, y[i]);
      store_low_halves(words->z + at, z[i]), store_low_halves(words->w + at, w[i]);
    }
  }
}

typedef uint32_t Cells __attribute__((vector_size(VECTOR_BYTES)));

SPECIALISED Cells hash_cells(Cells x) {
  x = (x ^ x >> 16) * 0x7feb352d;
  return (x ^ x >> 15) * 0x846ca68b;
}

SPECIALISED Cells high_product(Cells x, uint32_t factor) {
  const Lanes even = wide_product((Lanes)x, factor), odd = wide_product((Lanes)x >> 32, factor);
  return (Cells)(even >> 32 | (odd & ~(uint64_t)UINT32_MAX));
}

enum { WALKS = 64 }; // side by side, as each is one long chain of dependence

// start_walk, in place.
static void start_walks(int64_t cells[WALKS], int64_t key, int64_t n) {
  enum { VECTORS = WALKS * sizeof(uint32_t) / VECTOR_BYTES };
  const int half = (64 - LEADING_ZEROS(n | 63)) / 2;
  const uint32_t width = 1U << half, height = (uint32_t)(((n - 1) | 63) >> half) + 1;
  union {
    Cells vectors[VECTORS];
    uint32_t each[WALKS];
  } rows, columns;
  for (int i = 0; i < WALKS; i++) {
    const uint64_t cell = (uint64_t)cells[i] < (uint64_t)n ? (uint64_t)cells[i] : 0;
    columns.each[i] = (uint32_t)cell & (width - 1), rows.each[i] = (uint32_t)(cell >> half);
  }
  Cells *row = rows.vectors, *column = columns.vectors;
  for (uint32_t round = 1; round <= 6; round++) {
    const uint32_t row_key = (uint32_t)key + round * 0x9E3779B9;
    const uint32_t column_key = (uint32_t)(key >> 32) + round * 0xBB67AE85;
    for (int i = 0; i < VECTORS; i++) {
      row[i] += high_product(hash_cells(column[i] + row_key), height);
      row[i] -= (Cells)(row[i] >= height) & height;
    }
    for (int i = 0; i < VECTORS; i++)
      column[i] = (column[i] + (hash_cells(row[i] + column_key) >> (32 - half))) & (width - 1);
  }
  for (int i = 0; i < WALKS; i++) cells[i] = (int64_t)rows.each[i] << half | columns.each[i];
}
