// How a block of the direct kernel brings its inputs and weights to shared memory.
#pragma once
#include "conv/direct_axis.cuh"
#include "conv/tile_io.cuh"
#include "ptx/cp_async.cuh"

// Where a block's tile lies.
struct DirectTile {
  ConvPoint origin;
  int group, output; // the first of each; the output counts within its group
};

// Writes zeros unless it is `inside`. Copies that can be asynchronous need a wait_for_copies.
template <int COUNT, class To, class From>
DEVICE void copy_to_shared(To *to, const From *from, bool inside) {
  constexpr int BYTES = COUNT * sizeof(From);
  if constexpr (!is_same<To, From>)
    *to = inside ? widen(*from) : 0;
  else if constexpr (__CUDA_ARCH__ >= 800 && BYTES >= 4)
    cp_async_padded<BYTES>(shared_address(to), from, inside ? BYTES : 0);
  else
    *(Vector<To, COUNT> *)to = inside ? *(const Vector<To, COUNT> *)from : Vector<To, COUNT>{};
}

DEVICE void wait_for_copies() {
  if constexpr (__CUDA_ARCH__ >= 800) cp_async_wait_all();
  __syncthreads();
}

// Where column `x` of the patch lies in its row.
DEVICE constexpr int patch_column(const DirectPlan &plan, int x) {
  return x % plan.runs * (plan.axes[1].pitch / plan.runs) + x / plan.runs;
}

// A thread finds a place in the patch, and then copies it for several channels. `first` is in x.
template <class Direct, int THREADS, class T>
DEVICE void copy_patch(const DirectFactors &factors, const DirectTile &tile, int images, int first,
                       int count, T *patch) {
  constexpr DirectPlan PLAN = Direct::PLAN;
  constexpr int VECTOR = PLAN.copy_vector, RUNS = (PLAN.axes[2].span + VECTOR - 1) / VECTOR;
  constexpr int PLACES = PLAN.images * PLAN.axes[0].span * PLAN.axes[1].span * RUNS;
  constexpr int CHANNELS = PLAN.groups * PLAN.channels;
  constexpr int SPREAD =
      PLAN.channel_lanes > 1 ? PLAN.channel_lanes : greatest(1, least(THREADS / PLACES, CHANNELS));
  constexpr int TURNS = (CHANNELS + SPREAD - 1) / SPREAD;

  const T *x = (const T *)factors.x + tile.origin.at[CONV_IMAGE] * factors.x_image_stride +
               first * factors.x_channel_stride;
  int starts[WINDOW_AXES];
#pragma unroll
  for (int a = 0; a < WINDOW_AXES; a++) {
    starts[a] = (u32)tile.origin.at[CONV_FIRST_AXIS + a] / PLAN.axes[a].phases * PLAN.axes[a].step +
                factors.axes[a].start;
    x += (i64)starts[a] * factors.axes[a].x_stride;
  }

#pragma unroll(TURNS > 4 ? 1 : 8 / TURNS)
  for (u32 i = threadIdx.x; i < PLACES * SPREAD; i += THREADS) {
    u32 rest = PLAN.channel_lanes > 1 ? i / SPREAD : SPREAD > 1 ? i % PLACES : i;
    int channel = PLAN.channel_lanes > 1 ? i % SPREAD : SPREAD > 1 ? i / PLACES : 0;
    int from = 0, to = 0;
    bool inside = true;
#pragma unroll
    for (int a = WINDOW_AXES - 1; a >= 0; a--) {
      int at = a == 2 ? take_digit(rest, RUNS) * VECTOR : take_digit(rest, PLAN.axes[a].span);
      inside &= (u32)(starts[a] + at) < (u32)factors.axes[a].size;
      from += a == 2 && VECTOR > 1 ? at : at * factors.axes[a].x_stride;
      to += a == 2 ? patch_column(PLAN, at) : at * PLAN.axes[a].pitch;
    }
    int image = PLAN.images > 1 ? rest : 0;
    if (PLAN.images > 1 && image >= images) break;
    const T *source =
        x + image * factors.x_image_stride + channel * factors.x_channel_stride + from;
    T *target = patch + image * PLAN.image_pitch + channel * PLAN.channel_pitch + to;
#pragma unroll(least(TURNS, 8))
    for (int turn = 0; turn < TURNS; turn++) {
      if (CHANNELS == 1 || channel + turn * SPREAD < count)
        copy_to_shared<VECTOR>(target + turn * SPREAD * PLAN.channel_pitch, source, inside);
      source += SPREAD * factors.x_channel_stride;
    }
  }
}

// Lays them out as [group][band][channel][taps][output of the band].
template <class Direct, int THREADS, class T>
DEVICE void copy_weights(const DirectFactors &factors, const DirectTile &tile, int first,
                         Value<T> *weights) {
  constexpr DirectPlan PLAN = Direct::PLAN;
  constexpr int BANDS = PLAN.groups * PLAN.bands, BAND_SIZE = PLAN.channels * PLAN.axes[0].taps *
                                                              PLAN.axes[1].taps *
                                                              PLAN.axes[2].taps * PLAN.outputs;
  constexpr int SPREAD = greatest(1, least(THREADS / BAND_SIZE, BANDS));
  const T *w = (const T *)factors.w + tile.group * factors.w_group_stride +
               tile.output * factors.w_output_stride + first * factors.w_channel_stride;
#pragma unroll 2
  for (u32 i = threadIdx.x; i < BAND_SIZE * SPREAD; i += THREADS) {
    u32 place = SPREAD > 1 ? i % BAND_SIZE : i, rest = place;
    int output = take_digit(rest, PLAN.outputs), tap = 0;
#pragma unroll
    for (int a = WINDOW_AXES - 1; a >= 0; a--)
      tap += take_digit(rest, PLAN.axes[a].taps) * factors.axes[a].w_stride;
    if (first + (int)rest >= factors.channels) continue;
    const T *source = w + output * factors.w_output_stride + rest * factors.w_channel_stride + tap;
#pragma unroll 4
    for (u32 band = SPREAD > 1 ? i / BAND_SIZE : 0; band < BANDS; band += SPREAD) {
      int group = band / PLAN.bands, further = band % PLAN.bands * PLAN.outputs;
      bool inside = (PLAN.groups == 1 || tile.group + group < factors.groups) &
                    (tile.output + further + output < factors.outputs);
      copy_to_shared<1>(weights + band * BAND_SIZE + place,
                        source + group * factors.w_group_stride + further * factors.w_output_stride,
                        inside);
    }
  }
}
