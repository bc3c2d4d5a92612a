// A partial result that one block leaves in global memory for others, while they all run.
#pragma once
#include "steps/partial.cuh"

// Each word has its own flag, so that no fence is needed. The memory starts as zeros.
template <class Partial> union Post {
  static constexpr int WORDS = sizeof(Partial) / 4;
  Partial partial;
  u32 words[WORDS];

  DEVICE void write(u64 *to) const {
#pragma unroll
    for (int i = 0; i < WORDS; i++)
      asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to + i), "l"(1ull << 32 | words[i]));
  }

  DEVICE bool try_read(const u64 *from) {
    bool is_ready = true;
#pragma unroll
    for (int i = 0; i < WORDS; i++) {
      u64 word;
      asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from + i));
      words[i] = word;
      is_ready &= word >> 32;
    }
    return is_ready;
  }
};

// The total of `count` posts that are `pitch` words apart. READERS neighbouring lanes share them,
// up to EACH for each, and whole warps call it together.
template <class Partial, u32 READERS, u32 EACH>
DEVICE Partial await_posts(const u64 *posts, u64 pitch, u32 count) {
  Post<Partial> found[EACH];
  for (bool is_ready = false; !__all_sync(ALL_LANES, is_ready);) {
    is_ready = true;
#pragma unroll
    for (u32 i = 0; i < EACH; i++) {
      u32 which = i * READERS + threadIdx.x % READERS;
      found[i].partial = Partial::identity();
      if (which < count) is_ready &= found[i].try_read(posts + which * pitch);
    }
  }
  Partial total = found[0].partial;
#pragma unroll
  for (u32 i = 1; i < EACH; i++) total.merge(found[i].partial);
  merge_lanes<READERS - 1>(total);
  return total;
}
