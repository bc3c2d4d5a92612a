// A map whose stores run along the inner axis, and some of whose loads along the outer one. Those
// are read by the same block with its threads laid out the other way, as LoadedOuter and
// LoadedInner say, and change hands in shared memory.
#pragma once
#include "steps/tile.cuh"

using StoreTile = Tile<Inner, Outer>;
using LoadTile = Tile<LoadedOuter, LoadedInner>;

// Where an element lies in shared memory, in bytes: rows run along the inner axis. The lanes that
// write go down a column, which would put them all in one bank, so each lane's rows are followed by
// a gap. All sizes are powers of two, so a thread's place and an iteration's can simply be added.
template <class T> DEVICE constexpr u32 staged_at(u32 outer, u32 inner) {
  constexpr u32 ROW = SPAN<Inner> * sizeof(T), GAP = greatest(Inner::VECTOR * sizeof(T), 4);
  return outer * ROW + inner * sizeof(T) +
         outer * ROW / greatest(ROW * LoadTile::VECTOR, 128) * GAP;
}

template <int OPERAND>
DEVICE void fetch_transposed(const LoadTile &source, TileIo<StoreTile> &io, bool first) {
  using T = Element<OPERAND>;
  extern __shared__ __align__(16) char stage[];

  LoadTile::VectorOf<OPERAND> vectors[LoadTile::ITERATIONS];
#pragma unroll
  for (int iteration = 0; iteration < LoadTile::ITERATIONS; iteration++)
    vectors[iteration] = source.read<OPERAND>(iteration);

  if (!first) __syncthreads(); // the operands take turns in one buffer
  char *to = stage + staged_at<T>(source.fast_thread() * source.VECTOR, source.slow_thread());
#pragma unroll
  for (int iteration = 0; iteration < LoadTile::ITERATIONS; iteration++) {
    u32 outer = source.fast_iteration(iteration) * STRIDE<LoadedOuter>;
    u32 inner = source.slow_iteration(iteration) * STRIDE<LoadedInner>;
#pragma unroll
    for (int lane = 0; lane < LoadTile::VECTOR; lane++)
      *(T *)(to + staged_at<T>(outer + lane, inner)) = vectors[iteration].get(lane);
  }
  __syncthreads();

  const StoreTile &target = io.tile;
  char *from = stage + staged_at<T>(target.slow_thread(), target.fast_thread() * target.VECTOR);
#pragma unroll
  for (int iteration = 0; iteration < StoreTile::ITERATIONS; iteration++) {
    u32 outer = target.slow_iteration(iteration) * STRIDE<Outer>;
    u32 inner = target.fast_iteration(iteration) * STRIDE<Inner>;
    io.held<OPERAND>(iteration) = *(Vector<T, Inner::VECTOR> *)(from + staged_at<T>(outer, inner));
  }
}

// Where no iteration is masked, the last tile moves back to overlap the one before it.
template <class Axis> DEVICE Index tile_origin(const Extents &extents, u32 tile) {
  Index origin = (Index)tile * SPAN<Axis>;
  return Axis::UNMASKED ? min(origin, (Index)extents.size[Axis::ID] - SPAN<Axis>) : origin;
}

// Neighbouring tiles share sectors, which meet in the cache only if both run at about the same
// time. That matters most to the stores, so blocks go along the inner axis, unless the outer is
// short.
extern "C" __global__ void __launch_bounds__(THREADS)
    transpose(const Arguments arguments, const Extents extents, FaultReport *report) {
  u32 inner_tiles = ((Index)extents.size[AXIS_INNER] - 1) / SPAN<Inner> + 1;
  u32 outer_tiles = ((Index)extents.size[AXIS_OUTER] - 1) / SPAN<Outer> + 1;
  u32 batch = BATCH_RANK ? blockIdx.x / (inner_tiles * outer_tiles) : 0;
  u32 tile = blockIdx.x - batch * inner_tiles * outer_tiles;
  bool down = outer_tiles <= 8;
  u32 run = down ? outer_tiles : inner_tiles, near = tile % run, far = tile / run;
  Index inner = tile_origin<Inner>(extents, down ? far : near);
  Index outer = tile_origin<Outer>(extents, down ? near : far);
  TileIo<StoreTile> io({arguments, extents, inner, outer, (Index)batch});
  LoadTile source(arguments, extents, outer, inner, batch);

  await_previous_kernel();
  io.fetch();
  int staged = 0;
  for_each_operand<ROLE_STAGED>(
      [&](auto operand) { fetch_transposed<operand.VALUE>(source, io, staged++ == 0); });
  io.compute(io);
  io.flush();
  io.report(report);
}
