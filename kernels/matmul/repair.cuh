// Recomputes, in f64 and from the caller's own operands, the sums that the guard does not accept.
#pragma once
#include "matmul/tile_schedule.cuh"
#include "ptx/wgmma.cuh"

constexpr int MAX_SINGLE_REPAIRS = 256, REPAIR_DEPTH = 16, MAX_REPAIR_PANEL = 128;

// A warpgroup's staging memory, borrowed.
union RepairMemory {
  struct {
    u32 warp_counts[4];
    ushort2 places[MAX_SINGLE_REPAIRS];
    f64 by_warp[MAX_SINGLE_REPAIRS][4];
  } singles;
  AlignedArray<f64, 2> panel[2][MAX_REPAIR_PANEL * REPAIR_DEPTH / 4];
};

// Walks along k, REPAIR_DEPTH at a time, holding four neighbours from each of several lines.
template <int LINES, int LINE_STEP> struct RunReader {
  const Matrix<f32> &matrix;
  const f32 *next;
  int lines_left, k_left;
  AlignedArray<f32, 4> runs[LINES];

  DEVICE RunReader(const Matrix<f32> &matrix, int line, i64 k)
      : matrix(matrix), next(matrix.data + line * matrix.line_stride + k * matrix.k_stride),
        lines_left(matrix.lines - line), k_left(matrix.k_end - k) {
    advance();
  }

  DEVICE void advance() {
    auto line = [&](int i) { return next + i * LINE_STEP * matrix.line_stride; };
    bool whole = k_left >= 4 && lines_left > (LINES - 1) * LINE_STEP;
    if (whole && matrix.k_stride == 1 && (u64)next % 16 == 0) {
#pragma unroll
      for (int i = 0; i < LINES; i++) runs[i] = *(const AlignedArray<f32, 4> *)line(i);
    } else {
      const f32 *first = next;
#pragma unroll
      for (int i = 0; i < LINES; i++, first += LINE_STEP * matrix.line_stride) {
        int count = i * LINE_STEP < lines_left ? k_left : 0;
        const f32 *from = first;
#pragma unroll
        for (int j = 0; j < 4; j++, from += matrix.k_stride)
          runs[i].elements[j] = j < count ? *from : 0;
      }
    }
    next += REPAIR_DEPTH * matrix.k_stride, k_left -= REPAIR_DEPTH;
  }
};

// One warpgroup's repairs to N sums a thread, which lie in rows `row` and `row + 8` of the tile.
template <int N> struct Repair {
  static constexpr int PANEL = 2 * N > MAX_REPAIR_PANEL ? N : 2 * N; // columns recomputed at once
  static constexpr int WORDS = N / 32, STRETCH = 512;
  const Job &job;
  int row;
  Matrix<f32> rows, columns;
  RepairMemory &memory;

  static DEVICE int warp() { return threadIdx.x / 32 % 4; }
  DEVICE i64 first_k() const { return (i64)job.first_block * BLOCK_K; }

  // Bit i of `doubts` marks sums[i].
  DEVICE void run(const u32 (&doubts)[WORDS], f32 (&accum)[N]) {
    u32 mine = 0;
#pragma unroll
    for (int word = 0; word < WORDS; word++) mine += __popc(doubts[word]);
    // Numbering the doubts by thread keeps the order of every sum fixed.
    u32 first = mine, count = 0;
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
    if (warpgroup_sync(count > most_singles()))
      recompute_all(accum);
    else
      recompute_singles(doubts, first, count, accum);
    warpgroup_sync();
  }

  // As many as take about as long as recomputing everything. A single output costs at least a trip
  // to memory, and much more if each of its values comes in a sector of its own.
  DEVICE u32 most_singles() const {
    u32 by_trips = 2 * N * min(job.end_block - job.first_block, 32) / 32;
    u32 scattered_factors = (rows.k_stride > 1) + (columns.k_stride > 1);
    return min(by_trips, scattered_factors ? N / 2 / scattered_factors : 2 * N);
  }

  DEVICE void recompute_singles(const u32 (&doubts)[WORDS], u32 first, u32 count, f32 (&accum)[N]) {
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
    for (entry = lane_index(); entry < count; entry += 32) singles.by_warp[entry][warp()] = 0;
    warpgroup_sync();
    // Every output takes its turn at one stretch of k before any goes on to the next, so that
    // those that share cache lines find them in L2.
    entry = warp();
#pragma unroll 1
    for (int k = first_k();; entry += 4) {
      for (; entry >= count; entry -= count) k += STRETCH;
      if (k >= rows.k_end) break;
      ushort2 place = singles.places[entry];
      f64 part = dot_stretch(job.row + place.x, job.column + place.y, k);
      if (lane_index() == 0) singles.by_warp[entry][warp()] += part;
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
          if (bits & -bits & 1u << i) accum[32 * word + i] = sum;
      }
    }
  }

  // A warp's sum over STRETCH values of k.
  DEVICE f64 dot_stretch(int at_row, int at_column, int k) const {
    if (at_row >= rows.lines || at_column >= columns.lines) return 0;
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

  // The f64 tensor cores are as fast as f32 FMAs at their best, and leave their sums in wgmma's
  // layout.
  DEVICE void recompute_all(f32 (&accum)[N]) {
    f32 finished[N]; // in local memory, which leaves the registers to one panel's f64 sums
#pragma unroll 1
    for (int panel = 0; panel < 2 * N / PANEL; panel++) {
      f64 exact[PANEL / 2] = {};
      multiply_panel(job.column + panel * PANEL, exact);
#pragma unroll
      for (int i = 0; i < PANEL / 2; i++) finished[panel * (PANEL / 2) + i] = exact[i];
    }
#pragma unroll
    for (int i = 0; i < N; i++) accum[i] = finished[i];
  }

  // Each thread brings four values of k from its two rows, which it keeps, and from every 32nd
  // column, which it widens and shares.
  DEVICE void multiply_panel(int column, f64 (&exact)[PANEL / 2]) {
    int thread = threadIdx.x % WARPGROUP, mine = thread % 4 * 4;
    RunReader<2, 8> row_reader(rows, job.row + row, first_k() + mine);
    RunReader<PANEL / 32, 32> column_reader(columns, column + thread / 4, first_k() + mine);
#pragma unroll 1
    for (int left = rows.k_end - first_k(); left > 0; left -= REPAIR_DEPTH) {
      f64 a[2][4];
#pragma unroll
      for (int i = 0; i < 8; i++) a[i / 4][i % 4] = row_reader.runs[i / 4].elements[i % 4];
#pragma unroll
      for (int i = 0; i < PANEL / 32; i++) {
        const f32 *run = column_reader.runs[i].elements;
        memory.panel[0][i * WARPGROUP + thread] = {run[0], run[1]};
        memory.panel[1][i * WARPGROUP + thread] = {run[2], run[3]};
      }
      row_reader.advance(), column_reader.advance();
      warpgroup_sync();
#pragma unroll
      for (int i = 0; i < PANEL / 8; i++) {
        auto front = memory.panel[0][32 * i + lane_index()];
        auto back = memory.panel[1][32 * i + lane_index()];
        mma_f64(exact + 4 * i, a, front.elements, back.elements);
      }
      warpgroup_sync();
    }
  }
};
