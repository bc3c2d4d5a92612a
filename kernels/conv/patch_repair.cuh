// Recomputes, in f64 and from the caller's own operands, the sums that the guard does not accept.
#pragma once
#include "conv/patch_layout.cuh"
#include "matmul/survey.cuh"

struct OutputSum {
  const ConvFactors &factors;
  Filter filter;
  Pixel pixel;
  int group, output;

  DEVICE u32 terms() const { return filter.taps() * factors.channels; }

  // The tap's input in the first channel, or null if that is padding.
  DEVICE const f32 *input(Tap tap) const {
    i64 offset = (i64)group * factors.channels * factors.x_channel_stride;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++) {
      int at = factors.start[axis] + pixel.along[axis] * factors.step[axis] +
               (axis ? filter.reach(tap, axis - 1) : 0);
      inside &= (u32)at < factors.size[axis];
      offset += at * factors.x_stride[axis];
    }
    return inside ? (const f32 *)factors.x + offset : nullptr;
  }

  DEVICE f32 term(u32 number) const {
    Tap tap = filter.tap(number / factors.channels);
    u32 channel = number % factors.channels;
    const f32 *x = input(tap), *w = filter.weight<f32>(group, output, tap);
    return x ? fmaf(x[channel * factors.x_channel_stride], w[channel * factors.w_channel_stride], 0)
             : 0;
  }

  // Over every `stride`-th run of channels, from `first` on.
  DEVICE f64 sum_runs(u32 first, u32 stride) const {
    constexpr int RUN = 8;
    u32 runs = (factors.channels + RUN - 1) / RUN;
    f64 sum = 0;
#pragma unroll 1
    for (u32 number = first; number < runs * filter.taps(); number += stride) {
      Tap tap = filter.tap(number / runs);
      const f32 *x = input(tap), *w = filter.weight<f32>(group, output, tap);
      if (!x) continue;
      int channel = number % runs * RUN;
      x += channel * factors.x_channel_stride, w += channel * factors.w_channel_stride;
      f32 a[RUN] = {}, b[RUN] = {};
#pragma unroll
      for (int i = 0; i < RUN; i++, x += factors.x_channel_stride, w += factors.w_channel_stride)
        if (channel + i < factors.channels) a[i] = *x, b[i] = *w;
#pragma unroll
      for (int i = 0; i < RUN; i++) sum = fma((f64)a[i], (f64)b[i], sum);
    }
    return sum;
  }
};

// For a warp, each of whose lanes may want its `own` sum, whose line has that `peak`. All the lanes
// call find(lane) for that of another. Returns how many terms the lane's sum took.
template <class Find>
DEVICE u32 repair_sums(bool wanted, const OutputSum &own, u32 peak, Find find, f32 *sum) {
  constexpr int MOST_SHARED = 8; // with more, each lane is better left to its own
  u32 lane = unhoisted_thread_index() % 32, terms = 0;
  // One weight selects. A NaN anywhere else in the window has reached the sum already.
  if (wanted && peak & PEAK_DECIDES && !is_nan(*sum))
    *sum = own.term(peak & PEAK_POSITION), wanted = false;
#pragma unroll 1
  for (u32 lanes = __ballot_sync(ALL_LANES, wanted); lanes;) {
    bool shares = __popc(lanes) <= MOST_SHARED;
    u32 owner = shares ? __ffs(lanes) - 1 : lane;
    OutputSum output = find(owner);
    f64 total = shares || wanted ? output.sum_runs(shares ? lane : 0, shares ? 32 : 1) : 0;
#pragma unroll 1
    for (int distance = shares ? 16 : 0; distance; distance /= 2)
      total += __shfl_xor_sync(ALL_LANES, total, distance);
    if (wanted && lane == owner) *sum = total, terms = output.terms();
    lanes = shares ? lanes & lanes - 1 : 0;
  }
  return terms;
}
