// Short rows of an odd length allow neither wide accesses nor a good division among lanes. But when
// a block's rows are one run of memory, the block can move that run in wide pieces to or from
// shared memory, where a thread or a few can take a whole row.
#pragma once
#include "steps/reduce_io.cuh"

template <int OPERAND> class ShortRows {
  using T = Element<OPERAND>;
  using Piece = Vector<u32, 4>;
  static constexpr int PER_PIECE = sizeof(Piece) / sizeof(T);
  static constexpr int ROUNDS = (BLOCK_ROWS * SPAN<Along> - 1) / (PER_PIECE * THREADS) + 1;

  ReduceIo &io;
  Index first; // the run's offset in the operand
  u32 count;

  static DEVICE T *stage() {
    extern __shared__ __align__(16) char shared[];
    return (T *)shared;
  }
  DEVICE T *run() const { return (T *)io.tile.arguments.operands[OPERAND].data + first; }
  DEVICE auto &staged(int iteration) const {
    return *(RowTile::VectorOf<OPERAND> *)(stage() + io.tile.locate<OPERAND>(-first, iteration, 0));
  }

  // The barriers let the operands take turns in one buffer.
  template <bool FETCHING> DEVICE void copy_run(T *to, const T *from) const {
    Piece pieces[ROUNDS];
    u32 whole = count / PER_PIECE, rest = whole * PER_PIECE + threadIdx.x;
#pragma unroll
    for (u32 round = 0, i = threadIdx.x; round < ROUNDS; round++, i += THREADS)
      if (i < whole) pieces[round] = ((const Piece *)from)[i];
    if (FETCHING) __syncthreads();
#pragma unroll
    for (u32 round = 0, i = threadIdx.x; round < ROUNDS; round++, i += THREADS)
      if (i < whole) ((Piece *)to)[i] = pieces[round];
    if (rest < count) to[rest] = from[rest];
  }

public:
  DEVICE ShortRows(ReduceIo &io, Index first_row)
      : io(io), first(first_row * io.tile.fast.size),
        count(min(io.tile.slow.size - first_row, (Index)BLOCK_ROWS) * io.tile.fast.size) {}

  DEVICE void fetch() {
    copy_run<true>(stage(), run());
    __syncthreads();
#pragma unroll
    for (int iteration = 0; iteration < RowTile::ITERATIONS; iteration++)
      io.held<OPERAND>(iteration) = staged(iteration);
  }

  DEVICE void flush() {
    __syncthreads();
#pragma unroll
    for (int iteration = 0; iteration < RowTile::ITERATIONS; iteration++)
      if (io.tile.inside(iteration)) staged(iteration) = io.held<OPERAND>(iteration);
    __syncthreads();
    copy_run<false>(run(), stage());
  }
};
