// Random numbers as pure functions of their place in a stream. Compiles as C and as CUDA C++.
#pragma once
#include "op_support.h"

// cuRAND's host API deals groups of four words from this many subsequences in turn.
enum { PHILOX_SUBSEQUENCES = 65536 };

typedef struct {
  unsigned x, y, z, w;
} PhiloxGroup;

// A word at work. A CPU's vector units multiply the low halves of 64-bit lanes, and there the high
// halves are never read.
#ifdef __CUDACC__
typedef unsigned PhiloxLane;
#define WIDE_PRODUCT(x, y) ((unsigned long long)__umulhi(x, y) << 32 | (x) * (y))
#else
typedef unsigned long long PhiloxLane;
#define WIDE_PRODUCT(x, y) (((x)&0xffffffff) * (y))
#endif

// Philox4x32-10 (Salmon et al., 2011), in cuRAND's order.
OP_FUNCTION PhiloxGroup philox(unsigned long long seed, unsigned long long group) {
  PhiloxLane x = group / PHILOX_SUBSEQUENCES, y = group / PHILOX_SUBSEQUENCES >> 32;
  PhiloxLane z = group % PHILOX_SUBSEQUENCES, w = 0, low_key = seed, high_key = seed >> 32;
  UNROLLED_FOR(int round = 0; round < 10; round++) {
    const unsigned long long p = WIDE_PRODUCT(x, 0xD2511F53), q = WIDE_PRODUCT(z, 0xCD9E8D57);
    x = (PhiloxLane)(q >> 32) ^ y ^ low_key, y = q;
    z = (PhiloxLane)(p >> 32) ^ w ^ high_key, w = p;
    low_key += 0x9E3779B9, high_key += 0xBB67AE85;
  }
  const PhiloxGroup words = {(unsigned)x, (unsigned)y, (unsigned)z, (unsigned)w};
  return words;
}

// cuRAND's conversions, which give (0, 1].
OP_FUNCTION float unit_f32(unsigned word) { return (float)word * 0x1p-32F + 0x1p-33F; }
OP_FUNCTION double unit_f64(unsigned low, unsigned high) {
  return (double)(long long)(low ^ (unsigned long long)high << 21) * 0x1p-53 + 0x1p-54;
}

// What OP_RANDOM gives at a position, from its group. A group has four f32, or two of the others.
OP_FUNCTION float random_f32(PhiloxGroup words, unsigned position) {
  const unsigned even = position & 2 ? words.z : words.x, odd = position & 2 ? words.w : words.y;
  const float value = unit_f32(position & 1 ? odd : even);
  return value < 1 ? value : 0;
}

OP_FUNCTION long long random_i64(PhiloxGroup words, unsigned position) {
  const unsigned low = position & 1 ? words.z : words.x, high = position & 1 ? words.w : words.y;
  return (long long)(low | (unsigned long long)high << 32);
}

OP_FUNCTION double random_f64(PhiloxGroup words, unsigned position) {
  const unsigned long long bits = (unsigned long long)random_i64(words, position);
  const double value = unit_f64((unsigned)bits, (unsigned)(bits >> 32));
  return value < 1 ? value : 0;
}

// Takes 64 random bits to [0, n), with a bias below n / 2^64.
OP_FUNCTION long long scale_below(long long bits, long long n) {
#ifdef __CUDACC__
  return (long long)__umul64hi(bits, n);
#else
  return (long long)((unsigned __int128)(unsigned long long)bits * (unsigned long long)n >> 64);
#endif
}

// The hash is Wellons's lowbias32, and the result is in [0, n).
OP_FUNCTION unsigned hash_below(unsigned x, unsigned n) {
  x = (x ^ x >> 16) * 0x7feb352d;
  x = (x ^ x >> 15) * 0x846ca68b;
  return (unsigned)((unsigned long long)x * n >> 32);
}

// A permutation of the cells of a grid with at least n cells, chosen by `key`: a Feistel network.
// Adding, unlike the usual exclusive or, reaches odd permutations too. The sides are at least 8, as
// shorter ones would need more rounds.
OP_FUNCTION long long shuffle_grid(long long cell, long long key, long long n) {
  const int half = (64 - LEADING_ZEROS(n | 63)) / 2;
  const unsigned width = 1U << half, height = (unsigned)(((n - 1) | 63) >> half) + 1;
  unsigned column = (unsigned)cell & (width - 1), row = (unsigned)(cell >> half);
  unsigned row_key = (unsigned)key, column_key = (unsigned)(key >> 32);
  UNROLLED_FOR(int round = 0; round < 6; round++) {
    row_key += 0x9E3779B9, column_key += 0xBB67AE85;
    row += hash_below(column + row_key, height);
    row -= row < height ? 0 : height;
    column = (column + hash_below(row + column_key, width)) & (width - 1);
  }
  return (long long)row << half | column;
}

// Following a position's cycle until it is back below n gives a permutation of [0, n). Padding may
// hold other positions, whose cycles might never get there.
OP_FUNCTION long long start_walk(long long position, long long key, long long n) {
  return shuffle_grid((unsigned long long)position < (unsigned long long)n ? position : 0, key, n);
}

OP_FUNCTION long long finish_walk(long long cell, long long key, long long n) {
  while (cell >= n) cell = shuffle_grid(cell, key, n);
  return cell;
}
