// The operations that make random numbers, on packs. runtime/core/op.h says what each gives.
#pragma once
#include "philox.h"
#include "values.cuh"

// A copy for each element would be slow to compile.
static __device__ __noinline__ PhiloxGroup call_philox(u64 seed, u64 group) {
  return philox(seed, group);
}

// Neighbours mostly share a group of words, which is then made once.
template <class T, int N, int M, int S>
DEVICE auto random(Pack<i64, N> positions, Pack<i64, M> first_group, Pack<i64, S> seed) {
  constexpr u32 PER_GROUP = sizeof(PhiloxGroup) / sizeof(T);
  Pack<T, N> values;
  PhiloxGroup words;
#pragma unroll
  for (int i = 0; i < N; i++) {
    u64 at = positions[i], group = first_group[0] + at / PER_GROUP;
    if (i % PER_GROUP == 0)
      words = philox(seed[0], group);
    else if ((at ^ positions[i - 1]) >= PER_GROUP)
      words = call_philox(seed[0], group);
    if constexpr (is_same<T, f32>) values[i] = random_f32(words, at);
    if constexpr (is_same<T, f64>) values[i] = random_f64(words, at);
    if constexpr (is_same<T, i64>) values[i] = random_i64(words, at);
  }
  return values;
}

struct OP_SCALE_BELOW {
  static DEVICE i64 of(i64 bits, i64 n) { return scale_below(bits, n); }
};

struct OP_SHUFFLE {
  static __device__ __noinline__ i64 of(i64 position, i64 key, i64 n) {
    return finish_walk(start_walk(position, key, n), key, n);
  }
};
