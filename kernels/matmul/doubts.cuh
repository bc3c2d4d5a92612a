// The sums of one thread that a guard has not accepted.
#pragma once
#include "values.cuh"

// Bit i marks sum i.
template <int N> struct Doubts {
  static constexpr int WORDS = (N + 31) / 32;
  u32 words[WORDS];

  DEVICE void add(int i) { words[i / 32] |= 1u << i % 32; }
  DEVICE void remove(int i) { words[i / 32] &= ~(1u << i % 32); }
  template <class Body> DEVICE void for_each(Body body) {
#pragma unroll 1
    for (int word = 0; word < WORDS; word++) {
#pragma unroll 1
      for (u32 bits = words[word]; bits; bits &= bits - 1) body(32 * word + __ffs(bits) - 1);
    }
  }
  // Sixteen from a multiple of 16 on.
  DEVICE u32 sixteen(int first) const { return words[first / 32] >> first % 32 & 0xffff; }
  // Those from `first` up to `end`, or to the end of its word.
  DEVICE u32 from(u32 first, u32 end) const {
    u32 word = 0;
#pragma unroll
    for (int i = 0; i < WORDS; i++) word |= first / 32 == i ? words[i] : 0;
    return word >> first % 32 & (end - first < 32 ? (1u << end - first) - 1 : ~0u);
  }
  DEVICE bool any() const {
    u32 any = 0;
#pragma unroll
    for (u32 word : words) any |= word;
    return any;
  }
  DEVICE u32 count() const {
    u32 count = 0;
#pragma unroll
    for (u32 word : words) count += __popc(word);
    return count;
  }
};
