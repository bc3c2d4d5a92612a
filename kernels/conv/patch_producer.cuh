// The warps that bring a convolution's patches to shared memory, as cells. They split each f32
// value once for all the taps that meet it.
//
// An f32 chunk has one scale, which should depend on its largest value. To make only one pass, the
// warps keep the last scale, and do a chunk again in the rare case that this was unfit.
#pragma once
#include "conv/patch_sources.cuh"
#include "matmul/survey.cuh"

// A new scale takes the largest value to half of what it may be. An old one may leave it
// lower, but not below LOWEST_TOP if that costs any bits.
constexpr f32 HEADROOM = 2, HIGHEST_TOP = 0x1p15f, LOWEST_TOP = 0x1p11f;
// Smaller chunks share its scale, at which any subnormal is far below what the guard accepts.
constexpr f32 LEAST_CHUNK_TOP = 0x1p-105f;
constexpr f32 LIKELY_TOP = 4; // of normalised activations

template <class Layout> struct PatchProducer {
  static constexpr ConvTiling TILING = Layout::TILING;
  using Source =
      typename Choose<(TILING.raw_stages > 0), RawSource<Layout>, StridedSource<Layout>>::Type;
  using Cell = typename Source::Cell;
  using Stage = typename Layout::PatchStage;
  static constexpr int THREADS = Source::THREADS, SHARERS = Source::SHARERS;
  static constexpr int OWN_PLANES = Layout::PLANES / SHARERS;
  static constexpr int HELD = TILING.held_cells;

  Source source;
  typename Layout::Patches patches;
  Scale scale{LIKELY_TOP * HEADROOM};
  PatchFacts so_far;

  // What a thread has seen of a chunk.
  struct Findings {
    f32 top;
    u32 bits, faint_cells; // all those of the values; and one for each cell
    u32 least_turned = ~0u;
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
      // With the exponent last, only powers of two come to between 1 and 255.
      bits &= 0x7fffffff;
      found.least_turned = min(found.least_turned, __funnelshift_l(bits, bits, 9) - 1);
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
  DEVICE Findings copy(Stage &stage) const {
    constexpr int AT_ONCE = Source::ROUNDS_AT_ONCE * OWN_PLANES;
    Findings found = {};
#pragma unroll 1
    for (int round = 0; round < Source::ROUNDS; round += Source::ROUNDS_AT_ONCE) {
#pragma unroll
      for (int first = 0; first < AT_ONCE; first += HELD) {
        Cell held[HELD];
#pragma unroll
        for (int i = first; i < first + HELD && i < AT_ONCE; i++)
          held[i - first] = source.load(round + i / OWN_PLANES, i % OWN_PLANES * SHARERS);
        if (first == 0 && round == 0) patches.await_empty();
#pragma unroll
        for (int i = first; i < first + HELD && i < AT_ONCE; i++)
          if (source.has_place(round + i / OWN_PLANES))
            store(stage, round + i / OWN_PLANES, i % OWN_PLANES, held[i - first], found);
      }
    }
    return found;
  }

  DEVICE PatchFacts describe(const Findings &found) const {
    PatchFacts facts = {found.top, (found.faint_cells ? HAS_FAINT : 0) |
                                       (found.least_turned < 255 ? HAS_POWERS : 0) |
                                       (found.bits & Survey::LAST_BITS ? HAS_LONG : 0)};
#pragma unroll 1
    for (u32 cells = found.faint_cells; cells; cells &= cells - 1, facts.faint_cells++) {
      u32 place = source.place((__ffs(cells) - 1) / OWN_PLANES);
      facts.zones.add(Layout::template zones<false>(Source::template reach<false>(place)));
    }
    return facts;
  }

  static DEVICE PatchFacts merge_over_warp(const PatchFacts &own) {
    return {__uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(own.top))),
            __reduce_or_sync(ALL_LANES, own.marks),
            {__reduce_or_sync(ALL_LANES, own.zones.across),
             __reduce_or_sync(ALL_LANES, own.zones.down)},
            __reduce_add_sync(ALL_LANES, own.faint_cells)};
  }
  DEVICE PatchFacts merge(const PatchFacts &own, Stage &stage) const {
    u32 lane = source.thread % 32;
    stage.by_warp[source.thread / 32] = merge_over_warp(own);
    warps_sync<THREADS>();
    return merge_over_warp(lane < Layout::PATCH_WARPS ? stage.by_warp[lane] : PatchFacts{});
  }

  // The guard accepts nothing from a chunk with values from OVERFLOWING_TOP on, whatever its scale.
  DEVICE bool changes_scale(const PatchFacts &facts) {
    f32 top = fmaxf(facts.top, LEAST_CHUNK_TOP);
    bool is_unfit =
        top >= HIGHEST_TOP * scale.down || facts.marks & HAS_FAINT && top < LOWEST_TOP * scale.down;
    if (!is_unfit || top >= OVERFLOWING_TOP) return false;
    scale = Scale(top * HEADROOM);
    return true;
  }

  DEVICE void split_chunk(Stage &stage) {
    PatchFacts facts;
    while (changes_scale(facts = merge(describe(copy(stage)), stage))) warps_sync<THREADS>();
    // What the running sums may lose to underflow is less than one faint cell in every window.
    if (facts.top > 0 && scale.down < Scale(UNDERFLOWING_TOP).down)
      facts.marks |= HAS_FAINT, facts.zones = {~0u, ~0u}, facts.faint_cells++;
    so_far.top = fmaxf(so_far.top, facts.top), so_far.marks |= facts.marks;
    so_far.zones.add(facts.zones), so_far.faint_cells += facts.faint_cells;
    if (facts.faint_cells) so_far.faint_down = fmaxf(so_far.faint_down, scale.down);
    if (source.thread == 0)
      stage.down = scale.down, stage.marks = facts.marks, stage.so_far = so_far;
  }

  DEVICE void run() {
    TileCursor tile(source.arguments);
    do {
      source.start_tile(tile);
      so_far = {};
#pragma unroll 1
      for (int chunk = 0; chunk < source.arguments.packed.chunks; chunk++, patches.advance()) {
        Stage &stage = *from_shared<Stage>(patches.address(patches.stage()));
        source.start_chunk();
        if constexpr (Layout::SPLITS)
          split_chunk(stage);
        else
          copy(stage), warps_sync<THREADS>();
        if (source.thread == 0) mbarrier_arrive(patches.full(patches.stage()));
        source.end_chunk();
      }
    } while (tile.advance(source.arguments));
  }
};
