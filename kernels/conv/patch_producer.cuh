// The warps that bring a convolution's patches to shared memory, as cells. They split each f32
// value once for all the taps that meet it.
//
// An f32 chunk has one scale, which should depend on its largest value. To make only one pass, the
// warps keep the last scale, and do a chunk again in the rare case that this was unfit. Each tile
// starts from the same guess.
#pragma once
#include "conv/patch_sources.cuh"
#include "matmul/survey.cuh"

// A new scale takes the largest value to half of what it may be. An old one may leave it
// lower, but not below LOWEST_TOP if that costs any bits.
constexpr f32 HEADROOM = 2, HIGHEST_TOP = 0x1p15f, LOWEST_TOP = 0x1p11f;
// Smaller chunks share its scale, at which any subnormal is far below what the guard accepts.
constexpr f32 LEAST_CHUNK_TOP = 0x1p-105f;

template <class Layout> struct PatchProducer {
  static constexpr ConvTiling TILING = Layout::TILING;
  using Source =
      typename Choose<(TILING.raw_stages > 0), RawSource<Layout>, StridedSource<Layout>>::Type;
  using Cell = typename Source::Cell;
  using Stage = typename Layout::PatchStage;
  static constexpr int THREADS = Source::THREADS, SHARERS = Source::SHARERS;
  static constexpr int OWN_PLANES = Layout::PLANES / SHARERS;
  static constexpr int SLAB_PLANES = OWN_PLANES / TILING.slabs; // of a thread
  static constexpr int HELD = TILING.held_cells, ROUNDS_AT_ONCE = (HELD - 1) / SLAB_PLANES + 1;

  Source source;
  typename Layout::Patches patches;
  Scale scale{1};
  PatchFacts so_far;

  // What a thread has seen of a chunk.
  struct Findings {
    f32 top;
    u32 bits, faint_cells; // all those of the values; and one for each cell
    u32 least_rotated = ~0u;
  };

  DEVICE void store(Stage &stage, int round, int own_plane, const Cell &cell,
                    Findings &found) const {
    u32 plane = own_plane * SHARERS + source.first_plane();
    u32 at = plane * TILING.plane_pitch + source.place(round);
    if constexpr (Layout::SPLITS) {
      u32 bits = 0, hi[4], lo[4];
#pragma unroll
      for (f32 value : cell.elements)
        found.top = fmaxf(found.top, fabsf(value)), bits |= __float_as_uint(value);
      found.bits |= bits;
      // Rotated so that the exponent is last, only powers of two are from 1 to 255.
      bits &= 0x7fffffff;
      found.least_rotated = min(found.least_rotated, __funnelshift_l(bits, bits, 9) - 1);
      if (has_faint_value(cell.elements, scale))
        found.faint_cells |= 1u << own_plane << round * OWN_PLANES;
      split_run(cell.elements, scale, hi, lo);
      stage.halves[0][at] = {hi[0], hi[1], hi[2], hi[3]};
      stage.halves[1][at] = {lo[0], lo[1], lo[2], lo[3]};
    } else {
      *(Cell *)&stage.halves[0][at] = cell;
    }
  }

  // Loads come in batches, so that they wait together.
  DEVICE void copy_rounds(Stage &stage, int slab, int round, Findings &found) const {
    constexpr int AT_ONCE = ROUNDS_AT_ONCE * SLAB_PLANES;
    typename Source::Place places[ROUNDS_AT_ONCE];
#pragma unroll
    for (int i = 0; i < ROUNDS_AT_ONCE; i++) places[i] = source.find(round + i);
#pragma unroll
    for (int first = 0; first < AT_ONCE; first += HELD) {
      Cell held[HELD];
#pragma unroll
      for (int i = first; i < first + HELD && i < AT_ONCE; i++)
        held[i - first] = source.load(places[i / SLAB_PLANES], i % SLAB_PLANES * SHARERS);
      if (first == 0 && round == 0 && slab == 0) patches.await_empty();
#pragma unroll
      for (int i = first; i < first + HELD && i < AT_ONCE; i++)
        if (source.has_place(round + i / SLAB_PLANES))
          store(stage, round + i / SLAB_PLANES, slab * SLAB_PLANES + i % SLAB_PLANES,
                held[i - first], found);
    }
  }

  DEVICE Findings copy(Stage &stage, bool again) {
    Findings found = {};
#pragma unroll 1
    for (int slab = 0; slab < TILING.slabs; slab++) {
      source.start_slab(slab, again);
#pragma unroll 1
      for (int round = 0; round < Source::ROUNDS; round += ROUNDS_AT_ONCE)
        copy_rounds(stage, slab, round, found);
    }
    return found;
  }

  static DEVICE u32 warp_or(u32 bits) { return __reduce_or_sync(ALL_LANES, bits); }
  static DEVICE u32 warp_max(u32 bits) { return __reduce_max_sync(ALL_LANES, bits); }

  // Where the chunk's faint cells are, and how many.
  DEVICE void add_faint(u32 cells, Stage &stage) {
    Zones own = {};
    u32 count = __popc(cells);
#pragma unroll 1
    for (; cells; cells &= cells - 1) {
      u32 place = source.place((__ffs(cells) - 1) / OWN_PLANES);
      own.add(Layout::template zones<false>(Source::template reach<false>(place)));
    }
    u32 lane = source.thread % 32;
    auto merge_lanes = [](uint4 of) {
      return uint4{warp_or(of.x), warp_or(of.y), __reduce_add_sync(ALL_LANES, of.z)};
    };
    stage.faint_by_warp[source.thread / 32] = merge_lanes({own.across, own.down, count});
    warps_sync<THREADS>();
    uint4 all = merge_lanes(lane < Layout::PATCH_WARPS ? stage.faint_by_warp[lane] : uint4{});
    add_faint({all.x, all.y}, all.z);
  }
  DEVICE void add_faint(Zones zones, u32 cells) {
    so_far.marks |= HAS_FAINT, so_far.zones.add(zones), so_far.faint_cells += cells;
    so_far.faint_down = fmaxf(so_far.faint_down, scale.down);
  }

  // The guard accepts nothing from a chunk with values from OVERFLOWING_TOP on, whatever its scale.
  DEVICE bool changes_scale(f32 top, u32 marks) {
    top = fmaxf(top, LEAST_CHUNK_TOP);
    bool is_unfit =
        top >= HIGHEST_TOP * scale.down || marks & HAS_FAINT && top < LOWEST_TOP * scale.down;
    if (!is_unfit || top >= OVERFLOWING_TOP) return false;
    scale = Scale(top * HEADROOM);
    return true;
  }

  DEVICE void split_chunk(Stage &stage) {
    Findings found;
    f32 top;
    u32 marks, lane = source.thread % 32;
    for (bool again = false;; again = true, warps_sync<THREADS>()) {
      found = copy(stage, again);
      marks = (found.faint_cells ? HAS_FAINT : 0) | (found.least_rotated < 255 ? HAS_POWERS : 0) |
              (found.bits & Survey::LAST_BITS ? HAS_LONG : 0);
      stage.by_warp[source.thread / 32] = {warp_max(__float_as_uint(found.top)), warp_or(marks)};
      warps_sync<THREADS>();
      uint2 of_warp = lane < Layout::PATCH_WARPS ? stage.by_warp[lane] : uint2{};
      top = __uint_as_float(warp_max(of_warp.x)), marks = warp_or(of_warp.y);
      if (!changes_scale(top, marks)) break;
    }
    if (marks & HAS_FAINT) add_faint(found.faint_cells, stage);
    // What the running sums may lose to underflow is less than one faint cell in every window.
    if (top > 0 && scale.down < Scale(UNDERFLOWING_TOP).down) add_faint({~0u, ~0u}, 1);
    so_far.top = fmaxf(so_far.top, top);
    so_far.marks |= marks | (top >= OVERFLOWING_TOP ? OVERFLOWS : 0);
    if (source.thread == 0) stage.down = scale.down, stage.marks = marks, stage.so_far = so_far;
  }

  // The source's tile is this cursor's.
  DEVICE void run(LeadingCursor &tile) {
    f32 likely_top = Layout::SPLITS ? *source.arguments.packed.likely_top : 1;
    do {
      source.start_tile();
      so_far = {}, scale = Scale(fmaxf(likely_top, LEAST_CHUNK_TOP) * HEADROOM);
#pragma unroll 1
      for (int chunk = 0; chunk < source.arguments.packed.chunks; chunk++, patches.advance()) {
        Stage &stage = *from_shared<Stage>(patches.address(patches.stage()));
        source.start_chunk();
        if constexpr (Layout::SPLITS)
          split_chunk(stage);
        else
          copy(stage, false), warps_sync<THREADS>();
        if (source.thread == 0) mbarrier_arrive(patches.full(patches.stage()));
        source.end_chunk();
      }
    } while (tile.advance(source.arguments));
  }
};
