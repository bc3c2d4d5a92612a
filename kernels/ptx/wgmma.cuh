// PTX for the tensor cores. A warp holds 16 rows of the accumulator: lane 4g + t has, of each 8
// columns, 2t and 2t + 1 of row g and then the same of row g + 8.
#pragma once
#include "values.cuh"

DEVICE constexpr int fragment_half(int i) { return i / 2 % 2; }
DEVICE constexpr u32 fragment_column(u32 i, u32 lane) { return i / 4 * 8 + lane % 4 * 2 + i % 2; }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// The compiler does not know that wgmma is asynchronous: this keeps other uses of its registers
// on their side of a fence or a wait.
template <class T, int N> DEVICE void pin(T (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; i++) {
    if constexpr (is_same<T, f32>)
      asm volatile("" : "+f"(registers[i])::"memory");
    else
      asm volatile("" : "+r"(registers[i])::"memory");
  }
}

// Describes 16-bit values under the 128-byte swizzle: groups of 8 rows lie 1 KiB apart and, where
// a row runs across lines rather than along k, groups of 64 lines lie `box_bytes` apart.
DEVICE u64 matrix_descriptor(u32 address, u32 box_bytes = 8192) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, ROW_GROUPS = 1024 / 16;
  return SWIZZLE_128 | ROW_GROUPS << 32 | box_bytes / 16 << 16 | (address & 0x3ffff) / 16;
}
// Describes lines of 16 bytes that lie side by side, with no swizzle. Their next 8 values of k are
// `k_bytes` further on. Joined in C++, the words would take a 64-bit addition for each `offset`.
DEVICE u64 plain_descriptor(u32 address, u32 offset, u32 k_bytes) {
  constexpr u32 ROW_GROUPS = 128 / 16;
  u64 descriptor;
  asm("mov.b64 %0, {%1, %2};"
      : "=l"(descriptor)
      : "r"(address / 16 + ((k_bytes / 16 << 16) + offset / 16)), "n"(ROW_GROUPS));
  return descriptor;
}
DEVICE u64 advanced(u64 descriptor, u32 bytes) {
  return descriptor >> 32 << 32 | ((u32)descriptor + bytes / 16);
}

// Inline PTX has to name each register, and to number its inputs from where the accumulator ends.
// clang-format off
#define NAMES_4 "%0,%1,%2,%3"
#define NAMES_8 NAMES_4 ",%4,%5,%6,%7"
#define NAMES_12 NAMES_8 ",%8,%9,%10,%11"
#define NAMES_16 NAMES_12 ",%12,%13,%14,%15"
#define NAMES_24 NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_32 NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_48 \
  NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_64 \
  NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_96 \
  NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
  ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_128 \
  NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
  ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define FOUR_FROM(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN_FROM(i) FOUR_FROM(i), FOUR_FROM(i + 4), FOUR_FROM(i + 8), FOUR_FROM(i + 12)
#define ACCUM_4 FOUR_FROM(0)
#define ACCUM_8 ACCUM_4, FOUR_FROM(4)
#define ACCUM_12 ACCUM_8, FOUR_FROM(8)
#define ACCUM_16 SIXTEEN_FROM(0)
#define ACCUM_24 ACCUM_16, FOUR_FROM(16), FOUR_FROM(20)
#define ACCUM_32 ACCUM_16, SIXTEEN_FROM(16)
#define ACCUM_48 ACCUM_32, SIXTEEN_FROM(32)
#define ACCUM_64 ACCUM_48, SIXTEEN_FROM(48)
#define ACCUM_96 ACCUM_64, SIXTEEN_FROM(64), SIXTEEN_FROM(80)
#define ACCUM_128 ACCUM_96, SIXTEEN_FROM(96), SIXTEEN_FROM(112)

#define WGMMA(SHAPE, COUNT, TYPE, ADD, OPERANDS, ...)                                              \
  if constexpr (N == COUNT)                                                                        \
    asm volatile("{ .reg .pred add; setp.ne.u32 add, " ADD ", 0;"                                  \
                 "  wgmma.mma_async.sync.aligned.m64" #SHAPE ".f32." TYPE "." TYPE                 \
                 "  {" NAMES_##COUNT "}, " OPERANDS "; }"                                          \
                 : ACCUM_##COUNT : "r"((u32)add), __VA_ARGS__)
#define FROM_SHARED "l"(a), "l"(b), "n"((int)!A_K_MAJOR), "n"((int)!B_K_MAJOR)
#define WGMMA_FROM_SHARED(TYPE)                                                                    \
  WGMMA(n64k16, 32, TYPE, "%32", "%33, %34, add, 1, 1, %35, %36", FROM_SHARED);                    \
  WGMMA(n128k16, 64, TYPE, "%64", "%65, %66, add, 1, 1, %67, %68", FROM_SHARED);                   \
  WGMMA(n192k16, 96, TYPE, "%96", "%97, %98, add, 1, 1, %99, %100", FROM_SHARED);                  \
  WGMMA(n256k16, 128, TYPE, "%128", "%129, %130, add, 1, 1, %131, %132", FROM_SHARED)
#define FROM_REGISTERS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b)
#define WGMMA_FROM_REGISTERS(TYPE)                                                                 \
  WGMMA(n8k16, 4, TYPE, "%4", "{%5, %6, %7, %8}, %9, add, 1, 1, 0", FROM_REGISTERS);               \
  WGMMA(n16k16, 8, TYPE, "%8", "{%9, %10, %11, %12}, %13, add, 1, 1, 0", FROM_REGISTERS);          \
  WGMMA(n24k16, 12, TYPE, "%12", "{%13, %14, %15, %16}, %17, add, 1, 1, 0", FROM_REGISTERS);       \
  WGMMA(n32k16, 16, TYPE, "%16", "{%17, %18, %19, %20}, %21, add, 1, 1, 0", FROM_REGISTERS);       \
  WGMMA(n48k16, 24, TYPE, "%24", "{%25, %26, %27, %28}, %29, add, 1, 1, 0", FROM_REGISTERS);       \
  WGMMA(n64k16, 32, TYPE, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, 0", FROM_REGISTERS);       \
  WGMMA(n96k16, 48, TYPE, "%48", "{%49, %50, %51, %52}, %53, add, 1, 1, 0", FROM_REGISTERS);       \
  WGMMA(n128k16, 64, TYPE, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, 0", FROM_REGISTERS)
#define WGMMA_TRANSPOSED(TYPE)                                                                     \
  WGMMA(n64k16, 32, TYPE, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, 1", FROM_REGISTERS);       \
  WGMMA(n128k16, 64, TYPE, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, 1", FROM_REGISTERS);      \
  WGMMA(n192k16, 96, TYPE, "%96", "{%97, %98, %99, %100}, %101, add, 1, 1, 1", FROM_REGISTERS);    \
  WGMMA(n256k16, 128, TYPE, "%128", "{%129, %130, %131, %132}, %133, add, 1, 1, 1", FROM_REGISTERS)
// clang-format on

// d = a * b, or d += a * b, over 16 values of k, with both factors in shared memory.
template <class T, bool A_K_MAJOR, bool B_K_MAJOR, int N>
DEVICE void wgmma(f32 (&d)[N], u64 a, u64 b, bool add) {
  if constexpr (is_same<T, f16>) {
    WGMMA_FROM_SHARED("f16");
  } else {
    WGMMA_FROM_SHARED("bf16");
  }
}

// The same with a in registers, laid out as an accumulator of 16 columns is.
template <class T = f16, int N> DEVICE void wgmma(f32 (&d)[N], const u32 *a, u64 b, bool add) {
  if constexpr (is_same<T, f16>) {
    WGMMA_FROM_REGISTERS("f16");
  } else {
    WGMMA_FROM_REGISTERS("bf16");
  }
}

// The same in tf32, over 8 values of k. Lane 4g + t brings value t of rows g and g + 8, and then
// value t + 4 of each.
template <int N> DEVICE void wgmma_tf32(f32 (&d)[N], const u32 *a, u64 b, bool add) {
  WGMMA(n64k8, 32, "tf32", "%32", "{%33, %34, %35, %36}, %37, add, 1, 1", FROM_REGISTERS);
  WGMMA(n96k8, 48, "tf32", "%48", "{%49, %50, %51, %52}, %53, add, 1, 1", FROM_REGISTERS);
  WGMMA(n128k8, 64, "tf32", "%64", "{%65, %66, %67, %68}, %69, add, 1, 1", FROM_REGISTERS);
}

// One warp's d += a * b in f64, over 16 rows, 8 columns and 16 values of k. Lane 4g + t brings the
// same four values of k from rows g and g + 8 of a and from column g of b.
DEVICE void mma_f64(f64 *d, const f64 (&a)[2][4], const f64 (&b_front)[2], const f64 (&b_back)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3},"
      " {%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0][0]), "d"(a[1][0]), "d"(a[0][1]), "d"(a[1][1]), "d"(a[0][2]), "d"(a[1][2]),
        "d"(a[0][3]), "d"(a[1][3]), "d"(b_front[0]), "d"(b_front[1]), "d"(b_back[0]),
        "d"(b_back[1]));
}

// wgmma with a in registers, and the rows of b running across lines.
template <class T, int N> DEVICE void wgmma_transposed(f32 (&d)[N], const u32 *a, u64 b, bool add) {
  if constexpr (is_same<T, f16>) {
    WGMMA_TRANSPOSED("f16");
  } else {
    WGMMA_TRANSPOSED("bf16");
  }
}
