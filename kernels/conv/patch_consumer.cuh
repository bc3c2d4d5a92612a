// A warpgroup that multiplies its rows of each tile, and runs the epilogue on them.
#pragma once
#include "conv/patch_finish.cuh"
#include "conv/patch_guard.cuh"
#include "conv/patch_multiply.cuh"
#include "conv/patch_repair.cuh"

template <class Layout> struct ConsumerMemory {
  alignas(16) f32 piece[greatest(Layout::TILING.piece * Layout::PIECE_PITCH, 4)];
  u32 cache[greatest(Layout::COLUMNS * Layout::TILING.cached_count, 1)]; // the epilogue's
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
  ChunkMultiplier<Layout> multiplier;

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

  DEVICE ConsumerOrigin locate(const TileCursor &tile) const {
    u32 strips = arguments.packed.strips_per_group;
    ConsumerOrigin origin{{}, 0, 0, int(tile.strip() * COLUMNS), tile.strip()};
    if (origin.strip >= strips)
      origin.group = origin.strip / strips, origin.output = origin.strip % strips * COLUMNS;
    if constexpr (Layout::IS_RANGE) {
      origin.pixel.along[0] = tile.digit(0);
      origin.row = Layout::range_start(tile) + consumer * Layout::CONSUMER_ROWS;
    } else {
#pragma unroll
      for (int axis = 0; axis < PIXEL_AXES; axis++)
        origin.pixel.along[axis] =
            Layout::first_pixel(tile, axis) +
            (axis == Layout::TILING.stacked_axis) * consumer * Layout::box(axis);
    }
    int outputs = arguments.factors.outputs;
    origin.channel = origin.group * outputs + origin.output;
    origin.channel_end = (origin.group + 1) * outputs;
    return origin;
  }

  DEVICE void start_tile(const TileCursor &tile) {
    if (Layout::IS_RANGE) multiplier.find_rows(Layout::range_start(tile), consumer);
    prefetch_operands<Layout, Program, Epilogue>(step, locate(tile));
  }

  DEVICE void finish(const ConsumerOrigin &origin, Sums &sums) const {
    finish_sums<Layout, Program, Epilogue>(step, sums, origin, memory.piece, memory.cache);
  }

  // Returns false if the last tile had the same strip. Else the caller must sync the warpgroup.
  DEVICE bool fetch_columns(const TileCursor &tile) {
    if (tile.strip() == fetched_strip) return false;
    fetched_strip = tile.strip();
    ConsumerOrigin origin = locate(tile);
    int column = consumer_thread();
    warpgroup_sync();
    if (column < COLUMNS)
      cache_channel<Program, Epilogue>(step, min(origin.channel + column, origin.channel_end - 1),
                                       memory.cache + column * CACHED);
    return true;
  }

  DEVICE void run() {
    TileCursor tile;
    if (!Layout::IS_RANGE) multiplier.find_rows(0, consumer);
    if constexpr (!Layout::STREAMS) weights.acquire();
    if constexpr (SPLITS) {
      PatchGuard<Layout> guard{memory.notes};
      do {
        if (fetch_columns(tile)) guard.fetch_columns(arguments.packed, tile.strip());
        start_tile(tile);
        Sums sums;
        guard.start_tile(tile);
        multiply(sums, &guard);
        Doubts<Sums::COUNT> doubts = {};
        bool has_doubts = false;
        if (!guard.is_plain()) {
          DoubtLimit limit;
          doubts = guard.test(sums, arguments, limit);
          if (__any_sync(ALL_LANES, doubts.any())) {
            DoubtedSums<Layout>{arguments, locate(tile)}.review(doubts, limit,
                                                                memory.notes.summaries, step.shape);
            has_doubts = __any_sync(ALL_LANES, doubts.any());
          }
          guard.correct_coherent(sums);
        }
        guard.finish(sums);
        if (has_doubts) DoubtedSums<Layout>{arguments, locate(tile)}.repair(doubts, sums);
        finish(locate(tile), sums);
      } while (tile.advance(arguments));
    } else {
      do {
        if (fetch_columns(tile)) warpgroup_sync();
        start_tile(tile);
        Sums sums;
        multiply(sums, nullptr);
        finish(locate(tile), sums);
      } while (tile.advance(arguments));
    }
  }
};
