// Recomputes, from the caller's own operands, the sums that the guard does not accept: one by one
// in f64 if they are few, and otherwise a panel at a time, in tf32 and then if need be in f64.
#pragma once
#include "matmul/repair_panels.cuh"

constexpr int MAX_SINGLE_REPAIRS = 256;

// A warpgroup's subtiles, borrowed.
union RepairMemory {
  struct {
    u32 warp_counts[4], warp_zones[4];
    ushort2 places[MAX_SINGLE_REPAIRS];
    f64 by_warp[MAX_SINGLE_REPAIRS][4];
  } singles;
  F64Panel f64_panel;
  Tf32Panel tf32_panel;
};

// One warpgroup's repairs to N sums a thread, which wait in local memory.
template <int N> struct Repair : SumSources {
  static constexpr int PANEL = 2 * N > MAX_REPAIR_PANEL ? N : 2 * N; // columns recomputed at once
  static constexpr int STRETCH = 512;
  Doubts<N> &doubts;
  f32 (&sums)[N];
  RepairMemory &memory;
  u32 first, count; // the number of the thread's first doubt, and how many the warpgroup has

  static DEVICE int warp() { return threadIdx.x / 32 % 4; }

  // Returns how many multiply-adds were in doubt. `row_zones` are occupied in the thread's rows.
  DEVICE u64 run(const f32 (&row_tops)[2], u32 row_zones, u32 zone_shift, bool has_infinity) {
    has_infinity = warpgroup_sync(has_infinity);
    number_doubts();
    if (!warpgroup_sync(count > 0)) return 0;
    if (!has_infinity) trim_zeros(row_zones, zone_shift);
    u64 repaired = (u64)count * length();
    if (warpgroup_sync(count > most_singles() && !has_infinity)) {
      recompute_in_tf32(row_tops);
      number_doubts();
    }
    if (warpgroup_sync(count > most_singles()))
      for_each_doubted_panel([&](int i, int column) {
        multiply_in_f64<PANEL>(*this, column, memory.f64_panel, sums + i);
      });
    else if (count)
      recompute_singles();
    warpgroup_sync();
    return repaired;
  }

  // Numbering the doubts by thread keeps the order of every sum fixed.
  DEVICE void number_doubts() {
    u32 mine = doubts.count();
    first = mine, count = 0;
    for (int distance = 1; distance < 32; distance *= 2) {
      u32 before = __shfl_up_sync(ALL_LANES, first, distance);
      if (lane_index() >= distance) first += before;
    }
    if (lane_index() == 31) memory.singles.warp_counts[warp()] = first;
    first -= mine;
    warpgroup_sync();
    for (int other = 0; other < 4; other++) {
      if (other == warp()) first += count;
      count += memory.singles.warp_counts[other];
    }
  }

  // Calls body(i, column) with the first sum and the first column of each.
  template <class Body> DEVICE void for_each_doubted_panel(Body body) {
#pragma unroll 1
    for (int i = 0; i < N; i += PANEL / 2) {
      u32 doubted = 0;
#pragma unroll
      for (int j = i; j < i + PANEL / 2; j += 16) doubted |= doubts.sixteen(j);
      if (warpgroup_sync(doubted)) body(i, 2 * i);
    }
  }

  DEVICE void recompute_in_tf32(const f32 (&row_tops)[2]) {
    for_each_doubted_panel([&](int begin, int column) {
      f32 accum[PANEL / 2] = {};
      bool faint = multiply_in_tf32<PANEL>(*this, column, row_tops, memory.tf32_panel, accum);
      f32 limit = faint ? length() * 0x1p-48f : 0;
      const LineFacts *facts = column_facts + column + fragment_column(0, lane_index());
#pragma unroll
      for (int first = 0; first < PANEL / 2; first += 16) {
        u32 settled = doubts.sixteen(begin + first);
#pragma unroll
        for (int j = first; j < first + 16; j++) {
          f32 sum = tf32_unscaled(accum[j], tf32_scale(row_tops[fragment_half(j)]),
                                  tf32_scale(facts[fragment_column(j, 0)].top));
          if (fabsf(accum[j]) < limit) settled &= ~(1 << j % 16);
          if (settled & 1 << j % 16) sums[begin + j] = sum;
        }
        doubts.words[(begin + first) / 32] &= ~(settled << (begin + first) % 32);
      }
    });
  }

  // Leaves out the ends of k in which the doubted rows or the tile's columns are all zero.
  DEVICE void trim_zeros(u32 row_zones, u32 zone_shift) {
    u32 column_zones = 0, zones = 0;
#pragma unroll
    for (int first = 0; first < 2 * N; first += 32)
      column_zones |= column_facts[first + lane_index()].occupied;
    u32 shared = __reduce_or_sync(ALL_LANES, row_zones) & __reduce_or_sync(ALL_LANES, column_zones);
    if (lane_index() == 0) memory.singles.warp_zones[warp()] = shared;
    warpgroup_sync();
    for (u32 of_warp : memory.singles.warp_zones) zones |= of_warp;
    zones = __shfl_sync(ALL_LANES, zones, 0);
    if (!zones) return;
    first_k = max(first_k, (__ffs(zones) - 1 << zone_shift) * BLOCK_K);
    rows.k_end = columns.k_end = min(rows.k_end, (i64)(32 - __clz(zones) << zone_shift) * BLOCK_K);
  }

  // As many as take about as long as recomputing everything in f64. A single output costs at least
  // a trip to memory, and much more if each of its values comes in a sector of its own.
  DEVICE u32 most_singles() const {
    u32 by_trips = 2 * N * min((length() + BLOCK_K - 1) / BLOCK_K, 32) / 32;
    u32 scattered_factors = (rows.k_stride > 1) + (columns.k_stride > 1);
    return min(by_trips, scattered_factors ? N / 2 / scattered_factors : 2 * N);
  }

  DEVICE void recompute_singles() {
    auto &singles = memory.singles;
    u32 entry = first;
    doubts.for_each([&](int i) {
      singles.places[entry++] =
          make_ushort2(row + 8 * fragment_half(i), fragment_column(i, lane_index()));
    });
    for (entry = lane_index(); entry < count; entry += 32) singles.by_warp[entry][warp()] = 0;
    warpgroup_sync();
    // Every output takes its turn at one stretch of k before any goes on to the next, so that
    // those that share cache lines find them in L2.
    entry = warp();
#pragma unroll 1
    for (int k = first_k;; entry += 4) {
      for (; entry >= count; entry -= count) k += STRETCH;
      if (k >= rows.k_end) break;
      ushort2 place = singles.places[entry];
      f64 part = dot_stretch(job.row + place.x, job.column + place.y, k);
      if (lane_index() == 0) singles.by_warp[entry][warp()] += part;
    }
    warpgroup_sync();
    entry = first;
    doubts.for_each([&](int i) {
      const f64 *parts = singles.by_warp[entry++];
      sums[i] = parts[0] + parts[1] + parts[2] + parts[3];
    });
  }

  // A warp's sum over STRETCH values of k.
  DEVICE f64 dot_stretch(int at_row, int at_column, int k) const {
    k += lane_index();
    const f32 *a = rows.data + at_row * rows.line_stride + k * rows.k_stride;
    const f32 *b = columns.data + at_column * columns.line_stride + k * columns.k_stride;
    int left = rows.k_end - k;
    f32 x[STRETCH / 32], y[STRETCH / 32];
#pragma unroll
    for (int i = 0; i < STRETCH / 32; i++, a += 32 * rows.k_stride, b += 32 * columns.k_stride) {
      x[i] = 32 * i < left ? *a : 0;
      y[i] = 32 * i < left ? *b : 0;
    }
    f64 sum = 0;
#pragma unroll
    for (int i = 0; i < STRETCH / 32; i++) sum = fma((f64)x[i], (f64)y[i], sum);
    for (int distance = 16; distance; distance /= 2)
      sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
  }
};
