// The pre-pass of a tensor-core convolution: writes the weights as the strips of conv/tiling.h, and
// splits them if they are f32. A block takes one line, with one scale.
#pragma once
#include "conv/filter.cuh"
#include "matmul/factor.cuh"
#include "matmul/presplit.cuh"

template <class T> struct WeightLine {
  using Cell = AlignedArray<T, CELL_CHANNELS>;
  static constexpr int HALVES = sizeof(T) / 2;

  const PackArguments &arguments;
  u32 column = blockIdx.x % arguments.columns;
  u32 phase = blockIdx.x / arguments.columns % arguments.phase_count;
  u32 strip = blockIdx.x / arguments.columns / arguments.phase_count;
  u32 chunk_cells = 2 * (arguments.first_step[phase + 1] - arguments.first_step[phase]);
  Filter filter{arguments.factors, phase};

  DEVICE u32 cells() const { return chunk_cells * arguments.packed.chunks; }

  // `term` gets the number of the first value's term; the others follow it.
  DEVICE Cell read(u32 number, u32 &term) const {
    const ConvFactors &factors = arguments.factors;
    u32 chunk = number / chunk_cells, in_chunk = number % chunk_cells, planes = arguments.planes;
    u32 first = (chunk * planes + in_chunk % planes) * CELL_CHANNELS, channels = factors.channels;
    u32 folded = arguments.folded_taps, tap = in_chunk / planes * folded;
    u32 group = strip / arguments.packed.strips_per_group;
    u32 output = strip % arguments.packed.strips_per_group * arguments.columns + column;
    term = tap * channels + first;
    Cell cell = {};
    if (tap >= filter.taps() || output >= factors.outputs) return cell;
    const T *weights = filter.weight<T>(group, output, filter.tap(tap));
    i64 next_tap = filter.runs[2]->w_step * factors.w_stride[2];
    u32 further = first / channels, channel = first % channels;
#pragma unroll
    for (T &value : cell.elements) {
      if (further < folded)
        value = weights[further * next_tap + channel * factors.w_channel_stride];
      if (++channel == channels) channel = 0, further++;
    }
    return cell;
  }

  template <class Halves> DEVICE void write(u32 number, int half, Halves halves) const {
    u32 chunk = number / chunk_cells, in_chunk = number % chunk_cells;
    i64 step = (i64)chunk * arguments.first_step[arguments.phase_count] +
               arguments.first_step[phase] + in_chunk / 2;
    i64 cell = ((step * HALVES + half) * 2 + in_chunk % 2) * arguments.columns + column;
    ((Halves *)(arguments.packed.strips + strip * arguments.packed.strip_bytes))[cell] = halves;
  }
};

template <class T> DEVICE T merge_over_block(T value) {
  __shared__ T by_warp[PACK_THREADS / 32];
#pragma unroll 1
  for (u32 distance = 16; distance; distance /= 2) merge_with_lane(value, distance);
  if (lane_index() == 0) by_warp[threadIdx.x / 32] = value;
  __syncthreads();
  value = by_warp[0];
#pragma unroll 1
  for (int warp = 1; warp < PACK_THREADS / 32; warp++) value.merge(by_warp[warp]);
  return value;
}

DEVICE void split_line(const WeightLine<f32> &line) {
  u32 term;
  f32 top = 0;
#pragma unroll 2
  for (u32 number = threadIdx.x; number < line.cells(); number += PACK_THREADS)
    for (f32 value : line.read(number, term).elements) top = larger_size(top, value);
  top = merge_over_block(LineTop{top}).top;

  Scale scale(top);
  LineTotals totals = {};
#pragma unroll 1
  for (u32 number = threadIdx.x; number < line.cells(); number += PACK_THREADS) {
    auto cell = line.read(number, term);
    AlignedArray<u32, CELL_CHANNELS / 2> hi, lo;
    split_run(cell.elements, scale, hi.elements, lo.elements);
    totals.survey.add(cell.elements, top, [&](int i) { return term + i; });
    if (has_faint_value(cell.elements, scale))
      totals.lossy_count += count_lossy(cell.elements, scale);
    line.write(number, 0, hi), line.write(number, 1, lo);
  }
  totals = merge_over_block(totals);
  if (threadIdx.x > 0) return;

  // A line with a NaN has its right sums whatever it has lost, as a line of zeros has.
  LineFacts facts = {top, totals.survey.flagged_peak()};
  if (is_nan(top)) facts = {};
  const PackedWeights &packed = line.arguments.packed;
  u32 profile = totals.survey.profile();
  packed.summaries[blockIdx.x] = summarize(facts, profile, totals.lossy_count);
  packed.profiles[blockIdx.x] = profile;
  packed.peaks[blockIdx.x] = is_finite(top) ? facts.peak : 0;
}

template <class T> DEVICE void pack_weights(const PackArguments &arguments) {
  WeightLine<T> line{arguments};
  await_previous_kernel();
  if constexpr (is_same<T, f32>) {
    if (blockIdx.x == 0 && threadIdx.x == 0)
      atomicAdd(&arguments.repairs->guarded, arguments.multiply_adds);
    split_line(line);
  } else {
#pragma unroll 2
    for (u32 number = threadIdx.x, term; number < line.cells(); number += PACK_THREADS)
      line.write(number, 0, line.read(number, term));
  }
}
