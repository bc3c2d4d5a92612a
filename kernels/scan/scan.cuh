// Running totals along rows of any length, in one pass over memory. The axes describe one warp's
// tile. It is scanned in registers, and then gets the totals of the warps and the blocks before it.
// What lies past the end of a row can only spoil what comes later still, so it needs no mask.
#pragma once
#include "ptx/global.cuh"
#include "scan/contract.h"
#include "scan/look_back.cuh"
#include "steps/tile.cuh"
#include "steps/tile_io.cuh"

namespace scanning {

using Along = Choose<COLUMNS, Outer, Inner>::Type;
using Across = Choose<COLUMNS, Inner, Outer>::Type;
using WarpTile = Tile<Inner, Outer>;
using Partial = Reduction<0>::Partial;

constexpr int THREAD_ROWS = Across::ITERATIONS * Across::VECTOR, WARP_ROWS = SPAN<Across>;
constexpr int LANE_DISTANCE = COLUMNS ? Inner::THREADS : 1; // between neighbours along a row
// The host takes several iterations across only for rows that one warp covers.
constexpr bool SHARES_ROWS = Across::ITERATIONS == 1;

DEVICE int lane_along() { return COLUMNS ? WarpTile::slow_thread() : WarpTile::fast_thread(); }
DEVICE int lane_across() { return COLUMNS ? WarpTile::fast_thread() : WarpTile::slow_thread(); }

template <class T> DEVICE T merged(T first, T second) {
  first.merge(second);
  return first;
}

// Merges within a vector, or across a warp's lanes. So few of a product's fractions cannot
// underflow, so they are normalised only afterwards, by `settled`.
template <class T> DEVICE T extended(T first, T second) { return merged(first, second); }
template <class T> DEVICE T settled(T total) { return total; }
DEVICE RowProduct<f32> extended(RowProduct<f32> first, RowProduct<f32> second) {
  first.fraction *= second.fraction;
  first.exponent += second.exponent;
  return first;
}
DEVICE RowProduct<f32> settled(RowProduct<f32> total) {
  RowProduct<f32> normal(total.fraction);
  normal.exponent += total.exponent;
  return normal;
}

DEVICE Partial from_lane_before(Partial value, int distance) {
  return shuffled(value,
                  [=](u32 x) { return __shfl_up_sync(ALL_LANES, x, distance * LANE_DISTANCE); });
}

// Calls body(tile, operand, iteration) for each of its vectors in the operands that have a role.
template <Role ROLE, class Body> DEVICE void for_each_vector(const WarpTile &tile, Body body) {
  auto whole = tile.unclamped();
#pragma unroll
  for (int at = 0; at < WarpTile::ITERATIONS; at++)
    for_each_operand<ROLE>([&](auto operand) { body(whole, operand, at); });
}

template <class T> DEVICE void forget(T &index) {
  if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(index));
}

// The program runs twice: first as far as the scan, and then for the stores.
struct ScanIo : TileIo<WarpTile> {
  // Within the warp's tile: the total before each vector, or if that is one element, through it.
  Partial so_far[WarpTile::ITERATIONS][Across::VECTOR];
  // After the first run that of the warp's tile, and before the second that of all before it.
  Partial totals[THREAD_ROWS];
  bool is_storing = false;

  DEVICE ScanIo(const WarpTile &tile) : TileIo(tile) {
#pragma unroll
    for (Partial &total : totals) total = Partial::identity();
  }

  DEVICE void flush() {
    // Else the compiler would keep each iteration's test from the loads.
    forget(tile.fast.start);
    forget(tile.slow.start);
    if (!tile.is_whole()) return TileIo::flush();
    for_each_vector<ROLE_STORE>(tile, [&](auto &whole, auto operand, int at) {
      whole.template write<operand.VALUE>(at, held<operand.VALUE>(at));
    });
  }

  template <class Kind, int SLOT, int TIER, class Values> DEVICE auto reduce(const Values &values) {
    Pack<decltype(totals[0].result()), Inner::VECTOR> results = {};
    int across =
        COLUMNS ? WarpTile::fast_iteration(iteration) : WarpTile::slow_iteration(iteration);
#pragma unroll
    for (int row = 0; row < Across::VECTOR; row++) {
      Partial &total = totals[across * Across::VECTOR + row], &mine = so_far[iteration][row];
      Partial running{values[row]};
#pragma unroll
      for (int i = 0; i < Along::VECTOR; i++) {
        if (i) running = extended(running, Partial{values[i]});
        if (!is_storing) continue;
        Partial in_warp = Along::VECTOR == 1 ? mine : extended(mine, running);
        results[row + i] = (SHARES_ROWS ? extended(total, in_warp) : in_warp).result();
      }
      if (!is_storing) mine = scan_lanes(Along::VECTOR > 1 ? settled(running) : running, total);
    }
    return results;
  }

private:
  // Adds this iteration to `total`, and returns the entry for so_far.
  static DEVICE Partial scan_lanes(Partial through, Partial &total) {
#pragma unroll
    for (int distance = 1; distance < Along::THREADS; distance *= 2) {
      Partial earlier = from_lane_before(through, distance);
      if (lane_along() >= distance) through = extended(through, earlier);
    }
    through = extended(through, total);
    Partial entry = through;
    if constexpr (Along::VECTOR > 1) {
      entry = from_lane_before(through, 1);
      if (lane_along() == 0) entry = total;
    }
    u32 last = lane_index() | (Along::THREADS - 1) * LANE_DISTANCE;
    total = settled(shuffled(
        through, [=](u32 x) { return Along::THREADS == 1 ? x : __shfl_sync(ALL_LANES, x, last); }));
    return entry;
  }
};

struct Exchange {
  Partial of_warp[SCAN_MOST_WARPS][WARP_ROWS], before_tile[WARP_ROWS];

  DEVICE Partial total_of(u32 first_warp, u32 count, int row) const {
    Partial total = Partial::identity();
#pragma unroll
    for (u32 warp = 0; warp < SCAN_MOST_WARPS; warp++) {
      Partial next = of_warp[warp][row];
      total.merge(warp - first_warp < count ? next : Partial::identity());
    }
    return total;
  }

  DEVICE void look_back(const ScanGrid &grid, u32 strip, u32 tile) {
    constexpr u32 READERS = greatest(least(32 * SCAN_MOST_WARPS / WARP_ROWS, 32), 1);
    constexpr u32 WORDS = Post<Partial>::WORDS, PITCH = WARP_ROWS * WORDS;
    u64 *posts = grid.posts + (u64)strip * grid.tiles * PITCH;
#pragma unroll 1
    for (u32 row = threadIdx.x / READERS; row < WARP_ROWS; row += blockDim.x / READERS)
      before_tile[row] = LookBack<Partial, READERS>{posts + row * WORDS, PITCH}.run(
          tile, total_of(0, grid.warps_along, row));
  }
};

// Turns the totals of this warp's tile into those of all that comes before it.
DEVICE void exchange_totals(Partial *totals, const ScanGrid &grid, u32 strip, u32 tile) {
  __shared__ Exchange exchange;
  u32 warp = threadIdx.x / 32, place = warp % grid.warps_along;
#pragma unroll
  for (int row = 0; row < THREAD_ROWS; row++)
    if (lane_along() == 0)
      exchange.of_warp[warp][row * Across::THREADS + lane_across()] = totals[row];
  __syncthreads();
  if (grid.tiles > 1) exchange.look_back(grid, strip, tile);
#pragma unroll
  for (int row = 0; row < THREAD_ROWS; row++)
    totals[row] = exchange.total_of(warp - place, place, row * Across::THREADS + lane_across());
  if (grid.tiles == 1) return;
  __syncthreads();
#pragma unroll
  for (int row = 0; row < THREAD_ROWS; row++)
    totals[row].merge(exchange.before_tile[row * Across::THREADS + lane_across()]);
}

DEVICE WarpTile tile_in_block(const Arguments &arguments, const Extents &extents,
                              const ScanGrid &grid, u32 block) {
  u32 tile = block / grid.strips, strip = block % grid.strips, warp = threadIdx.x / 32;
  Index along = ((Index)tile * grid.warps_along + warp % grid.warps_along) * SPAN<Along>;
  Index across =
      ((Index)strip * (blockDim.x / 32 / grid.warps_along) + warp / grid.warps_along) * WARP_ROWS;
  return {arguments, extents, COLUMNS ? across : along, COLUMNS ? along : across};
}

// A block waits for the slowest load of all those before it. If loads come from the L2 cache none
// is slow, and memory stays busy while blocks wait.
DEVICE void prefetch(const WarpTile &tile) {
  if (!tile.inside(WarpTile::ITERATIONS - 1)) return;
  for_each_vector<ROLE_HELD>(tile, [](auto &whole, auto operand, int at) {
    prefetch_to_l2((u64)whole.template address<operand.VALUE>(at));
  });
}

extern "C" __global__ void __launch_bounds__(32 * SCAN_MOST_WARPS, BLOCKS_PER_SM)
    scan(const Arguments arguments, const Extents extents, const ScanGrid grid) {
  u32 tile = blockIdx.x / grid.strips, strip = blockIdx.x % grid.strips;
  ScanIo io(tile_in_block(arguments, extents, grid, blockIdx.x));

  await_previous_kernel();
  io.fetch_unclamped_if_whole();
  if (SHARES_ROWS && grid.lead && blockIdx.x + grid.lead < gridDim.x)
    prefetch(tile_in_block(arguments, extents, grid, blockIdx.x + grid.lead));
  io.compute(io);
  if constexpr (SHARES_ROWS) exchange_totals(io.totals, grid, strip, tile);
  // Else the compiler would keep the widened values from the first run.
  if constexpr (STAYS_PACKED)
    for_each_operand<ROLE_HELD>([&](auto operand) {
#pragma unroll
      for (int at = 0; at < WarpTile::ITERATIONS; at++) io.held<operand.VALUE>(at).pin();
    });
  io.is_storing = true;
  io.compute(io);
  io.flush();
}

} // namespace scanning
