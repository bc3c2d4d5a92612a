// Input-stationary convolution, for layers whose windows are so small that a thread can keep one in
// its registers. It loads that straight from global memory, and then goes through the output
// channels, running the program on each band of sums. Only the weights are in shared memory.
#pragma once
#include "conv/block_order.cuh"
#include "conv/direct_copy.cuh"
#include "conv/stationary_io.cuh"

template <class Config, class T> struct HeldWindow {
  using Sum = Value<T>;
  static constexpr int CHANNELS = Config::PLAN.channels, OUTPUTS = Config::PLAN.tile[CONV_CHANNEL];
  template <int AXIS> static constexpr int SPAN = Config::PLAN.axes[AXIS].span;
  static constexpr int TAPS =
      Config::PLAN.axes[0].taps * Config::PLAN.axes[1].taps * Config::PLAN.axes[2].taps;
  Sum inputs[CHANNELS][SPAN<0>][SPAN<1>][SPAN<2>]; // those that no tap meets are never loaded

  DEVICE void load(const DirectFactors &factors, const ConvPoint &origin, int group) {
    constexpr StationaryPlan PLAN = Config::PLAN;
    const DirectInputAxis *axes = factors.axes;
    const T *x = (const T *)factors.x + origin.at[CONV_IMAGE] * factors.x_image_stride +
                 group * CHANNELS * factors.x_channel_stride;
    int starts[WINDOW_AXES];
#pragma unroll
    for (int a = 0; a < WINDOW_AXES; a++) {
      starts[a] = (u32)origin.at[CONV_FIRST_AXIS + a] / PLAN.axes[a].phases * PLAN.axes[a].step +
                  axes[a].start;
      x += (i64)starts[a] * axes[a].x_stride;
    }
#pragma unroll
    for (int i = 0; i < CHANNELS * SPAN<0> * SPAN<1> * SPAN<2>; i++) {
      int channel = i / SPAN<2> / SPAN<1> / SPAN<0>;
      int at[] = {i / SPAN<2> / SPAN<1> % SPAN<0>, i / SPAN<2> % SPAN<1>, i % SPAN<2>};
      bool inside = true;
#pragma unroll
      for (int a = 0; a < WINDOW_AXES; a++)
        if (PLAN.checks[a]) inside &= (u32)(starts[a] + at[a]) < (u32)axes[a].size;
      const T *row = x + (channel * (int)factors.x_channel_stride + at[0] * axes[0].x_stride +
                          at[1] * axes[1].x_stride);
      const T *input = row + (PLAN.is_dense ? at[2] : at[2] * axes[2].x_stride);
      inputs[channel][at[0]][at[1]][at[2]] = inside ? widen(*input) : 0;
    }
  }

  template <int N> DEVICE void multiply(const Sum *weights, Pack<Sum, N> &sums) const {
    constexpr StationaryPlan PLAN = Config::PLAN;
    constexpr int PIXELS = PLAN.axes[0].pixels * PLAN.axes[1].pixels * PLAN.axes[2].pixels;
    constexpr int VECTOR = PLAN.group_lanes > 1 ? 1 : 16 / sizeof(Sum);
    sums = {};
#pragma unroll
    for (int term = 0; term < CHANNELS * TAPS; term++) {
#pragma unroll
      for (int pixel = 0; pixel < PIXELS; pixel++) {
        u32 taps = term % TAPS, pixels = pixel;
        int at[WINDOW_AXES], point = 0, pitch = 1;
        for_each<WINDOW_AXES>([&](auto from_last) {
          constexpr int A = WINDOW_AXES - 1 - from_last.VALUE;
          constexpr DirectAxis AXIS = Config::PLAN.axes[A];
          int tap = take_digit(taps, AXIS.taps), place = take_digit(pixels, AXIS.pixels);
          at[A] = place * AXIS.step + input_of(AXIS, phase_of(AXIS, tap), tap);
          point += (place * AXIS.phases + phase_of(AXIS, tap)) * pitch;
          pitch *= AXIS.pixels * AXIS.phases;
        });
        Sum input = inputs[term / TAPS][at[0]][at[1]][at[2]];
#pragma unroll
        for (int output = 0; output < OUTPUTS; output++) {
          int i = term * OUTPUTS + output;
          Vector<Sum, VECTOR> run = ((const Vector<Sum, VECTOR> *)weights)[i / VECTOR];
          Sum &sum = sums[output * (N / OUTPUTS) + point];
          sum = fma(input, run.get(i % VECTOR), sum);
        }
      }
    }
  }
};

// Lays them out as [band][channel][taps][output of the band].
template <class Config, class T>
DEVICE void copy_group_weights(const DirectFactors &factors, int group, Value<T> *weights) {
  using Window = HeldWindow<Config, T>;
  constexpr StationaryPlan PLAN = Config::PLAN;
  constexpr u32 TERMS = Window::CHANNELS * Window::TAPS, OUTPUTS = Window::OUTPUTS;
  const T *w = (const T *)factors.w + min(group, factors.groups - 1) * factors.w_group_stride;
#pragma unroll 2
  for (u32 i = threadIdx.x / PLAN.group_lanes; i < factors.outputs * TERMS;
       i += STATIONARY_THREADS / PLAN.group_lanes) {
    u32 output = i / TERMS, term = i % TERMS, rest = term;
    int offset = output * (int)factors.w_output_stride;
#pragma unroll
    for (int a = WINDOW_AXES - 1; a >= 0; a--)
      offset += take_digit(rest, PLAN.axes[a].taps) * factors.axes[a].w_stride;
    offset += rest * (int)factors.w_channel_stride;
    u32 place = output / OUTPUTS * PLAN.band_pitch + term * OUTPUTS + output % OUTPUTS;
    copy_to_shared<1>(weights + place, w + offset, true);
  }
}

// `number` counts the tiles of all images. Past their end, a thread repeats work and stores
// nothing.
template <class Program, class Config, class T>
DEVICE void convolve_tile(const StationaryArguments &arguments,
                          const ArgumentsOf<Program, CONV_RANK> &step, u32 number, int group,
                          const Value<T> *weights) {
  constexpr StationaryPlan PLAN = Config::PLAN;
  const DirectFactors &factors = arguments.factors;
  u32 image = number, tile = take_digit(image, arguments.image_tiles), depth = tile;
  u32 width = take_digit(depth, arguments.width_tiles) * PLAN.tile[CONV_WIDTH];
  u32 height = take_digit(depth, arguments.height_tiles) * PLAN.tile[CONV_HEIGHT];
  depth *= PLAN.tile[CONV_DEPTH];

  StationaryIo<Program, Config, Value<T>> io{step};
  io.is_active = image < (u32)step.shape[CONV_IMAGE] && depth < (u32)step.shape[CONV_DEPTH] &&
                 group < factors.groups;
  ConvPoint origin = {{(int)min(image, (u32)step.shape[CONV_IMAGE] - 1), 0,
                       io.is_active ? (int)depth : 0, (int)height, (int)width}};
  group = min(group, factors.groups - 1);
  io.start_at(origin, tile / 32);

  HeldWindow<Config, T> window;
  window.load(factors, origin, group);
  wait_for_copies();
  io.channel = group * factors.outputs;
#pragma unroll 1
  do {
    window.multiply(weights, io.sums);
    Program::run(io);
    weights += PLAN.band_pitch, io.channel += PLAN.tile[CONV_CHANNEL];
  } while (io.channel < (group + 1) * factors.outputs);
}

template <class Program, class Config, class T>
DEVICE void convolve_stationary(const StationaryArguments &arguments,
                                const ArgumentsOf<Program, CONV_RANK> &step) {
  constexpr int LANES = Config::PLAN.group_lanes;
  extern __shared__ __align__(16) char shared[];
  __builtin_assume(threadIdx.x < STATIONARY_THREADS);
  u32 block = backward_block();
  int first_group = take_digit(block, arguments.group_blocks) * LANES, lane = threadIdx.x % LANES;
  Value<T> *weights = (Value<T> *)shared + lane * arguments.group_pitch;
  await_previous_kernel();
  copy_group_weights<Config, T>(arguments.factors, first_group + lane, weights);
  u32 number = block * (STATIONARY_THREADS / LANES) + threadIdx.x / LANES;
  convolve_tile<Program, Config, T>(arguments, step, number, first_group + lane, weights);
}
