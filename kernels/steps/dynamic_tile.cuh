// A thread's elements, in a kernel that serves every shape: lengths, strides and alignment are
// arguments. The shape is rows by its last dimension, and each thread has ELEMENTS of one row.
//
// They are vectors of VECTOR elements, dealt out to the row's threads in turn. Where alignment
// allows no vectors, single elements are dealt out instead, so that neighbours still coalesce.
#pragma once
#include "steps/tile_io.cuh"

constexpr int VECTOR = Inner::VECTOR, ELEMENTS = Inner::ITERATIONS * VECTOR;

// Several vectors, which the program sees as one pack.
template <class T, int COUNT, int N> struct Vectors {
  static constexpr int WIDTH = COUNT * N;
  Vector<T, N> vectors[COUNT];

  DEVICE Pack<Value<T>, WIDTH> values() const {
    Pack<Value<T>, WIDTH> pack;
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) pack[lane] = widen(vectors[lane / N].get(lane % N));
    return pack;
  }
  DEVICE auto loaded() const { return values(); }

  template <int M> DEVICE void assign(const Pack<Value<T>, M> &pack) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      Pack<Value<T>, N> part;
#pragma unroll
      for (int lane = 0; lane < N; lane++) part[lane] = pack[i * N + lane];
      vectors[i].assign(part);
    }
  }
};

struct DynamicTile {
  static constexpr int ITERATIONS = 1;
  template <int OPERAND>
  static constexpr bool IS_PER_ROW = OperandUse<OPERAND>::LANES == LANES_REPEATED;
  template <int OPERAND>
  using VectorOf = Vectors<Element<OPERAND>, IS_PER_ROW<OPERAND> ? 1 : Inner::ITERATIONS,
                           IS_PER_ROW<OPERAND> ? 1 : VECTOR>;

  const Arguments &arguments;
  const DynamicTiling &tiling;
  Index first, length; // along the row; a thread past the last row has a length of 0
  Index row_offsets[Program::OPERANDS] = {};
  // Lanes past the end stand for the row's first element, so that loads need no branch.
  Index places[ELEMENTS];
  bool has[ELEMENTS];

  DEVICE DynamicTile(const Arguments &arguments, const Extents &extents)
      : arguments(arguments), tiling(extents.dynamic) {
    // A band is the rows that lie side by side, and its threads take turns across them.
    Index thread = blockIdx.x * blockDim.x + threadIdx.x, turn = thread >> tiling.side_bits;
    Index band =
        tiling.row_threads > 1 ? divide(turn, tiling.row_threads, tiling.reciprocal) : turn;
    Index row = (band << tiling.side_bits) + thread - (turn << tiling.side_bits);
    bool has_row = row < (Index)extents.size[AXIS_OUTER];
    first = (turn - band * tiling.row_threads) * (tiling.packed ? VECTOR : 1);
    length = has_row ? extents.size[AXIS_INNER] : 0;
    if (!has_row) row = 0;
#pragma unroll
    for (int lane = 0; lane < ELEMENTS; lane++) {
      Index place = first + lane / VECTOR * VECTOR * tiling.row_threads +
                    lane % VECTOR * (tiling.packed ? 1 : tiling.row_threads);
      has[lane] = place < length;
      places[lane] = has[lane] ? place : 0;
    }
#pragma unroll 1
    for (int dim = RANK - 2; row; dim--) {
      // as it is before the sizes of 1 that pad the shape
      Index size = arguments.shape[dim],
            rest = dim ? divide(row, size, extents.reciprocal[dim]) : 0;
#pragma unroll
      for (int i = 0; i < Program::OPERANDS; i++)
        row_offsets[i] += (row - rest * size) * (Index)arguments.operands[i].stride[dim];
      row = rest;
    }
  }

  DEVICE bool inside(int) const { return first < length; }

  template <int OPERAND, class Pointer> DEVICE Pointer locate(Pointer data, int, int lane) const {
    Index along = IS_PER_ROW<OPERAND> ? 0 : places[lane];
    return data + (Index)(row_offsets[OPERAND] +
                          along * (u32)arguments.operands[OPERAND].stride[RANK - 1]);
  }

  template <int OPERAND> DEVICE Element<OPERAND> *address(int, int lane) const {
    return locate<OPERAND>((Element<OPERAND> *)arguments.operands[OPERAND].data, 0, lane);
  }

  template <int OPERAND> DEVICE VectorOf<OPERAND> read(int, i64 shift = 0) const {
    VectorOf<OPERAND> held;
    if (is_packed<OPERAND>()) {
#pragma unroll
      for (int lane = 0; lane < held.WIDTH; lane += VECTOR)
        held.vectors[lane / VECTOR] = *(decltype(+held.vectors))(address<OPERAND>(0, lane) + shift);
    } else {
#pragma unroll
      for (int lane = 0; lane < held.WIDTH; lane++)
        held.vectors[lane / VECTOR].set(lane % VECTOR, address<OPERAND>(0, lane)[shift]);
    }
    return held;
  }

  template <int OPERAND> DEVICE void write(int, VectorOf<OPERAND> held) const {
    if (is_packed<OPERAND>()) {
#pragma unroll
      for (int lane = 0; lane < held.WIDTH; lane += VECTOR)
        if (has[lane])
          *(decltype(+held.vectors))address<OPERAND>(0, lane) = held.vectors[lane / VECTOR];
    } else {
#pragma unroll
      for (int lane = 0; lane < held.WIDTH; lane++)
        if (has[lane]) *address<OPERAND>(0, lane) = held.vectors[lane / VECTOR].get(lane % VECTOR);
    }
  }

private:
  template <int OPERAND> DEVICE bool is_packed() const {
    return !IS_PER_ROW<OPERAND> && tiling.packed >> OPERAND & 1;
  }
};
