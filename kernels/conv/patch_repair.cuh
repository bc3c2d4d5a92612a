// Reviews the sums that the guard doubts, and recomputes those that stay in doubt, in f64. Both
// read the caller's own operands.
#pragma once
#include "conv/patch_guard.cuh"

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

  // A *run* is some channels at one tap. Runs are numbered with the taps fastest, as weights lie.
  static constexpr int RUN = 8;
  DEVICE u32 runs() const { return (factors.channels + RUN - 1) / RUN * filter.taps(); }

  // Calls add(x, w) for each of its terms, once all are loaded.
  template <class Add> DEVICE void add_run(u32 number, Add add) const {
    Tap tap = filter.tap(take_digit(number, filter.taps()));
    const f32 *x = input(tap), *w = filter.weight<f32>(group, output, tap);
    if (!x) return;
    int channel = number * RUN;
    x += channel * factors.x_channel_stride, w += channel * factors.w_channel_stride;
    f32 a[RUN] = {}, b[RUN] = {};
#pragma unroll
    for (int i = 0; i < RUN; i++, x += factors.x_channel_stride, w += factors.w_channel_stride)
      if (channel + i < factors.channels) a[i] = *x, b[i] = *w;
#pragma unroll
    for (int i = 0; i < RUN; i++) add(a[i], b[i]);
  }

  // Over every `stride`-th run, from `first` on.
  DEVICE f64 sum_runs(u32 first, u32 stride) const {
    f64 sum = 0;
#pragma unroll 1
    for (u32 number = first; number < runs(); number += stride)
      add_run(number, [&](f64 x, f64 w) { sum = fma(x, w, sum); });
    return sum;
  }

  // Whether the sizes of a few terms reach the limit. They start at the middle tap, which is the
  // least likely to meet padding, and stay there if it has enough channels.
  DEVICE bool terms_reach(f64 limit) const {
    constexpr int MOST_RUNS = 8;
    u32 taps = filter.taps(), step = runs() > MOST_RUNS * taps ? taps : 1;
    f32 sizes = 0;
#pragma unroll 1
    for (u32 i = 0; i < min(runs(), MOST_RUNS) && sizes < limit; i++)
      add_run((taps / 2 + i * step) % runs(),
              [&](f32 x, f32 w) { sizes = __fmaf_rz(fabsf(x), fabsf(w), sizes); });
    return sizes >= limit;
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

// For a warp.
template <class Layout> struct DoubtedSums {
  using Sums = TileSums<Layout>;
  using SumDoubts = Doubts<Sums::COUNT>;

  const ConvTileArguments &arguments;
  ConsumerOrigin origin;
  u32 thread = consumer_thread();

  // Removes the doubts about sums whose terms only cancel, and about all that lie outside the
  // output's `shape`, which must not be repaired.
  DEVICE void review(SumDoubts &doubts, DoubtLimit limit, const LineSummary *summaries,
                     const i64 *shape) const {
    for_each_doubt(doubts, [&](u32 i, bool is_doubted) {
      OutputSum own = find(i, thread);
      LineSummary line = summaries[line_of(i)];
      if (is_doubted &&
          (!exists(own, i, shape) || own.terms_reach((f64)limit.of(line) * line.unscale)))
        doubts.remove(i);
    });
  }

  DEVICE void repair(const SumDoubts &doubts, Sums &sums) const {
    const u32 *peaks = arguments.packed.peaks + (i64)origin.strip * GuardNotes<Layout>::LINES;
    u64 terms = 0;
    f32 kept[Sums::COUNT]; // in local memory, which leaves the registers to the repairs
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++) kept[i] = sums[i];
    for_each_doubt(doubts, [&](u32 i, bool is_doubted) {
      auto of_lane = [&](u32 lane) {
        return find(__shfl_sync(ALL_LANES, i, lane), thread / 32 * 32 + lane);
      };
      terms += repair_sums(is_doubted, find(i, thread), peaks[line_of(i)], of_lane, kept + i);
    });
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++) sums[i] = kept[i];
    if (terms) atomicAdd(&arguments.repairs->repaired, terms);
  }

private:
  // All the lanes call body(i, is_doubted) together, until none has a doubt left.
  template <class Body> static DEVICE void for_each_doubt(const SumDoubts &doubts, Body body) {
#pragma unroll 1
    for (u32 start = 0; start < Sums::COUNT; start += 32) {
#pragma unroll 1
      for (u32 bits = doubts.from(start, Sums::COUNT); __any_sync(ALL_LANES, bits);
           bits &= bits - 1)
        body(start + (bits ? __ffs(bits) - 1 : 0), bits != 0);
    }
  }

  DEVICE u32 line_of(u32 i) const {
    return Sums::phase(i) * Layout::COLUMNS + Sums::column(i, thread);
  }

  DEVICE OutputSum find(u32 i, u32 owner) const {
    Pixel pixel = Layout::pixel_of_row(origin.row + Sums::row(i, owner));
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++) pixel.along[axis] += origin.pixel.along[axis];
    return {arguments.factors, Filter(arguments.factors, Sums::phase(i)), pixel, origin.group,
            int(origin.output + Sums::column(i, owner))};
  }

  DEVICE bool exists(const OutputSum &sum, u32 i, const i64 *shape) const {
    bool exists = Layout::is_in_box(Sums::row(i, thread)) && sum.output < arguments.factors.outputs;
    u32 phase = Sums::phase(i);
#pragma unroll
    for (int axis = PIXEL_AXES - 1; axis >= 0; phase /= Layout::phases(axis--))
      exists &= sum.pixel.along[axis] * Layout::phases(axis) + phase % Layout::phases(axis) <
                shape[AXIS_DIMENSION(axis)];
    return exists;
  }
};
