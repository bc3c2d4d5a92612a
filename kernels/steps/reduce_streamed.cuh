// A reduction over rows of any length, which each pass reads a tile at a time. The blocks along y
// share a row, taking its tiles in turn: see Split.
#pragma once
#include "steps/reduce_io.cuh"

template <int SLOT> struct RunningPartials { Running<Partial<SLOT>> rows[THREAD_ROWS]; };

template <class Body> DEVICE void for_each_tile(ReduceIo &io, const Split &split, Body body) {
  Index length = io.along().size, stride = (Index)split.parts * SPAN<Along>;
#pragma unroll 1
  for (Index origin = (Index)blockIdx.y * SPAN<Along>; origin < length; origin += stride) {
    io.along().start = origin + member() * Along::VECTOR;
    if constexpr (COLUMNS && Inner::VECTOR == 1)
      io.fetch_unclamped_if_whole();
    else
      io.fetch();
    body();
    if (length - origin <= stride) break; // before the index can overflow
  }
}

template <int SLOT> DEVICE Partial<SLOT> &saved(const Split &split, int part, int thread_row) {
  auto *partials = (Partial<SLOT> *)(split.partials + SLOT * split.bytes_per_reduction);
  return partials[((i64)blockIdx.x * split.parts + part) * BLOCK_ROWS + row_in_block(thread_row)];
}

template <int TIER, bool IS_PLAIN>
DEVICE bool try_reducing_tiles(ReduceIo &io, const Split &split,
                               Tuple<RunningPartials, REDUCTIONS> &running) {
  bool stands = true;
  running = {};
  for_each_tile(io, split, [&] {
    stands &= io.try_reducing<TIER, IS_PLAIN>();
    for_each_partial<TIER>([&](auto slot, int row) {
      running.get<slot.VALUE>().rows[row].add(io.partials.get<slot.VALUE>().rows[row]);
    });
  });
  return stands;
}

// A tier's totals come from the partial results of an earlier launch, or else from the rows.
template <int TIER> DEVICE void run_from_tier(ReduceIo &io, const Split &split) {
  if constexpr (TIER <= Program::TIERS) {
    Tuple<RunningPartials, REDUCTIONS> running;
    if (TIER < split.tier) {
#pragma unroll(greatest(16 / (THREAD_ROWS * REDUCTIONS), 2))
      for (int part = member(); part < split.parts; part += Along::THREADS)
        for_each_partial<TIER>([&](auto slot, int row) {
          running.get<slot.VALUE>().rows[row].add(saved<slot.VALUE>(split, part, row));
        });
    } else if constexpr (has_f32_product<TIER>()) {
      // A warp's lanes fetch together, so they must also try again together.
      if (!__all_sync(ALL_LANES, try_reducing_tiles<TIER, true>(io, split, running)))
        try_reducing_tiles<TIER, false>(io, split, running);
    } else {
      try_reducing_tiles<TIER, false>(io, split, running);
    }
    for_each_partial<TIER>([&](auto slot, int row) {
      io.partials.get<slot.VALUE>().rows[row] = running.get<slot.VALUE>().rows[row].total;
    });
    merge_group<TIER>(io.partials);

    if (TIER != split.tier) return run_from_tier<TIER + 1>(io, split);
    if (member() == 0)
      for_each_partial<TIER>([&](auto slot, int row) {
        saved<slot.VALUE>(split, blockIdx.y, row) = io.partials.get<slot.VALUE>().rows[row];
      });
  } else if constexpr (STORES_WHOLE_ROWS) {
    for_each_tile(io, split, [&] { io.store_tile(); });
  } else {
    io.along().start = member() * Along::VECTOR;
    io.fetch();
    io.store_tile();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    reduce_streamed(const Arguments arguments, const Extents extents, const Split split) {
  ReduceIo io(arguments, extents, (Index)blockIdx.x * BLOCK_ROWS, 0);
  await_previous_kernel();
  run_from_tier<1>(io, split);
}
