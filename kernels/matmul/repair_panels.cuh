// Two ways for a warpgroup to recompute 64 rows by PANEL columns from the caller's own operands.
// Each thread brings four values of k from its two rows, which it keeps, and from every 32nd
// column, which it shares. Both leave their sums in wgmma's layout.
#pragma once
#include "matmul/guard.cuh"

constexpr int REPAIR_DEPTH = 16, MAX_REPAIR_PANEL = 128;

// Walks along k, REPAIR_DEPTH at a time, with four neighbours from each of several lines. Lines
// past the last repeat it, as their sums go unused.
template <int LINES, int LINE_STEP> struct RunReader {
  using Run = AlignedArray<f32, 4>;
  const f32 *next[LINES];
  i64 k_stride;
  int k_left;
  bool is_aligned;
  Run runs[LINES];

  DEVICE RunReader(const Matrix<f32> &matrix, i64 line, i64 k)
      : k_stride(matrix.k_stride), k_left(matrix.k_end - k) {
    is_aligned = k_stride == 1 && ((u64)matrix.data | matrix.line_stride * sizeof(f32)) % 16 == 0;
#pragma unroll
    for (int i = 0; i < LINES; i++)
      next[i] = matrix.address(min(line + i * LINE_STEP, matrix.lines - 1), k);
    advance();
  }

  DEVICE void advance() {
    if (is_aligned && k_left >= 4) {
#pragma unroll
      for (int i = 0; i < LINES; i++) runs[i] = *(const Run *)next[i];
    } else {
#pragma unroll
      for (int i = 0; i < 4 * LINES; i++)
        runs[i % LINES].elements[i / LINES] =
            i / LINES < k_left ? next[i % LINES][i / LINES * k_stride] : 0;
    }
#pragma unroll
    for (const f32 *&run : next) run += REPAIR_DEPTH * k_stride;
    k_left -= REPAIR_DEPTH;
  }
};

DEVICE u32 thread_in_warpgroup() { return threadIdx.x % WARPGROUP; }

DEVICE RunReader<2, 8> read_rows(const SumSources &from) {
  return {from.rows, from.job.row + from.row, from.first_k + threadIdx.x % 4 * 4};
}
template <int COLUMNS>
DEVICE RunReader<COLUMNS / 32, 32> read_columns(const SumSources &from, int first) {
  return {from.columns, from.job.column + first + thread_in_warpgroup() / 4,
          from.first_k + threadIdx.x % 4 * 4};
}

using F64Panel = AlignedArray<f64, 2>[2][MAX_REPAIR_PANEL * REPAIR_DEPTH / 4];

// On the f64 tensor cores, which are as fast as f32 FMAs at their best, and take any values.
template <int PANEL>
DEVICE void multiply_in_f64(const SumSources &from, int first_column, F64Panel &shared, f32 *sums) {
  auto rows = read_rows(from);
  auto columns = read_columns<PANEL>(from, first_column);
  f64 accum[PANEL / 2] = {};
#pragma unroll 1
  for (int left = from.length(); left > 0; left -= REPAIR_DEPTH) {
    f64 a[2][4];
#pragma unroll
    for (int i = 0; i < 8; i++) a[i / 4][i % 4] = rows.runs[i / 4].elements[i % 4];
#pragma unroll
    for (int i = 0; i < PANEL / 32; i++) {
      const f32 *run = columns.runs[i].elements;
      shared[0][i * WARPGROUP + thread_in_warpgroup()] = {run[0], run[1]};
      shared[1][i * WARPGROUP + thread_in_warpgroup()] = {run[2], run[3]};
    }
    rows.advance(), columns.advance();
    warpgroup_sync();
#pragma unroll
    for (int i = 0; i < PANEL / 8; i++) {
      auto front = shared[0][32 * i + lane_index()], back = shared[1][32 * i + lane_index()];
      mma_f64(accum + 4 * i, a, front.elements, back.elements);
    }
    warpgroup_sync();
  }
#pragma unroll
  for (int i = 0; i < PANEL / 2; i++) sums[i] = accum[i];
}

// Takes a finite line's largest magnitude below 2^48, so that no sum of products overflows.
DEVICE f32 tf32_scale(f32 top) { return fminf(Scale(top).up * 0x1p33f, 0x1p126f); }

// Divides by two such scales, in two even steps, so that only the result can be out of range.
DEVICE f32 tf32_unscaled(f32 sum, f32 row_scale, f32 column_scale) {
  int exponents =
      4 * 127 - (__float_as_int(row_scale) >> 23) - (__float_as_int(column_scale) >> 23);
  return sum * __int_as_float(exponents >> 1 << 23) * __int_as_float(exponents + 1 >> 1 << 23);
}

// Splits values into two tf32, which have f32's range of exponents.
struct Tf32Splitter {
  static constexpr f32 FAINT = 0x1p-45f; // no product of larger values loses bits to underflow
  u32 least = ~0u;

  // Scaling down may flush a value to zero, where it would go unnoticed.
  DEVICE f32 scale_for(f32 top) {
    if (tf32_scale(top) < 1) least = 0;
    return tf32_scale(top);
  }
  DEVICE void split(f32 scaled, u32 &hi, u32 &lo) {
    // Veltkamp's splitting rounds to 11 bits. The tensor cores ignore any further bit of lo.
    f32 spread = fmaf(scaled, 0x1p13f, scaled), rounded = spread - (spread - scaled);
    hi = __float_as_uint(rounded), lo = __float_as_uint(scaled - rounded);
    least = min(least, magnitude_rank(scaled));
  }
  DEVICE bool met_faint_value() const { return least < magnitude_rank(FAINT); }
};

// A row of 128 bytes for each column, under wgmma's swizzle: its high halves, then its low ones.
using Tf32Panel = u32[MAX_REPAIR_PANEL][2 * REPAIR_DEPTH];

// As hi * hi + hi * lo + lo * hi in tf32, which is faster. The sums, added to `accum`, keep their
// lines' scales. Returns whether the warpgroup met a faint value.
template <int PANEL>
DEVICE bool multiply_in_tf32(const SumSources &from, int first_column, const f32 (&row_tops)[2],
                             Tf32Panel &shared, f32 (&accum)[PANEL / 2]) {
  constexpr int LINES = PANEL / 32, ROW_BYTES = sizeof shared[0];
  u32 column = thread_in_warpgroup() / 4;
  auto row_reader = read_rows(from);
  auto column_reader = read_columns<PANEL>(from, first_column);
  Tf32Splitter splitter;
  f32 row_scales[] = {splitter.scale_for(row_tops[0]), splitter.scale_for(row_tops[1])},
      column_scales[LINES];
#pragma unroll
  for (int i = 0; i < LINES; i++)
    column_scales[i] = splitter.scale_for(from.column_facts[first_column + column + 32 * i].top);
  // The readers stay a step ahead of these scaled values.
  f32 rows[8], columns[4 * LINES];
  auto advance = [&] {
#pragma unroll
    for (int i = 0; i < 8; i++)
      rows[i] = row_reader.runs[i % 2].elements[i / 2] * row_scales[i % 2];
#pragma unroll
    for (int i = 0; i < 4 * LINES; i++)
      columns[i] = column_reader.runs[i % LINES].elements[i / LINES] * column_scales[i % LINES];
    pin(rows), pin(columns);
    row_reader.advance(), column_reader.advance();
  };
  advance();
  u32 place = shared_address(shared) + column * ROW_BYTES + column % 8 * 16 + threadIdx.x % 4 * 4;
  u64 b_hi = matrix_descriptor(shared_address(shared)), b_lo = advanced(b_hi, ROW_BYTES / 2);
  f32 part[PANEL / 2] = {};
#pragma unroll 1
  for (int left = from.length(); left > 0; left -= REPAIR_DEPTH) {
    asm volatile("" : "+r"(place)); // or each address would take a register
    // wgmma wants every fourth value of k from a thread, so the columns are stored in that order.
#pragma unroll
    for (int i = 0; i < 4 * LINES; i++) {
      int line = i % LINES, k = i / LINES;
      auto chunk = [&](int c) -> u32 & {
        return *from_shared<u32>((place ^ 16 * c) + 32 * line * ROW_BYTES);
      };
      splitter.split(columns[i], chunk(k), chunk(4 + k));
    }
    u32 hi[8], lo[8];
#pragma unroll
    for (int i = 0; i < 8; i++) splitter.split(rows[i], hi[i], lo[i]);
    pin(hi), pin(lo), pin(part);
    fence_async_proxy();
    warpgroup_sync();
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 2; i++) {
      wgmma_tf32(part, lo + 4 * i, advanced(b_hi, 32 * i), i > 0);
      wgmma_tf32(part, hi + 4 * i, advanced(b_lo, 32 * i), true);
    }
#pragma unroll
    for (int i = 0; i < 2; i++) wgmma_tf32(part, hi + 4 * i, advanced(b_hi, 32 * i), true);
    wgmma_commit();
    advance();
    wgmma_wait<0>();
    pin(part);
    warpgroup_sync();
#pragma unroll
    for (int i = 0; i < PANEL / 2; i++) accum[i] += part[i];
  }
  return warpgroup_sync(splitter.met_faint_value());
}
