// The elements that one thread works on, and where they lie in each operand.
//
// runtime/cuda/steps/tiling_source.c has defined BATCH_RANK and the axes Inner and Outer;
// runtime/cuda/steps/tiling.h explains their members.
#pragma once
#include "steps/tile_io.cuh"

constexpr int THREADS = Inner::THREADS * Outer::THREADS;

// The distance between a thread's iterations along an axis, and the length that they cover
// together.
template <class Axis> constexpr int STRIDE = Axis::BLOCKS *Axis::THREADS *Axis::VECTOR;
template <class Axis> constexpr int SPAN = STRIDE<Axis> *Axis::ITERATIONS;

// A thread's place along one axis. Iterations past the end repeat the last vector, so that loads
// need no branch and every lane holds real data.
template <class Axis> struct Cursor {
  Index start, size;

  DEVICE Index unclamped(int iteration) const { return start + iteration * STRIDE<Axis>; }
  DEVICE bool inside(int iteration) const {
    if constexpr (sizeof(Index) == 8 && Axis::ITERATIONS > 2) // one 32-bit test for each
      return iteration < Axis::UNMASKED ||
             iteration * STRIDE<Axis> < (int)min(size - start, (Index)SPAN<Axis>);
    return iteration < Axis::UNMASKED || unclamped(iteration) < size;
  }
  DEVICE Index at(int iteration) const {
    return iteration < Axis::UNMASKED ? unclamped(iteration)
                                      : min(unclamped(iteration), size - Axis::VECTOR);
  }
};

template <class Axis> struct Unclamped : Axis { static constexpr int UNMASKED = Axis::ITERATIONS; };

// Vectors and neighbouring threads lie along Fast.
template <class Fast, class Slow> struct Tile {
  static constexpr int VECTOR = Fast::VECTOR, ITERATIONS = Fast::ITERATIONS * Slow::ITERATIONS;
  template <int OPERAND>
  using VectorOf =
      Vector<Element<OPERAND>, OperandUse<OPERAND>::LANES == LANES_REPEATED ? 1 : VECTOR>;

  const Arguments &arguments;
  const Extents &extents;
  Cursor<Fast> fast;
  Cursor<Slow> slow;
  Index batch;

  // This thread's share of the block's tile, which begins at the given indices.
  DEVICE Tile(const Arguments &arguments, const Extents &extents, Index fast_origin,
              Index slow_origin = 0, Index batch = 0)
      : arguments(arguments),
        extents(extents), fast{fast_origin + fast_thread() * VECTOR, (Index)extents.size[Fast::ID]},
        slow{slow_origin + slow_thread(), (Index)extents.size[Slow::ID]}, batch(batch) {
    // Knowing its zero bits, the compiler would OR the iterations in, and lose the immediate
    // offsets.
    if constexpr (sizeof(Index) == 4) asm("" : "+r"(fast.start));
  }

  static DEVICE int fast_thread() { return threadIdx.x % Fast::THREADS; }
  static DEVICE int slow_thread() { return threadIdx.x / Fast::THREADS % Slow::THREADS; }
  static DEVICE int fast_iteration(int iteration) { return iteration % Fast::ITERATIONS; }
  static DEVICE int slow_iteration(int iteration) { return iteration / Fast::ITERATIONS; }
  DEVICE bool inside(int iteration) const {
    return fast.inside(fast_iteration(iteration)) && slow.inside(slow_iteration(iteration));
  }

  // A tile that lies wholly inside the shape needs no clamps, which can take longer than the rest.
  DEVICE bool is_whole() const { return __all_sync(ALL_LANES, inside(ITERATIONS - 1)); }
  DEVICE auto unclamped() const {
    Tile<Unclamped<Fast>, Unclamped<Slow>> whole(arguments, extents, 0, 0, batch);
    whole.fast.start = fast.start;
    whole.slow.start = slow.start;
    return whole;
  }

  // `data`, moved on to one lane of an iteration. Constant distances are added last and on their
  // own, so that they end up as the immediate offsets of loads and stores.
  template <int OPERAND, class Pointer>
  DEVICE Pointer locate(Pointer data, int iteration, int lane) const {
    constexpr Walk WALK = OperandUse<OPERAND>::template WALK<Fast>;
    Index offset = outer_offset<OPERAND>(iteration);
    Index index = fast.at(fast_iteration(iteration));
    if constexpr (WALK == WALK_BY_ROW) {
      return data + (offset + strided_offset<OPERAND, Fast::FIRST, Fast::END - 1>(row()));
    } else if constexpr (WALK == WALK_DENSE) {
      if (fast_iteration(iteration) >= Fast::UNMASKED) return data + (offset + index) + lane;
      return data + (offset + fast.start) + (fast_iteration(iteration) * STRIDE<Fast> + lane);
    } else if constexpr (WALK == WALK_STRIDED && !Fast::STRADDLES) {
      offset += offset_along<OPERAND, Fast>(index);
      return data + (offset + lane * stride<OPERAND>(Fast::END - 1));
    } else {
      return data + (offset + offset_along<OPERAND, Fast>(index + lane));
    }
  }

  template <int OPERAND> DEVICE Element<OPERAND> *address(int iteration, int lane = 0) const {
    return locate<OPERAND>((Element<OPERAND> *)arguments.operands[OPERAND].data, iteration, lane);
  }

  // `shift` counts elements, and must keep packed lanes aligned.
  template <int OPERAND> DEVICE VectorOf<OPERAND> read(int iteration, i64 shift = 0) const {
    VectorOf<OPERAND> vector;
    if constexpr (OperandUse<OPERAND>::LANES == LANES_SEPARATE) {
#pragma unroll
      for (int lane = 0; lane < VECTOR; lane++)
        vector.set(lane, address<OPERAND>(iteration, lane)[shift]);
    } else if constexpr (OperandUse<OPERAND>::LANES == LANES_SPLIT) {
      constexpr int LAST = Fast::END - 1;
      Index index = fast.at(fast_iteration(iteration)), size = arguments.shape[LAST];
      Index row = divide(index, size, extents.reciprocal[LAST]), room = (row + 1) * size - index;
      auto *data = (Element<OPERAND> *)arguments.operands[OPERAND].data;
      Index offset = outer_offset<OPERAND>(iteration);
      auto first = data[offset + strided_offset<OPERAND, Fast::FIRST, LAST>(row)];
      auto last = data[offset + strided_offset<OPERAND, Fast::FIRST, LAST>(row + (room < VECTOR))];
#pragma unroll
      for (int lane = 0; lane < VECTOR; lane++)
        vector.set(lane, lane == 0 || (lane < VECTOR - 1 && lane < room) ? first : last);
    } else {
      vector = *(const VectorOf<OPERAND> *)(address<OPERAND>(iteration) + shift);
    }
    return vector;
  }

  // The host narrows the vectors until no store has separate lanes.
  template <int OPERAND> DEVICE void write(int iteration, const VectorOf<OPERAND> &vector) const {
    *(VectorOf<OPERAND> *)address<OPERAND>(iteration) = vector;
  }

  // Of the thread's first element, if the last dimension makes the rows.
  DEVICE Index row() const {
    return divide(fast.start, arguments.shape[Fast::END - 1], extents.reciprocal[Fast::END - 1]);
  }

private:
  template <int OPERAND> DEVICE Index stride(int dim) const {
    return arguments.operands[OPERAND].stride[dim];
  }

  // The compiler shares the divisions among the operands.
  template <int OPERAND, int FIRST, int END> DEVICE Index strided_offset(Index index) const {
    if (FIRST == END) return 0;
    Index offset = 0;
#pragma unroll
    for (int dim = END - 1; dim > FIRST; dim--) {
      Index size = arguments.shape[dim], rest = divide(index, size, extents.reciprocal[dim]);
      offset += (index - rest * size) * stride<OPERAND>(dim);
      index = rest;
    }
    return offset + index * stride<OPERAND>(FIRST);
  }

  template <int OPERAND> DEVICE Index outer_offset(int iteration) const {
    return strided_offset<OPERAND, 0, BATCH_RANK>(batch) +
           offset_along<OPERAND, Slow>(slow.at(slow_iteration(iteration)));
  }

  template <int OPERAND, class Axis> DEVICE Index offset_along(Index index) const {
    constexpr Walk WALK = OperandUse<OPERAND>::template WALK<Axis>;
    if constexpr (WALK == WALK_NONE)
      return 0;
    else if constexpr (WALK == WALK_DENSE)
      return index;
    else
      return strided_offset<OPERAND, Axis::FIRST, Axis::END>(index);
  }
};
