// Splits f32 rows in registers as they come out of their pipeline, with a scale for each k-block.
#pragma once
#include "matmul/factor.cuh"
#include "matmul/split.cuh"

// A thread's share of a k-block, in the order in which wgmma takes it, and its two rows' scales.
struct Halves {
  u32 hi[16], lo[16];
  f32 down[2];
};

// One thread's work on `row` and `row + 8` of a tile, which it shares with three other lanes.
template <class Rows> struct RowSplitter {
  Rows &rows;
  const char *stages;
  u32 row;
  // For the guard. Each lossy value adds the square of its Scale::down to its row's entry; even
  // lanes keep the largest magnitude of the first row, and odd lanes of the second.
  f64 *losses;
  f32 largest = 0;

  // The block that has been read.
  f32 values[2][16], top[2];
  u32 stage;

  DEVICE void read_row(u32 half, f32 (&to)[16]) const {
    u32 k = threadIdx.x % 4 * 2;
    u32 first = Rows::K_MAJOR ? Rows::offset(k, row) : Rows::offset(row, k);
    first += stage * Rows::STAGE_BYTES; // here, or the compiler keeps a register for every address
    first = Rows::K_MAJOR ? first + half * 8 * SWIZZLE_BYTES : first ^ half * 8 * sizeof(f32);
#pragma unroll
    for (int i = 0; i < 16; i += 2) {
      if constexpr (Rows::K_MAJOR) {
        float2 pair = *(const float2 *)(stages + Rows::moved(first, 4 * i, 0));
        to[i] = pair.x, to[i + 1] = pair.y;
      } else {
        to[i] = *(const f32 *)(stages + Rows::moved(first, 0, 4 * i));
        to[i + 1] = *(const f32 *)(stages + Rows::moved(first, 0, 4 * i + 1));
      }
    }
  }

  // Past a job's last block this reads values that go unused, which saves a branch.
  DEVICE void read(bool exists) {
    stage = exists ? rows.acquire() : 0;
#pragma unroll
    for (int half = 0; half < 2; half++) read_row(half, values[half]);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const f32 *v = values[half];
      f32 even = fabsf(v[0]), odd = fabsf(v[1]);
#pragma unroll
      for (int i = 2; i < 16; i += 2)
        even = fmaxf(even, fabsf(v[i])), odd = fmaxf(odd, fabsf(v[i + 1]));
      top[half] = fmaxf(even, odd);
      top[half] = fmaxf(top[half], __shfl_xor_sync(ALL_LANES, top[half], 1));
      top[half] = fmaxf(top[half], __shfl_xor_sync(ALL_LANES, top[half], 2));
    }
  }

  DEVICE Halves split() {
    largest = fmaxf(largest, threadIdx.x % 2 ? top[1] : top[0]);
    Halves halves;
    Scale scales[] = {Scale(top[0]), Scale(top[1])};
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const f32 *pair = &values[i % 2][i / 2 * 2], up = scales[i % 2].up;
      split_pair(pair[0] * up, pair[1] * up, halves.hi[i], halves.lo[i]);
    }
    halves.down[0] = scales[0].down, halves.down[1] = scales[1].down;
    if (__any_sync(ALL_LANES, has_small_half(halves.hi))) record_losses();
    __syncwarp(); // one lane releases the stage for all, and a vote does not order their reads
    rows.release(stage);
    return halves;
  }

  // Reads the values again, so that they need not stay in registers for this rare case.
  DEVICE void record_losses() const {
#pragma unroll 1
    for (u32 half = 0; half < 2; half++) {
      f32 again[16];
      read_row(half, again);
      Scale scale(half ? top[1] : top[0]);
      if (!__any_sync(ALL_LANES, has_faint_value(again, scale))) continue;
      int lossy = count_lossy(again, scale);
      lossy += __shfl_xor_sync(ALL_LANES, lossy, 1);
      lossy += __shfl_xor_sync(ALL_LANES, lossy, 2);
      if (threadIdx.x % 4 == 0) losses[row + 8 * half] += (f64)lossy * scale.down * scale.down;
    }
  }
};
