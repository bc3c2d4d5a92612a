// The two ways in which producers read a patch. Each has
//
//   start_tile()          before a tile's first chunk
//   start_chunk()         and end_chunk(), once all the producers have read it
//   start_slab(slab, again)
//   has_place(round)      whether the thread has one in that round
//   find(round)           the thread's Place in that round
//   load(place, plane)    the cell there, in that plane of the slab
#pragma once
#include "conv/patch_layout.cuh"
#include "ptx/tma.cuh"

// A thread has a place in each round, and there it takes every SHARERS-th plane.
template <class Layout> struct PatchShare {
  using T = typename Layout::Element;
  using Cell = AlignedArray<T, CELL_CHANNELS>;
  static constexpr ConvTiling TILING = Layout::TILING;
  static constexpr int THREADS = 32 * Layout::PATCH_WARPS, WIDTH = PIXEL_AXES - 1;
  static constexpr int SHARERS = TILING.sharers;
  static constexpr int ROUND_PLACES = THREADS / SHARERS;
  static constexpr int ROUNDS = (Layout::PLACES + ROUND_PLACES - 1) / ROUND_PLACES;
  static constexpr int FOLDED = TILING.folded_channels,
                       FOLDED_TAPS = FOLDED ? TILING.folded_taps : 1;
  static constexpr int CHUNK_CHANNELS = Layout::PLANES * CELL_CHANNELS;

  const ConvTileArguments &arguments;
  const TileCursor &tile;
  u32 thread;

  // Neighbouring lanes read neighbouring memory.
  DEVICE u32 first_plane() const {
    return SHARERS == 1 ? 0 : TILING.has_vectors ? thread % SHARERS : thread / ROUND_PLACES;
  }
  DEVICE int own_channel() const { return first_plane() * CELL_CHANNELS; }
  DEVICE u32 place(int round) const {
    return round * ROUND_PLACES + (SHARERS == 1         ? thread
                                   : TILING.has_vectors ? thread / SHARERS
                                                        : thread % ROUND_PLACES);
  }
  DEVICE bool has_place(int round) const {
    __builtin_assume(thread < THREADS);
    return place(round) < Layout::PLACES;
  }
  // How far a place is from the patch's first: in the input, or else within its runs.
  template <bool IN_INPUT> static DEVICE Pixel reach(u32 place) {
    Pixel reach;
#pragma unroll
    for (int axis = WIDTH; axis >= 0; place /= Layout::places(axis--)) {
      PatchAxis along = Layout::patch(axis);
      u32 number = place % Layout::places(axis), in_run = number % along.length;
      reach.along[axis] =
          IN_INPUT ? number / along.length * along.run_step + in_run * along.step : in_run;
    }
    return reach;
  }

  DEVICE int origin(const TileCursor &tile, int axis) const {
    const ConvFactors &factors = arguments.factors;
    return factors.start[axis] + Layout::first_pixel(tile, axis) * factors.step[axis];
  }
  DEVICE int first_channel(const TileCursor &tile) const {
    u32 strips = arguments.packed.strips_per_group;
    return tile.strip() < strips ? 0 : tile.strip() / strips * arguments.factors.channels;
  }
};

// From boxes that TMA has brought, with their padding. The last thread keeps it a few slabs ahead.
template <class Layout> struct RawSource : PatchShare<Layout> {
  using Share = PatchShare<Layout>;
  using Share::arguments, Share::tile, Share::WIDTH;
  using typename Share::T, typename Share::Cell;
  using Place = const T *;
  static constexpr ConvTiling TILING = Layout::TILING;
  static constexpr int ALIGNMENT = 16 / sizeof(T); // of a box's start, along the width
  static constexpr int CHANNEL_PITCH = TILING.raw[1] * TILING.raw[2] * TILING.raw[3];

  const TensorMap &map;
  typename Layout::RawBoxes boxes;
  LeadingCursor ahead{arguments, fetches()};
  int ahead_slab = 0; // of its tile; or negative, after the last
  u32 shift, stage, parity, chunk;

  DEVICE RawSource(Share share, const TensorMap &map, typename Layout::RawBoxes boxes)
      : Share(share), map(map), boxes(boxes) {
#pragma unroll 1
    for (stage = 0; stage < TILING.raw_stages; stage++) fetch_ahead();
  }

  DEVICE void start_tile() { shift = this->origin(tile, WIDTH) & ALIGNMENT - 1, chunk = 0; }
  DEVICE void start_chunk() { parity = boxes.parity(), stage = boxes.acquire(); }
  DEVICE void end_chunk() { fetch_ahead(), chunk++; }

  // To be read again, a chunk's slabs all pass through the stage of its last. As their number is
  // even, that leaves the stage's barrier at the parity that the ring expects.
  DEVICE void start_slab(int slab, bool again) {
    if (TILING.slabs == 1 || slab == 0 && !again) return;
    warps_sync<Share::THREADS>();
    if (!again) return fetch_ahead(), start_chunk();
    fetch(tile, chunk * TILING.slabs + slab);
    mbarrier_wait(boxes.full(stage), parity ^= 1);
  }

  DEVICE Place find(int round) const {
    Pixel at = Share::template reach<true>(this->place(round));
    return from_shared<T>(boxes.address(stage)) + shift +
           (at.along[0] * TILING.raw_channels + this->own_channel()) * CHANNEL_PITCH +
           (at.along[1] * TILING.raw[2] + at.along[2]) * TILING.raw[3] + at.along[3];
  }

  DEVICE Cell load(Place from, int plane) const {
    Cell cell = {};
#pragma unroll
    for (int i = 0; i < CELL_CHANNELS; i++) {
      int tap = (plane * CELL_CHANNELS + i) / TILING.raw_channels;
      int channel = (plane * CELL_CHANNELS + i) % TILING.raw_channels;
      if (tap < Share::FOLDED_TAPS)
        cell.elements[i] = from[channel * CHANNEL_PITCH + tap * TILING.folded_tap_step];
    }
    return cell;
  }

private:
  DEVICE bool fetches() const { return this->thread == Share::THREADS - 1; }

  // No proxy fence is needed: all that was read from the stage has been used before a barrier.
  DEVICE void fetch(const TileCursor &of, int slab) const {
    if (!fetches()) return;
    mbarrier_expect_bytes(boxes.full(stage), Layout::RAW_BYTES);
    tma_load_5d(boxes.address(stage), map, this->origin(of, WIDTH) & -ALIGNMENT,
                this->origin(of, 2), this->origin(of, 1),
                this->first_channel(of) + slab * TILING.raw_channels, this->origin(of, 0),
                boxes.full(stage));
  }
  DEVICE void fetch_ahead() {
    if (ahead_slab < 0) return;
    fetch(ahead, ahead_slab);
    if (++ahead_slab == arguments.packed.chunks * TILING.slabs)
      ahead_slab = ahead.advance(arguments) ? 0 : -1;
  }
};

// Of from[steps * stride]. The compiler would keep each address in registers, and spill them.
template <class T>
DEVICE void load_if(bool wanted, const T *from, int stride, int steps, T &value) {
#define LOAD_IF(type, operand)                                                                     \
  asm volatile("{ .reg .pred p; .reg .b64 at; setp.ne.u32 p, %1, 0; mad.wide.s32 at, %2, %3, %4;"  \
               "  @p ld.global." type " %0, [at]; }"                                               \
               : operand                                                                           \
               : "r"((u32)wanted), "r"(stride), "r"(steps * (int)sizeof(T)), "l"(from))
  if constexpr (is_same<T, f32>)
    LOAD_IF("f32", "+f"(value));
  else
    LOAD_IF("b16", "+h"(value.bits));
#undef LOAD_IF
}

// From global memory, with any strides.
template <class Layout> struct StridedSource : PatchShare<Layout> {
  using Share = PatchShare<Layout>;
  using Share::arguments, Share::tile, Share::WIDTH, Share::FOLDED, Share::FOLDED_TAPS;
  using typename Share::T, typename Share::Cell;
  static constexpr ConvTiling TILING = Layout::TILING;

  static constexpr int HEIGHT = WIDTH - 1;

  struct Place {
    const T *from;
    u32 inside; // a bit for each folded tap that meets the input
  };

  const T *chunk; // where its patch would start
  int channels_left;
  int needed_rows; // of a range's patch; most ranges touch fewer than they may

  DEVICE StridedSource(Share share, const TensorMap &, typename Layout::RawBoxes) : Share(share) {}

  DEVICE void start_tile() {
    const ConvFactors &factors = arguments.factors;
    chunk = (const T *)factors.x +
            (this->first_channel(tile) + this->own_channel()) * factors.x_channel_stride;
    channels_left = factors.channels - this->own_channel();
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++) chunk += origin(axis) * factors.x_stride[axis];
    Pixel last = Layout::pixel_in_tile(Layout::range_start(tile), Layout::CONSUMERS - 1,
                                       Layout::CONSUMER_ROWS - 1);
    needed_rows = last.along[HEIGHT] + 1 + Layout::patch(HEIGHT).length - Layout::box(HEIGHT);
  }

  DEVICE bool has_place(int round) const {
    return Share::has_place(round) && (!Layout::IS_RANGE || row_in_run(round) < needed_rows);
  }

  DEVICE void start_chunk() {}
  DEVICE void end_chunk() {
    chunk += Share::CHUNK_CHANNELS * arguments.factors.x_channel_stride;
    channels_left -= Share::CHUNK_CHANNELS;
  }
  DEVICE void start_slab(int, bool) {}

  DEVICE Place find(int round) const {
    const ConvFactors &factors = arguments.factors;
    Pixel reach = Share::template reach<true>(this->place(round));
    if constexpr (Layout::IS_RANGE) {
      constexpr u32 IMAGE_ROWS = TILING.range_height + TILING.range_gap;
      reach.along[0] = u32(tile.digit(HEIGHT) + row_in_run(round)) / IMAGE_ROWS;
      reach.along[HEIGHT] -= reach.along[0] * IMAGE_ROWS * Layout::patch(HEIGHT).step;
    }
    int offset = 0;
    u32 inside = 0;
#pragma unroll
    for (int axis = WIDTH; axis >= 0; axis--) {
      offset += reach.along[axis] * (int)factors.x_stride[axis];
      u32 at = origin(axis) + reach.along[axis], size = factors.size[axis];
      if (axis < WIDTH && at >= size) inside = 0;
#pragma unroll
      for (int tap = 0; axis == WIDTH && tap < FOLDED_TAPS; tap++)
        inside |= (at + tap * TILING.folded_tap_step < size) << tap;
    }
    return {chunk + offset, has_place(round) ? inside : 0};
  }

  DEVICE Cell load(Place place, int plane) const {
    const ConvFactors &factors = arguments.factors;
    int first = plane * CELL_CHANNELS;
    Cell cell = {};
    if constexpr (TILING.has_vectors) {
      if (place.inside && (!TILING.is_ragged || first < channels_left))
        cell = *(const Cell *)(place.from + first);
    } else {
#pragma unroll
      for (int i = 0; i < CELL_CHANNELS; i++) {
        int tap = 0, channel = first + i;
        if constexpr (FOLDED > 0) tap = channel / FOLDED, channel %= FOLDED;
        bool exists = FOLDED ? tap < FOLDED_TAPS : !TILING.is_ragged || channel < channels_left;
        load_if(exists && place.inside >> tap & 1,
                place.from + tap * TILING.folded_tap_step * (int)factors.x_stride[WIDTH],
                (int)factors.x_channel_stride, channel, cell.elements[i]);
      }
    }
    return cell;
  }

private:
  // The patch of a range has whole rows.
  DEVICE int origin(int axis) const {
    return Layout::IS_RANGE && axis == WIDTH ? arguments.factors.start[WIDTH]
                                             : Share::origin(tile, axis);
  }
  DEVICE int row_in_run(int round) const {
    return Share::template reach<false>(this->place(round)).along[HEIGHT];
  }
};
