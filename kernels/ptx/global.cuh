// PTX for global memory, by 64-bit address.
#pragma once
#include "values.cuh"

// Not by a pointer made from the address: NVRTC 13.0 may never finish inferring its memory space.
template <class T> DEVICE T load_global(u64 address) {
  u32 words[(sizeof(T) + 3) / 4];
  if constexpr (sizeof(T) == 1)
    asm volatile("ld.global.u8 %0, [%1];" : "=r"(*words) : "l"(address));
  if constexpr (sizeof(T) == 2)
    asm volatile("ld.global.u16 %0, [%1];" : "=r"(*words) : "l"(address));
  if constexpr (sizeof(T) == 4)
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(*words) : "l"(address));
  if constexpr (sizeof(T) == 8)
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(address));
  if constexpr (sizeof(T) >= 16) {
#pragma unroll
    for (int i = 0; i < sizeof(T) / 4; i += 4)
      asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[i]), "=r"(words[i + 1]), "=r"(words[i + 2]), "=r"(words[i + 3])
                   : "l"(address + 4 * i));
  }
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

DEVICE void prefetch_to_l2(u64 address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// One instruction, which the compiler would otherwise regroup into several of 64 bits.
DEVICE u64 advance(u64 address, i32 count, i32 bytes) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(address) : "r"(count), "r"(bytes));
  return address;
}
DEVICE u64 advance(u64 address, i64 count, i64 bytes) { return address + count * bytes; }

// A store that never becomes a branch. One that STREAMS is the first to leave the L2 cache.
template <bool STREAMS, class T> DEVICE void store_if(bool is_wanted, u64 address, const T &value) {
  u32 words[(sizeof value + 3) / 4] = {};
  memcpy(words, &value, sizeof value);
#define STORE_WITH(hint, rest, ...)                                                                \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global" hint rest                      \
               "; }" ::"r"((u32)is_wanted),                                                        \
               __VA_ARGS__)
#define STORE(...)                                                                                 \
  do {                                                                                             \
    if constexpr (STREAMS)                                                                         \
      STORE_WITH(".cs", __VA_ARGS__);                                                              \
    else                                                                                           \
      STORE_WITH("", __VA_ARGS__);                                                                 \
  } while (0)
  if constexpr (sizeof value == 1) STORE(".b8 [%1], %2", "l"(address), "r"(words[0]));
  if constexpr (sizeof value == 2) STORE(".b16 [%1], %2", "l"(address), "r"(words[0]));
  if constexpr (sizeof value == 4) STORE(".b32 [%1], %2", "l"(address), "r"(words[0]));
  if constexpr (sizeof value == 8)
    STORE(".v2.b32 [%1], {%2, %3}", "l"(address), "r"(words[0]), "r"(words[1]));
  if constexpr (sizeof value >= 16) {
#pragma unroll
    for (int i = 0; i < sizeof value / 4; i += 4)
      STORE(".v4.b32 [%1], {%2, %3, %4, %5}", "l"(address + 4 * i), "r"(words[i]),
            "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3]));
  }
#undef STORE
#undef STORE_WITH
}
