// Recomputes, in f64 and from the caller's own operands, the sums that the guard does not accept.
#pragma once
#include "matmul/schedule.cuh"
#include "matmul/wgmma.cuh"

constexpr int MAX_SINGLE_REPAIRS = 256, REPAIR_DEPTH = 16;

// A warpgroup's staging memory, borrowed.
union RepairMemory {
  struct {
    u32 count;
    ushort2 places[MAX_SINGLE_REPAIRS];
    f64 by_warp[MAX_SINGLE_REPAIRS][4];
  } singles;
  Vector<f32, 4> panel[2][MAX_PANEL * REPAIR_DEPTH / 4];
};

// One warpgroup's repairs to N sums a thread, which lie in rows `row` and `row + 8` of the tile.
template <int N, int PANEL> struct Repair {
  static constexpr int WORDS = N / 32;
  const Job &job;
  int row;
  Matrix<f32> rows, columns;
  RepairMemory &memory;

  DEVICE i64 first_k() const { return (i64)job.first_block * BLOCK_K; }

  // Bit i of `doubts` marks sums[i].
  DEVICE void run(const u32 (&doubts)[WORDS], f32 (&sums)[N]) {
    u32 mine = 0;
#pragma unroll
    for (int word = 0; word < WORDS; word++) mine += __popc(doubts[word]);
    if (threadIdx.x % WARPGROUP == 0) memory.singles.count = 0;
    warpgroup_sync();
    u32 first = mine ? atomicAdd(&memory.singles.count, mine) : 0;
    // A single output costs a trip to memory for each 2048 values of k, and at least one.
    u32 worthwhile = 2 * N * min(job.end_block - job.first_block, 32) / 32;
    if (warpgroup_sync(first + mine > worthwhile))
      recompute_all(sums);
    else
      recompute_singles(doubts, first, sums);
    warpgroup_sync();
  }

  DEVICE void recompute_singles(const u32 (&doubts)[WORDS], u32 first, f32 (&sums)[N]) {
    auto &singles = memory.singles;
    u32 entry = first;
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
      for (u32 bits = doubts[word]; bits; bits &= bits - 1) {
        int i = 32 * word + __ffs(bits) - 1;
        singles.places[entry++] =
            make_ushort2(row + 8 * fragment_half(i), fragment_column(i, lane_index()));
      }
    }
    warpgroup_sync();
#pragma unroll 1
    for (entry = 0; entry < singles.count; entry++) {
      ushort2 place = singles.places[entry];
      f64 part = share_of_dot_product(job.row + place.x, job.column + place.y);
      if (lane_index() == 0) singles.by_warp[entry][threadIdx.x / 32 % 4] = part;
    }
    warpgroup_sync();
    entry = first;
#pragma unroll
    for (int word = 0; word < WORDS; word++) {
      for (u32 bits = doubts[word]; bits; bits &= bits - 1) {
        const f64 *parts = singles.by_warp[entry++];
        f32 sum = parts[0] + parts[1] + parts[2] + parts[3];
#pragma unroll
        for (int i = 0; i < 32; i++)
          if (bits & -bits & 1u << i) sums[32 * word + i] = sum;
      }
    }
  }

  // This warp's quarter of one output.
  DEVICE f64 share_of_dot_product(int at_row, int at_column) const {
    constexpr int IN_FLIGHT = 16;
    if (at_row >= rows.lines || at_column >= columns.lines) return 0;
    i64 k = first_k() + threadIdx.x % WARPGROUP;
    const f32 *a = rows.data + at_row * rows.line_stride + k * rows.k_stride;
    const f32 *b = columns.data + at_column * columns.line_stride + k * columns.k_stride;
    f64 sum = 0;
#pragma unroll 1
    for (int left = rows.k_end - k; left > 0; left -= IN_FLIGHT * WARPGROUP) {
      f32 x[IN_FLIGHT], y[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) {
        x[i] = i * WARPGROUP < left ? *a : 0;
        y[i] = i * WARPGROUP < left ? *b : 0;
        a += WARPGROUP * rows.k_stride, b += WARPGROUP * columns.k_stride;
      }
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) sum = fma((f64)x[i], (f64)y[i], sum);
    }
    for (int distance = 16; distance; distance /= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
  }

  // The f64 tensor cores are as fast as f32 FMAs at their best, and leave their sums in wgmma's
  // layout.
  DEVICE void recompute_all(f32 (&sums)[N]) {
    f32 finished[N]; // in local memory, which leaves the registers to one panel's f64 sums
#pragma unroll 1
    for (int panel = 0; panel < 2 * N / PANEL; panel++) {
      f64 exact[PANEL / 2] = {};
      multiply_panel(job.column + panel * PANEL, exact);
#pragma unroll
      for (int i = 0; i < PANEL / 2; i++) finished[panel * (PANEL / 2) + i] = exact[i];
    }
#pragma unroll
    for (int i = 0; i < N; i++) sums[i] = finished[i];
  }

  DEVICE void multiply_panel(int column, f64 (&exact)[PANEL / 2]) {
    int thread = threadIdx.x % WARPGROUP;
    Vector<f32, 4> next_rows[2], next_columns[PANEL / 32];
    auto fetch = [&](i64 k) {
      k += thread % 4 * 4;
#pragma unroll
      for (int i = 0; i < 2; i++) next_rows[i] = rows.run<4>(job.row + row + 8 * i, k);
#pragma unroll
      for (int i = 0; i < PANEL / 32; i++)
        next_columns[i] = columns.run<4>(column + 32 * i + thread / 4, k);
    };
    fetch(first_k());
    int buffer = 0;
#pragma unroll 1
    for (i64 k = first_k(); k < rows.k_end; k += REPAIR_DEPTH, buffer ^= 1) {
      Vector<f32, 4> *panel = memory.panel[buffer], upper = next_rows[0], lower = next_rows[1];
#pragma unroll
      for (int i = 0; i < PANEL / 32; i++) panel[i * WARPGROUP + thread] = next_columns[i];
      warpgroup_sync();
      fetch(k + REPAIR_DEPTH);
#pragma unroll
      for (int i = 0; i < PANEL / 8; i++) {
        Vector<f32, 4> b = panel[32 * i + lane_index()];
        mma_f64(exact + 4 * i, upper.elements, lower.elements, b.elements);
      }
    }
    warpgroup_sync();
  }
};
