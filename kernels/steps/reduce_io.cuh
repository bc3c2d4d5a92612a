// One pass of a reduction step over one tile. Every pass runs the whole program, and the compiler
// drops whatever that pass's reductions or stores do not depend on.
#pragma once
#include "steps/row_group.cuh"

// A product keeps its factors, so that a sum of it can take one instruction for each element.
template <int N> struct ProductPack : Pack<f32, N> { Pack<f32, N> a, b; };

template <class Op, class Result, int N, int M>
DEVICE auto apply(const Pack<f32, N> &a, const Pack<f32, M> &b) ->
    typename Choose<is_same<Op, OP_MUL>, Choose<true, ProductPack<greatest(N, M)>, void>,
                    void>::Type::Type {
  ProductPack<greatest(N, M)> product;
#pragma unroll
  for (int i = 0; i < greatest(N, M); i++) {
    product.a[i] = a[i];
    product.b[i] = b[i];
    product[i] = a[i] * b[i];
  }
  return product;
}

struct ReduceIo : TileIo<RowTile> {
  Partials partials; // the totals of earlier phases, and this thread's share of the current one

  // `along` is where the block's tile begins within the rows.
  DEVICE ReduceIo(const Arguments &arguments, const Extents &extents, Index first_row, Index along)
      : TileIo({arguments, extents, COLUMNS ? first_row : along, COLUMNS ? along : first_row}) {}

  template <bool DOWN = COLUMNS> DEVICE auto &along() {
    if constexpr (DOWN)
      return tile.slow;
    else
      return tile.fast;
  }
  static DEVICE int along_iteration(int at) {
    return COLUMNS ? RowTile::slow_iteration(at) : RowTile::fast_iteration(at);
  }
  static DEVICE int thread_row(int at, int lane) {
    return COLUMNS ? RowTile::fast_iteration(at) * Inner::VECTOR + lane
                   : RowTile::slow_iteration(at);
  }

  // Keeps the compiler from carrying widened copies of the held loads into the next pass.
  DEVICE void forget_unpacked() {
    auto pin = [&](auto operand) {
#pragma unroll
      for (int at = 0; at < RowTile::ITERATIONS; at++) held<operand.VALUE>(at).pin();
    };
    for_each_operand<ROLE_HELD>(pin);
    if constexpr (IS_PIPELINED) for_each_operand<ROLE_STAGED>(pin);
  }

  // Leaves this thread's share of the phase's reductions in `partials`.
  template <int PHASE> DEVICE void reduce_tile();
  DEVICE void store_tile();
};

// The program's view of `io` during one pass.
template <int PASS> struct Pass : ReduceIo {
  template <class Kind, int SLOT, int PHASE, class... Inputs> DEVICE auto reduce(Inputs... inputs) {
    auto &rows = partials.get<SLOT>().rows;
    if constexpr (PHASE == PASS) {
      // Only a sum or a product minds the elements that are repeated past the end of the row.
      bool counts = !(is_same<Kind, OP_SUM> || is_same<Kind, OP_PROD>) ||
                    along().inside(along_iteration(iteration));
#pragma unroll
      for (int lane = 0; lane < Across::VECTOR; lane++) {
        add_vector(rows[thread_row(iteration, lane)], counts, lane, inputs...);
      }
    }
    Pack<decltype(rows[0].result()), Across::VECTOR> totals;
#pragma unroll
    for (int lane = 0; lane < Across::VECTOR; lane++)
      totals[lane] = rows[thread_row(iteration, lane)].result();
    return totals;
  }

  // Left alone, the compiler puts off the work until the stores, with all its inputs in registers.
  template <int OPERAND, class T, bool PER_ROW, class Values> DEVICE void store(Values values) {
    ReduceIo::store<OPERAND, T, PER_ROW>(values);
    if constexpr (PASS > Program::PHASES && !PER_ROW) held<OPERAND>(iteration).pin();
  }

private:
  template <class T, class... Inputs>
  static DEVICE void add_vector(T &total, bool counts, int first, const Inputs &...inputs) {
    T next = merge_vector<T, Along::VECTOR>(first, inputs...);
    total.merge(counts ? next : next.identity());
  }
  template <int N>
  static DEVICE void add_vector(Sum<f32> &total, bool counts, int first,
                                const ProductPack<N> &product) {
    f32 sum = total.value;
#pragma unroll
    for (int i = first; i < first + Along::VECTOR; i++) sum = fmaf(product.a[i], product.b[i], sum);
    if (counts) total.value = sum;
  }

  template <class T, int COUNT, class... Inputs>
  static DEVICE T merge_vector(int first, const Inputs &...inputs) {
    if constexpr (COUNT == 1) {
      return {inputs[first]...};
    } else {
      T total = merge_vector<T, COUNT / 2>(first, inputs...);
      total.merge(merge_vector<T, COUNT / 2>(first + COUNT / 2, inputs...));
      return total;
    }
  }
};

template <int PHASE> DEVICE void ReduceIo::reduce_tile() {
  Pass<PHASE> pass{*this};
  for_each_partial<PHASE>([&](auto slot, int row) {
    pass.partials.template get<slot.VALUE>().rows[row] = Partial<slot.VALUE>::identity();
  });
  compute(pass);
  partials = pass.partials;
}

DEVICE void ReduceIo::store_tile() {
  Pass<Program::PHASES + 1> pass{*this};
  compute(pass);
  pass.flush();
#pragma unroll
  for (int at = 0; at < RowTile::ITERATIONS; at++)
    if (along_iteration(at) == 0 && along().start == 0) pass.flush<ROLE_ROW_STORE>(at);
  registers = pass.registers; // for the stores that are staged
}
