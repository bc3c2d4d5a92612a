// The pre-pass of an f32 product: splits one factor, of any layout, with one scale for each line
// or, if all the tiles are cut into slices, for each line and slice.
//
// A block takes a few lines, and the blocks of a cluster share their length.
#pragma once
#include "matmul/factor.cuh"
#include "matmul/split.cuh"
#include "program.cuh"
#include "ptx/cluster.cuh"

// Combines `value` over all the threads of the cluster that have the same line.
template <class Combine>
DEVICE u32 combine_line(u32 value, u32 lines, u32 (&by_warp)[PRESPLIT_THREADS], u32 (&by_block)[32],
                        Combine combine) {
  for (u32 distance = 16; distance >= lines; distance /= 2)
    value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
  by_warp[threadIdx.x] = value;
  __syncthreads();
  value = 0;
  for (int i = lane_index(); i < PRESPLIT_THREADS; i += 32) value = combine(value, by_warp[i]);
  if (cluster_size() == 1) return value;

  if (threadIdx.x < 32) by_block[threadIdx.x] = value;
  cluster_sync();
  u32 mine = shared_address(&by_block[lane_index()]);
  value = 0;
  for (u32 rank = 0; rank < cluster_size(); rank++)
    value = combine(value, load_from_cluster(map_to_block(mine, rank)));
  return value;
}

DEVICE void presplit(const PresplitArguments &arguments) {
  constexpr int RUN = PRESPLIT_RUN, HELD = PRESPLIT_HELD_RUNS;
  __shared__ u32 by_warp[2][PRESPLIT_THREADS], by_block[2][32];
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
    for (int i = 0; i < HELD * RUN; i++) top = fmaxf(top, fabsf(held[i / RUN].elements[i % RUN]));
  }
  top = __uint_as_float(combine_line(__float_as_uint(top), lines, by_warp[0], by_block[0],
                                     [](u32 a, u32 b) { return max(a, b); }));

  // Going backwards starts with the values still in registers, which for most lines is all.
  Scale scale(top);
  u16 *halves = (u16 *)arguments.halves + (batch * matrix.lines + line) * k_blocks * (2 * BLOCK_K);
  u32 lossy = 0;
  for (int k = last; k >= first; k -= HELD * step) {
    if (k != last) hold(k);
#pragma unroll
    for (int i = 0; i < HELD; i++) {
      u32 at = k + i * step;
      if (at >= end) break;
      const f32(&values)[RUN] = held[i].elements;
      AlignedArray<u32, RUN / 2> hi, lo;
#pragma unroll
      for (int j = 0; j < RUN / 2; j++)
        split_pair(values[2 * j] * scale.up, values[2 * j + 1] * scale.up, hi.elements[j],
                   lo.elements[j]);
      if (has_small_half(hi.elements) && has_faint_value(values, scale))
        lossy += count_lossy(values, scale);
      u16 *to = halves + at / BLOCK_K * (2 * BLOCK_K) + at % BLOCK_K;
      *(AlignedArray<u32, RUN / 2> *)to = hi;
      *(AlignedArray<u32, RUN / 2> *)(to + BLOCK_K) = lo;
    }
  }
  lossy = combine_line(lossy, lines, by_warp[1], by_block[1], [](u32 a, u32 b) { return a + b; });
  if (cluster_rank() == 0 && threadIdx.x < lines)
    arguments.summaries[summary] = {scale.down, top > 0 ? quick_sqrt(lossy) : -0x1p20f};
  if (cluster_size() > 1)
    cluster_sync_relaxed(); // the others may still be reading this block's counts
}
