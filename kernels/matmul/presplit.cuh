// The pre-pass of an f32 product: splits one factor, of any layout, with one scale for each line
// or, if all the tiles are cut into slices, for each line and slice.
//
// A block takes a few lines, and the blocks of a cluster share their length.
#pragma once
#include "matmul/factor.cuh"
#include "matmul/survey.cuh"
#include "program.cuh"
#include "ptx/cluster.cuh"

struct LineTop {
  f32 top;
  DEVICE void merge(LineTop other) { top = larger_size(top, other.top); }
};

struct LineTotals {
  Survey survey;
  u32 lossy_count, occupied, lossy;
  DEVICE void merge(const LineTotals &other) {
    survey.merge(other.survey);
    lossy_count += other.lossy_count, occupied |= other.occupied, lossy |= other.lossy;
  }
};

// Merges `value` over all the threads of the cluster that have the same line. The first warp of the
// first block gets the total, and so does any other that `wants` it.
template <class T> DEVICE T merge_line(T value, u32 lines, bool wants) {
  __shared__ T by_warp[PRESPLIT_THREADS], by_block[32];
#pragma unroll 1
  for (u32 distance = 16; distance >= lines; distance /= 2) merge_with_lane(value, distance);
  by_warp[threadIdx.x] = value;
  __syncthreads();
  if (wants || threadIdx.x < 32) {
    value = by_warp[lane_index()];
#pragma unroll(sizeof(T) > 4 ? 1 : 8)
    for (int i = 32; i < PRESPLIT_THREADS; i += 32) value.merge(by_warp[i + lane_index()]);
  }
  if (cluster_size() == 1) return value;

  if (threadIdx.x < 32) by_block[threadIdx.x] = value;
  cluster_sync();
  if (!wants && (threadIdx.x >= 32 || cluster_rank() > 0)) return value;
  value = {};
#pragma unroll(sizeof(T) > 4 ? 1 : 4)
  for (u32 rank = 0; rank < cluster_size(); rank++)
    value.merge(load_from_block(by_block[lane_index()], rank));
  return value;
}

DEVICE void presplit(const PresplitArguments &arguments) {
  constexpr int RUN = PRESPLIT_RUN, HELD = PRESPLIT_HELD_RUNS;
  static_assert(RUN == Survey::GROUP);
  u32 lines = arguments.lines_per_block, threads_along = PRESPLIT_THREADS / lines;
  u32 summary = blockIdx.x / cluster_size() * lines + threadIdx.x % lines;
  u32 line = summary % arguments.padded_lines, segments = arguments.segments;
  u32 segment = summary / arguments.padded_lines % segments;
  u32 batch = summary / arguments.padded_lines / segments;
  u32 k_blocks = (arguments.k + BLOCK_K - 1) / BLOCK_K;
  int start = slice_start(k_blocks, segments, segment) * BLOCK_K;
  int end = slice_start(k_blocks, segments, segment + 1) * BLOCK_K;
  Matrix<f32> matrix(arguments.factor, arguments.batches, batch, min(arguments.k, (i64)end));
  if (line >= matrix.lines) end = 0;
  int first = start + (cluster_rank() * threads_along + threadIdx.x / lines) * RUN;
  int step = cluster_size() * threads_along * RUN;
  await_previous_kernel();
  if (blockIdx.x == 0 && threadIdx.x == 0)
    atomicAdd(&arguments.repairs->guarded, arguments.multiply_adds);

  AlignedArray<f32, RUN> held[HELD];
  auto hold = [&](int k) {
#pragma unroll
    for (int i = 0; i < HELD; i++) held[i] = matrix.run<RUN>(line, k + i * step);
  };
  f32 top = 0;
  int last = -1;
  for (int k = first; k < end; last = k, k += HELD * step) {
    hold(k);
#pragma unroll
    for (int i = 0; i < HELD * RUN; i++) top = larger_size(top, held[i / RUN].elements[i % RUN]);
  }
  top = merge_line(LineTop{top}, lines, true).top;

  // Going backwards starts with the values still in registers, which for most lines is all.
  Scale scale(top);
  u16 *halves = (u16 *)arguments.halves + (batch * matrix.lines + line) * k_blocks * (2 * BLOCK_K);
  LineTotals totals = {};
  for (int k = last; k >= first; k -= HELD * step) {
    if (k != last) hold(k);
      // Not unrolled, since a short pre-pass spends most of its time fetching code.
#pragma unroll 1
    for (u32 at = k; at < min(end, k + HELD * step); at += step) {
      AlignedArray<f32, RUN> run = held[0];
#pragma unroll
      for (int i = 1; i < HELD; i++) held[i - 1] = held[i];
      const f32(&values)[RUN] = run.elements;
      AlignedArray<u32, RUN / 2> hi, lo;
      split_run(values, scale, hi.elements, lo.elements);
      u32 zone = 1u << (at / BLOCK_K >> arguments.notes.zone_shift);
      if (totals.survey.add(values, top, [&](int j) { return at + j; })) totals.occupied |= zone;
      if (has_small_half(hi.elements) && has_faint_value(values, scale)) {
        int lossy = count_lossy(values, scale);
        totals.lossy_count += lossy, totals.lossy |= lossy ? zone : 0;
      }
      u16 *to = halves + at / BLOCK_K * (2 * BLOCK_K) + at % BLOCK_K;
      *(AlignedArray<u32, RUN / 2> *)to = hi;
      *(AlignedArray<u32, RUN / 2> *)(to + BLOCK_K) = lo;
    }
  }
  totals = merge_line(totals, lines, false);
  if (cluster_rank() == 0 && threadIdx.x < lines) {
    const ColumnNotes &notes = arguments.notes;
    LineFacts facts = {top, totals.survey.flagged_peak(), totals.occupied, totals.lossy};
    u32 profile = totals.survey.profile();
    notes.summaries[summary] = summarize(facts, profile, totals.lossy_count);
    notes.profiles[summary] = profile, notes.facts[summary] = facts;
  }
  if (cluster_size() > 1)
    cluster_sync_relaxed(); // the others may still be reading this block's counts
}
