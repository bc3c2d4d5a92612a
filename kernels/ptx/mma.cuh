// PTX for a single warp's tensor-core products of 16-bit values, from sm_80 on.
#pragma once
#include "values.cuh"

// Four matrices of 8 by 8, whose rows of 16 bytes the lanes point to in turn.
DEVICE void ldmatrix(u32 (&to)[4], u32 address, bool transposed) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0;"
               "  @p ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               "  @!p ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4]; }"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address), "r"((u32)transposed)
               : "memory");
}

// Adds the product of 16 by 16 and 16 by 8 values to the four accumulators of each lane.
template <class T> DEVICE void mma(f32 *accum, const u32 (&a)[4], u32 b_low, u32 b_high) {
#define MMA(type)                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32"                                \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                           \
      : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (is_same<T, f16>)
    MMA("f16");
  else
    MMA("bf16");
#undef MMA
}
