// The pre-pass of a tensor-core convolution: writes the weights as the strips of conv/tiling.h, and
// splits them if they are f32. Each line has one scale. A block takes two neighbouring lines, whose
// cells fill whole sectors.
#pragma once
#include "conv/filter.cuh"
#include "matmul/factor.cuh"
#include "matmul/presplit.cuh"
#include "ptx/global.cuh"

// One place in every chunk of a line.
template <class T> struct WeightPlace {
  using Cell = AlignedArray<T, CELL_CHANNELS>;

  const PackArguments &arguments;
  const T *from;     // at its first tap, in channel 0
  i64 next_tap;      // in a folded cell
  u32 taps;          // that are left from there on; 0 if the cell is only padding
  u32 channel, term; // of its first value, in the first chunk
  uint4 *to;         // in the first chunk
  i64 chunk_pitch;   // in cells,
  u32 half_pitch;    // and from its high halves to its low

  DEVICE u32 chunk_start(u32 chunk) const { return chunk * arguments.planes * CELL_CHANNELS; }

  DEVICE Cell read(u32 chunk) const {
    const ConvFactors &factors = arguments.factors;
    u32 at = channel + chunk_start(chunk), left = at < factors.channels ? taps : 0;
    const T *tap = from, *weight = from + at * factors.w_channel_stride;
    Cell cell = {};
#pragma unroll
    for (T &value : cell.elements) {
      if ((i32)left > 0) value = *weight;
      weight += factors.w_channel_stride;
      if (++at == factors.channels) at = 0, left--, weight = tap += next_tap;
    }
    return cell;
  }

  template <class Halves> DEVICE void write(u32 chunk, int half, Halves halves) const {
    *(Halves *)&to[chunk * chunk_pitch + half * half_pitch] = halves;
  }
};

template <class T> struct WeightLine {
  static constexpr int HALVES = sizeof(T) / 2;

  const PackArguments &arguments;
  u32 number = (blockIdx.x - 1) * PACK_LINES + threadIdx.x % PACK_LINES;
  u32 column = number % arguments.columns;
  u32 phase = number / arguments.columns % arguments.phase_count;
  u32 strip = number / arguments.columns / arguments.phase_count;
  u32 first_cell = threadIdx.x / PACK_LINES % arguments.cell_threads;
  u32 first_chunk = threadIdx.x / PACK_LINES / arguments.cell_threads;
  // In a chunk: the line's own cells, and those of one column in all the phases.
  u32 own_cells = 0, all_cells = 0;
  WeightPlace<T> place{arguments};

  DEVICE explicit WeightLine(const PackArguments &arguments) : arguments(arguments) {
#pragma unroll 1
    for (int set = 0; set < arguments.tap_sets; set++) {
      u32 phases = arguments.sets[set].phases, cells = 2 * arguments.steps[set];
      own_cells += (phases >> phase & 1) * cells, all_cells += __popc(phases) * cells;
    }
    if (first_chunk >= arguments.chunk_threads) own_cells = 0;
    if (first_cell < own_cells) move_to(first_cell);
  }

  // Each thread takes one of its cell's channels. With 3 x 3 taps or more, that covers them all.
  DEVICE void prefetch() const {
    if (first_cell >= own_cells || !place.taps) return;
    const ConvFactors &factors = arguments.factors;
#pragma unroll 1
    for (u32 channel = place.channel + first_cell % CELL_CHANNELS + place.chunk_start(first_chunk);
         channel < factors.channels; channel += place.chunk_start(arguments.chunk_threads))
      prefetch_to_l2((u64)(place.from + channel * factors.w_channel_stride));
  }

  // Calls body(place, chunk) for each of the thread's cells. Most threads never leave their place.
  template <int UNROLL, class Body> DEVICE void for_each_cell(Body body) {
#pragma unroll 1
    for (u32 cell = first_cell; cell < own_cells; cell += arguments.cell_threads) {
      if (own_cells > arguments.cell_threads) move_to(cell);
#pragma unroll UNROLL
      for (u32 chunk = first_chunk; chunk < arguments.packed.chunks;
           chunk += arguments.chunk_threads)
        body(place, chunk);
    }
  }

private:
  DEVICE void move_to(u32 cell) {
    u32 set = 0, set_start = 0; // in the chunk, counted as all_cells is
#pragma unroll 1
    for (;; set++) {
      u32 phases = arguments.sets[set].phases, cells = 2 * arguments.steps[set];
      u32 own = (phases >> phase & 1) * cells;
      if (cell < own) break;
      cell -= own, set_start += __popc(phases) * cells;
    }
    const TapSet &taps = arguments.sets[set];
    u32 planes = arguments.planes, rest = cell, tap_count = 2 * arguments.steps[set] / planes;
    // Neighbouring threads read neighbouring weights. An odd cell out keeps its number.
    u32 plane = cell % planes, tap = cell / planes;
    if (arguments.factors.w_channel_stride != 1 && tap < tap_count)
      tap = take_digit(rest, tap_count), plane = rest;
    find_source(taps, tap, plane);
    cell = tap * planes + plane;
    u32 width = __popc(taps.phases), rank = __popc(taps.phases & (1u << phase) - 1);
    i64 in_strip = set_start * HALVES + (cell / 2 * 2 * HALVES + cell % 2) * width + rank;
    place.to = (uint4 *)(arguments.packed.strips + strip * arguments.packed.strip_bytes) +
               in_strip * arguments.columns + column;
    place.chunk_pitch = (i64)all_cells * HALVES * arguments.columns;
    place.half_pitch = 2 * width * arguments.columns;
  }

  // `rest` counts the set's taps, with those that are folded together as one.
  DEVICE void find_source(const TapSet &set, u32 rest, u32 plane) {
    const ConvFactors &factors = arguments.factors;
    Filter filter{factors, phase};
    Tap tap;
    rest *= arguments.folded_taps;
#pragma unroll
    for (int axis = TAP_AXES - 1; axis >= 0; axis--) {
      const TapRun &run = *filter.runs[axis];
      tap.along[axis] = take_digit(rest, set.taps[axis]);
      if (set.start[axis] != run.start)
        tap.along[axis] += (set.start[axis] - run.start) / run.tap_step;
    }
    u32 group = strip, further = plane * CELL_CHANNELS;
    u32 output = take_digit(group, arguments.packed.strips_per_group) * arguments.columns + column;
    place.term = filter.number(tap) * factors.channels + further;
    place.channel = take_digit(further, factors.channels);
    bool exists = !rest && output < factors.outputs && further < arguments.folded_taps;
    place.taps = exists ? arguments.folded_taps - further : 0;
    place.next_tap = filter.runs[2]->w_step * factors.w_stride[2];
    place.from = filter.weight<T>(group, output, tap) + further * place.next_tap;
  }
};

// Over the threads of one line. Unless it is FOR_ALL, only the first warp gets the total.
template <bool FOR_ALL, class T> DEVICE T merge_over_line(T value) {
  __shared__ T by_warp[32];
  static_assert(MOST_PACK_THREADS / 32 * PACK_LINES <= 32);
#pragma unroll 1
  for (int round = 0;; round++) {
#pragma unroll 1
    for (u32 distance = 16; distance >= PACK_LINES; distance /= 2) merge_with_lane(value, distance);
    if (round) return value;
    if (lane_index() < PACK_LINES) by_warp[threadIdx.x / 32 * PACK_LINES + lane_index()] = value;
    __syncthreads();
    if (!FOR_ALL && threadIdx.x >= 32) return value;
    value = lane_index() < blockDim.x / 32 * PACK_LINES ? by_warp[lane_index()] : T{};
  }
}

DEVICE void split_line(WeightLine<f32> &line) {
  f32 top = 0;
  line.for_each_cell<2>([&](const WeightPlace<f32> &place, u32 chunk) {
    WeightPlace<f32>::Cell cell = place.read(chunk);
    for (f32 value : cell.elements) top = larger_size(top, value);
  });
  top = merge_over_line<true>(LineTop{top}).top;

  Scale scale(top);
  LineTotals totals = {};
  line.for_each_cell<1>([&](const WeightPlace<f32> &place, u32 chunk) {
    WeightPlace<f32>::Cell cell = place.read(chunk);
    AlignedArray<u32, CELL_CHANNELS / 2> hi, lo;
    split_run(cell.elements, scale, hi.elements, lo.elements);
    place.write(chunk, 0, hi), place.write(chunk, 1, lo);
    totals.survey.add(cell.elements, top,
                      [&](int i) { return place.term + place.chunk_start(chunk) + i; });
    if (has_faint_value(cell.elements, scale))
      totals.lossy_count += count_lossy(cell.elements, scale);
  });
  totals = merge_over_line<false>(totals);
  if (threadIdx.x >= PACK_LINES) return;

  // A line with a NaN has its right sums whatever it has lost, as a line of zeros has.
  LineFacts facts = {top, totals.survey.flagged_peak()};
  if (is_nan(top)) facts = {};
  const PackedWeights &packed = line.arguments.packed;
  u32 profile = totals.survey.profile();
  packed.summaries[line.number] = summarize(facts, profile, totals.lossy_count);
  packed.profiles[line.number] = profile;
  packed.peaks[line.number] = is_finite(top) ? facts.peak : 0;
}

// For a warp. A chunk's largest value is seldom twice that of these samples.
DEVICE f32 guess_top(const ConvFactors &factors) {
  constexpr u32 SAMPLES = 4,
                SPREADS[] = {0x9e3779b9, 0x6a09e667, 0xbb67ae85, 0x3c6ef373, 0xa54ff53b};
  constexpr f32 USUAL_TOP = 4; // of normalised activations
  f32 top = 0;
#pragma unroll
  for (u32 i = 0; i < SAMPLES; i++) {
    u32 sample = lane_index() * SAMPLES + i;
    i64 offset =
        __umulhi(sample * SPREADS[PIXEL_AXES], factors.channels) * factors.x_channel_stride;
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++)
      offset += __umulhi(sample * SPREADS[axis], factors.size[axis]) * factors.x_stride[axis];
    top = fmaxf(top, fabsf(load_global<f32>((u64)factors.x + offset * sizeof(f32))));
  }
  top = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(top)));
  return top > 0 && top < OVERFLOWING_TOP ? 2 * top : USUAL_TOP;
}

// The work of the first block, which packs no weights.
template <class T> DEVICE void prepare_tiles(const PackArguments &arguments) {
  await_previous_kernel();
  if (threadIdx.x >= 32) return;
  for (u32 i = threadIdx.x; i < MOST_DISPENSERS; i += 32) arguments.packed.tickets[i] = 0;
  if constexpr (is_same<T, f32>) {
    *arguments.packed.likely_top = guess_top(arguments.factors);
    if (threadIdx.x == 0) atomicAdd(&arguments.repairs->guarded, arguments.multiply_adds);
  }
}

template <class T> DEVICE void pack_weights(const PackArguments &arguments) {
  if (blockIdx.x == 0) return prepare_tiles<T>(arguments);
  allow_next_kernel();
  WeightLine<T> line(arguments);
  line.prefetch();
  await_previous_kernel();
  if constexpr (is_same<T, f32>) {
    split_line(line);
  } else {
    line.template for_each_cell<2>(
        [](const WeightPlace<T> &place, u32 chunk) { place.write(chunk, 0, place.read(chunk)); });
  }
}
