// Convolution by plain multiply-adds, for depthwise and narrow layers and small calls, on any GPU.
// conv/direct_plan.h has the words.
//
// A block takes one tile, and several share an SM, so one copies or stores while others multiply.
#pragma once
#include "conv/block_order.cuh"
#include "conv/direct_copy.cuh"
#include "conv/epilogue.cuh"

DEVICE constexpr int tap_period(const DirectAxis &axis) {
  int period = 1;
  while (period * axis.dilation % axis.phases) period++;
  return period;
}
// Past the last if it meets none.
DEVICE int first_tap(const DirectAxis &axis, int phase) {
  int first = axis.taps;
#pragma unroll
  for (int tap = least(tap_period(axis), axis.taps) - 1; tap >= 0; tap--)
    if (phase_of(axis, tap) == phase) first = tap;
  return first;
}

// The sums of one thread: a band of outputs, at some rows of one phase and columns of every phase.
template <class Direct, class T> struct DirectSums {
  using Sum = Value<T>;
  static constexpr int OUTPUTS = Direct::PLAN.outputs, ROWS = Direct::PLAN.axes[1].pixels;
  static constexpr int COLUMNS = Direct::PLAN.axes[2].pixels * Direct::PLAN.axes[2].phases;
  Sum sums[OUTPUTS][ROWS][COLUMNS] = {};

  // Each input is read as part of an aligned vector, and the compiler merges the equal reads.
  static DEVICE Sum read_input(const T *row, int x) {
    constexpr DirectPlan PLAN = Direct::PLAN;
    constexpr int APART = PLAN.axes[2].pixels * PLAN.axes[2].step / PLAN.runs;
    constexpr int VECTOR = least(APART & -APART, 4);
    int column = patch_column(PLAN, x);
    Vector<T, VECTOR> run = ((const Vector<T, VECTOR> *)row)[column / VECTOR];
    return widen(run.get(column % VECTOR));
  }

  // One row of the window.
  DEVICE void add_row(const T *inputs, const Sum *weights) {
    constexpr DirectAxis HEIGHT = Direct::PLAN.axes[1], WIDTH = Direct::PLAN.axes[2];
#pragma unroll
    for (int tap = 0; tap < WIDTH.taps; tap++) {
      Vector<Sum, OUTPUTS> band = ((const Vector<Sum, OUTPUTS> *)weights)[tap];
#pragma unroll
      for (int i = 0; i < ROWS * COLUMNS; i++) {
        int row = i / COLUMNS, column = i % COLUMNS, phase = column % WIDTH.phases;
        if (phase_of(WIDTH, tap) != phase) continue;
        Sum input = read_input(inputs + row * HEIGHT.step * HEIGHT.pitch,
                               column / WIDTH.phases * WIDTH.step + input_of(WIDTH, phase, tap));
#pragma unroll
        for (int output = 0; output < OUTPUTS; output++)
          sums[output][row][column] = fma(input, band.get(output), sums[output][row][column]);
      }
    }
  }

  DEVICE void add_channels(const T *inputs, const Sum *weights, int count, int depth_phase,
                           int row_phase) {
    constexpr DirectPlan PLAN = Direct::PLAN;
    constexpr DirectAxis DEPTH = PLAN.axes[0], HEIGHT = PLAN.axes[1];
    constexpr int DEPTH_PERIOD = tap_period(DEPTH), ROW_PERIOD = tap_period(HEIGHT);
    int first_depth = first_tap(DEPTH, depth_phase), first_row = first_tap(HEIGHT, row_phase);
#pragma unroll 1
    for (int channel = 0; channel < count; channel++) {
#pragma unroll(PLAN.unrolled_axes > 2 ? DEPTH.taps : 1)
      for (int d = first_depth; d < DEPTH.taps; d += DEPTH_PERIOD) {
#pragma unroll(PLAN.unrolled_axes > 1 ? HEIGHT.taps : 1)
        for (int h = first_row; h < HEIGHT.taps; h += ROW_PERIOD)
          add_row(inputs + channel * PLAN.channel_pitch +
                      input_of(DEPTH, depth_phase, d) * DEPTH.pitch +
                      input_of(HEIGHT, row_phase, h) * HEIGHT.pitch,
                  weights +
                      ((channel * DEPTH.taps + d) * HEIGHT.taps + h) * PLAN.axes[2].taps * OUTPUTS);
      }
    }
  }

  // Each batch of channels is summed from zero, which keeps long sums accurate.
  template <bool ADDS> DEVICE void stage(Sum *staged, int channel_pitch, int row_pitch) const {
    constexpr int VECTOR = least(COLUMNS & -COLUMNS, 4);
#pragma unroll
    for (int i = 0; i < OUTPUTS * ROWS * COLUMNS; i += VECTOR) {
      int output = i / COLUMNS / ROWS, row = i / COLUMNS % ROWS, column = i % COLUMNS;
      auto *place =
          (Vector<Sum, VECTOR> *)(staged + output * channel_pitch + row * row_pitch + column);
      Vector<Sum, VECTOR> run;
      if (ADDS) run = *place;
#pragma unroll
      for (int lane = 0; lane < VECTOR; lane++) {
        Sum sum = sums[output][row][column + lane];
        run.set(lane, ADDS ? run.get(lane) + sum : sum);
      }
      *place = run;
    }
  }
};

template <class Direct, class Epilogue>
DEVICE DirectTile locate_tile(const DirectArguments &arguments) {
  constexpr DirectPlan PLAN = Direct::PLAN;
  constexpr StagedTile TILE = Epilogue::WALK.tile;
  int digits[DIGIT_COUNT];
  u32 block = backward_block();
#pragma unroll
  for (int i = 0; i < DIGIT_COUNT; i++)
    digits[i] = i + 1 < DIGIT_COUNT ? take_digit(block, arguments.tiles[i]) : block;
  int group = digits[DIGIT_GROUP] * PLAN.groups;
  int output = digits[DIGIT_BAND] * TILE.size[CONV_CHANNEL];
  return {{digits[DIGIT_IMAGE] * PLAN.images, group * arguments.factors.outputs + output,
           digits[DIGIT_DEPTH] * TILE.size[CONV_DEPTH],
           digits[DIGIT_HEIGHT] * TILE.size[CONV_HEIGHT],
           digits[DIGIT_WIDTH] * TILE.size[CONV_WIDTH]},
          group,
          output};
}

// Adds `count` channels of the patch to one worker's staged sums, or starts those with the first.
template <class Direct, class Epilogue, class T>
DEVICE void multiply_patch(u32 worker, const T *patch, const Value<T> *weights, int count,
                           bool is_first, Value<T> *staged) {
  constexpr DirectPlan PLAN = Direct::PLAN;
  constexpr StagedTile TILE = Epilogue::WALK.tile;
  constexpr DirectAxis DEPTH = PLAN.axes[0], HEIGHT = PLAN.axes[1], WIDTH = PLAN.axes[2];
  u32 rest = worker;
#pragma unroll
  for (int a = WINDOW_AXES - 1; a >= 0; a--) {
    int pixel = take_digit(rest, PLAN.axes[a].lanes) * PLAN.axes[a].pixels;
    patch += pixel * (a == 2 ? WIDTH.step / PLAN.runs : PLAN.axes[a].step * PLAN.axes[a].pitch);
    staged += pixel * PLAN.axes[a].phases * TILE.pitch[CONV_FIRST_AXIS + a];
  }
  int image = take_digit(rest, PLAN.images), band = rest;
  if (band >= PLAN.groups * PLAN.bands) return;
  patch += image * PLAN.image_pitch + band / PLAN.bands * PLAN.channels * PLAN.channel_pitch;
  weights += band * PLAN.channels * DEPTH.taps * HEIGHT.taps * WIDTH.taps * PLAN.outputs;
  staged += image * TILE.pitch[CONV_IMAGE] + band * PLAN.outputs * TILE.pitch[CONV_CHANNEL];

#pragma unroll(PLAN.unrolled_axes > 2 ? DEPTH.phases * HEIGHT.phases : 1)
  for (u32 phases = 0; phases < DEPTH.phases * HEIGHT.phases; phases++) {
    int depth_phase = phases / HEIGHT.phases, row_phase = phases % HEIGHT.phases;
    DirectSums<Direct, T> sums;
    sums.add_channels(patch, weights, count, depth_phase, row_phase);
    Value<T> *to =
        staged + depth_phase * TILE.pitch[CONV_DEPTH] + row_phase * TILE.pitch[CONV_HEIGHT];
    int row_pitch = HEIGHT.phases * TILE.pitch[CONV_HEIGHT];
    if (is_first)
      sums.template stage<false>(to, TILE.pitch[CONV_CHANNEL], row_pitch);
    else
      sums.template stage<true>(to, TILE.pitch[CONV_CHANNEL], row_pitch);
  }
}

// ONCE: the patch holds all of a group's channels.
template <class Program, class Epilogue, class Direct, class T, bool ONCE>
DEVICE void convolve_directly(const DirectArguments &arguments,
                              const EpilogueArguments<Program> &epilogue) {
  constexpr DirectPlan PLAN = Direct::PLAN;
  constexpr int THREADS = Epilogue::WALK.tile.threads;
  extern __shared__ __align__(16) char shared[];
  Value<T> *staged = (Value<T> *)shared, *weights = (Value<T> *)(shared + PLAN.weights_offset);
  T *patch = (T *)(shared + PLAN.patch_offset);
  __builtin_assume(threadIdx.x < THREADS);

  DirectTile tile = locate_tile<Direct, Epilogue>(arguments);
  const DirectFactors &factors = arguments.factors;
  int images = (int)epilogue.shape[CONV_IMAGE] - tile.origin.at[CONV_IMAGE];
  int groups = PLAN.groups > 1 ? min(PLAN.groups, factors.groups - tile.group) : 1;
  await_previous_kernel();
#pragma unroll 1
  for (int first = 0; first < (ONCE ? 1 : factors.channels); first += PLAN.channels) {
    int count = ONCE ? PLAN.channels : min(PLAN.channels, factors.channels - first);
    copy_patch<Direct, THREADS>(factors, tile, images, tile.group * factors.channels + first,
                                groups * count, patch);
    copy_weights<Direct, THREADS, T>(factors, tile, first, weights);
    wait_for_copies();
#pragma unroll 1
    for (int round = 0; round < PLAN.rounds; round++)
      multiply_patch<Direct, Epilogue>(round * THREADS + threadIdx.x, patch, weights, count,
                                       first == 0, staged);
    __syncthreads();
  }
  finish_tile<Program, Epilogue>(epilogue, staged, tile.origin,
                                 (tile.group + groups) * factors.outputs, threadIdx.x);
}
