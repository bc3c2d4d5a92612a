// A warpgroup that multiplies its box of each tile, and runs the epilogue on it.
#pragma once
#include "conv/patch_finish.cuh"
#include "conv/patch_guard.cuh"
#include "conv/patch_multiply.cuh"
#include "conv/patch_repair.cuh"

template <class Layout> struct ConsumerMemory {
  alignas(16) f32 piece[greatest(Layout::TILING.piece * Layout::PIECE_PITCH, 4)];
  u32 cache[greatest(Layout::COLUMNS * Layout::TILING.cached, 1)]; // the epilogue's
  typename Choose<Layout::SPLITS, GuardNotes<Layout>, char>::Type notes;
};

template <class Layout, class Program, class Epilogue> struct PatchConsumer {
  using Sums = TileSums<Layout>;
  using Stage = typename Layout::PatchStage;
  static constexpr bool SPLITS = Layout::SPLITS;
  static constexpr int COLUMNS = Layout::COLUMNS;
  static constexpr int CACHED = cache_slot<Epilogue>(WALK_OPERANDS);

  const ConvTileArguments &arguments;
  const EpilogueArguments<Program> &step;
  ConsumerMemory<Layout> &memory;
  typename Layout::Patches patches;
  typename Layout::Weights weights;
  int consumer;
  u32 fetched_strip = ~0u;
  ChunkMultiplier<Layout> multiplier{consumer};

  DEVICE void multiply(Sums &sums, PatchGuard<Layout> *guard) {
    u32 resident = weights.memory, at;
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++) sums[i] = 0;
    multiplier.start_tile();
#pragma unroll 1
    for (int chunk = 0;; patches.release(at)) {
      u32 patch = patches.address(at = patches.acquire());
      const Stage &stage = *from_shared<Stage>(patch);
      if constexpr (SPLITS) guard->add_chunk(stage, chunk == 0);
      multiplier.start(patch);
      Layout::template for_each_block<Layout::TILING.unrolls>(
          [&](auto set, auto steps, int first, int next_steps) {
            constexpr int STEP_BYTES = Layout::step_bytes(set.VALUE);
            u32 filled;
            multiplier.template add_block<set.VALUE, steps.VALUE>(sums, first, next_steps, [&] {
              return Layout::STREAMS ? weights.address(filled = weights.acquire()) : resident;
            });
            if constexpr (Layout::STREAMS) weights.release(filled);
            resident += steps.VALUE * STEP_BYTES;
          });
      if (++chunk == arguments.packed.chunks) break;
    }
    if constexpr (SPLITS) guard->patch = from_shared<Stage>(patches.address(at))->so_far;
    __syncwarp();
    patches.release(at);
  }

  // The first of a consumer's sums.
  struct Origin {
    Pixel pixel;
    int group, output;
    u32 strip;
    int channel, channel_end; // among those of all groups
  };
  DEVICE Origin locate(const TileCursor &tile) const {
    u32 strips = arguments.packed.strips_per_group;
    Origin origin{{}, 0, int(tile.strip() * COLUMNS), tile.strip()};
    if (origin.strip >= strips)
      origin.group = origin.strip / strips, origin.output = origin.strip % strips * COLUMNS;
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++)
      origin.pixel.along[axis] =
          tile.digit(axis) * Layout::tile_size(axis) +
          (axis == Layout::TILING.stacked_axis) * consumer * Layout::box(axis);
    int outputs = arguments.factors.outputs;
    origin.channel = origin.group * outputs + origin.output;
    origin.channel_end = (origin.group + 1) * outputs;
    return origin;
  }

  DEVICE void repair(const Origin &origin, const Doubts<Sums::COUNT> &doubts, Sums &sums) const {
    const ConvFactors &factors = arguments.factors;
    u32 thread = consumer_thread();
    u64 terms = 0;
    f32 kept[Sums::COUNT]; // in local memory, which leaves the registers to the repairs
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++) kept[i] = sums[i];
    auto find = [&](u32 i, u32 lane) {
      u32 owner = thread / 32 * 32 + lane;
      Pixel pixel = Layout::pixel_of_row(Sums::row(i, owner));
#pragma unroll
      for (int axis = 0; axis < PIXEL_AXES; axis++) pixel.along[axis] += origin.pixel.along[axis];
      return OutputSum{factors, Filter(factors, Sums::phase(i)), pixel, origin.group,
                       int(origin.output + Sums::column(i, owner))};
    };
#pragma unroll 1
    for (u32 start = 0; start < Sums::COUNT; start += 32) {
      u32 bits = doubts.from(start, Sums::COUNT);
#pragma unroll 1
      for (; __any_sync(ALL_LANES, bits); bits &= bits - 1) {
        u32 i = start + (bits ? __ffs(bits) - 1 : 0);
        OutputSum own = find(i, thread % 32);
        bool wanted =
            bits && Layout::is_in_box(Sums::row(i, thread)) && own.output < factors.outputs;
        u32 phase = Sums::phase(i);
#pragma unroll
        for (int axis = PIXEL_AXES - 1; axis >= 0; phase /= Layout::phases(axis--))
          wanted &= own.pixel.along[axis] * Layout::phases(axis) + phase % Layout::phases(axis) <
                    step.shape[axis_dimension(axis)];
        i64 line = ((i64)origin.strip * Layout::PHASES + Sums::phase(i)) * COLUMNS +
                   Sums::column(i, thread);
        terms += repair_sums(
            wanted, own, wanted ? arguments.packed.peaks[line] : 0,
            [&](u32 lane) { return find(__shfl_sync(ALL_LANES, i, lane), lane); }, kept + i);
      }
    }
#pragma unroll
    for (int i = 0; i < Sums::COUNT; i++) sums[i] = kept[i];
    if (terms) atomicAdd(&arguments.repairs->repaired, terms);
  }

  DEVICE void finish(const Origin &origin, Sums &sums) const {
    finish_box<Layout, Program, Epilogue>(step, sums,
                                          corner_of<Layout>(origin.pixel, origin.channel),
                                          origin.channel_end, memory.piece, memory.cache);
  }

  DEVICE void prefetch(const Origin &origin) const {
    prefetch_box<Layout, Program, Epilogue>(step, corner_of<Layout>(origin.pixel, origin.channel),
                                            origin.channel_end);
  }

  // Returns false if the last tile had the same strip. Else the caller must sync the warpgroup.
  DEVICE bool fetch_columns(const TileCursor &tile) {
    if (tile.strip() == fetched_strip) return false;
    fetched_strip = tile.strip();
    Origin origin = locate(tile);
    int column = consumer_thread();
    warpgroup_sync();
    if (column < COLUMNS)
      cache_channel<Program, Epilogue>(step, min(origin.channel + column, origin.channel_end - 1),
                                       memory.cache + column * CACHED);
    return true;
  }

  DEVICE void run() {
    TileCursor tile;
    if constexpr (!Layout::STREAMS) weights.acquire();
    if constexpr (SPLITS) {
      PatchGuard<Layout> guard{memory.notes};
      do {
        if (fetch_columns(tile)) guard.fetch_columns(arguments.packed, tile.strip());
        prefetch(locate(tile));
        Sums sums;
        guard.start_tile();
        multiply(sums, &guard);
        Origin origin = locate(tile);
        Doubts<Sums::COUNT> doubts = {};
        bool has_doubts = false;
        if (!guard.is_plain()) {
          doubts = guard.test(sums, arguments);
          has_doubts = __any_sync(ALL_LANES, doubts.any());
          guard.correct_coherent(sums);
        }
        guard.finish(sums);
        if (has_doubts) repair(origin, doubts, sums);
        finish(origin, sums);
      } while (tile.advance(arguments));
    } else {
      do {
        if (fetch_columns(tile)) warpgroup_sync();
        prefetch(locate(tile));
        Sums sums;
        multiply(sums, nullptr);
        finish(locate(tile), sums);
      } while (tile.advance(arguments));
    }
  }
};
