// The program's view of a convolution's tile: its reductions over boxes, and which stores count.
//
// Where a team holds its boxes in registers, the program runs once. Otherwise it runs for each step
// of each pass over them, and the compiler drops whatever that one has no use for.
#pragma once
#include "conv/tile_io.cuh"
#include "steps/contract.h"
#include "steps/partial.cuh"

enum BoxStep { BOX_AT_ONCE, BOX_START, BOX_ADD, BOX_MERGE, BOX_STORE_ROWS };

// Which of a pack's values belong to which of the thread's boxes, or rows.
template <class Io, class Epilogue> struct PackRows {
  static constexpr int DEPTHS = Epilogue::WALK.box[Io::LOOP] == 1 ? Io::DEPTH : 1;
  static constexpr int LANES = Epilogue::WALK.box[Io::FAST] == 1 ? Io::VECTOR : 1;
  static constexpr int COUNT = DEPTHS * Io::UNITS * LANES;
  static constexpr int RUNS = Io::DEPTH / DEPTHS * Io::RUNS; // of each row

  static DEVICE constexpr int row(int element) {
    int place = element / Io::VECTOR % Io::PLACES, depth = element / Io::VECTOR / Io::PLACES;
    return (depth % DEPTHS * Io::UNITS + place / Io::RUNS) * LANES + element % LANES;
  }
  static DEVICE constexpr int depth(int row, int run) {
    return row / LANES / Io::UNITS + run / Io::RUNS;
  }
  static DEVICE constexpr int place(int row, int run) {
    return row / LANES % Io::UNITS * Io::RUNS + run % Io::RUNS;
  }
};

template <class Program, class Epilogue, BoxStep STEP, int PASS>
struct BoxPass : ConvTileIo<Program, Epilogue> {
  using Io = ConvTileIo<Program, Epilogue>;
  using Rows = PackRows<Io, Epilogue>;
  BoxPartials<Rows::COUNT> &partials;
  bool leads; // its team

  template <class Kind, int SLOT, int TIER, class T, int N, class... Positions>
  DEVICE auto reduce(const Pack<T, N> &values, const Positions &...positions) {
    using Result = decltype((T(), ..., positions[0]));
    using Partial = typename ReductionBy<Kind, TIER, T, Result>::Partial;
    static_assert(SLOT < BoxPartials<Rows::COUNT>::SLOTS);
    Result totals[Rows::COUNT];
#pragma unroll
    for (int row = 0; row < Rows::COUNT; row++) {
      Partial total = partials.template get<Partial>(SLOT, row);
      if constexpr (STEP == BOX_AT_ONCE) total = reduce_pack<Partial>(row, values, positions...);
      if constexpr (TIER == PASS && STEP == BOX_START) total = Partial::identity();
      if constexpr (TIER == PASS && STEP == BOX_ADD)
        total.merge(reduce_pack<Partial>(row, values, positions...));
      if constexpr (STEP == BOX_AT_ONCE || (TIER == PASS && STEP == BOX_MERGE))
        merge_lanes<Epilogue::WALK.team_mask>(total);
      if constexpr (TIER == PASS) partials.set(SLOT, row, total);
      totals[row] = total.result();
    }
    Pack<Result, Io::SIZE> spread;
#pragma unroll
    for (int i = 0; i < Io::SIZE; i++) spread[i] = totals[Rows::row(i)];
    return spread;
  }

  template <int OPERAND, class T, bool PER_ROW, class Values>
  DEVICE void store(const Values &values) const {
    if constexpr (PER_ROW && (STEP == BOX_AT_ONCE || STEP == BOX_STORE_ROWS)) {
#pragma unroll
      for (int row = 0; row < Rows::COUNT; row += Rows::LANES)
        this->template store_run<OPERAND, T, Rows::LANES>(values, Rows::depth(row, 0),
                                                          Rows::place(row, 0), leads);
    } else if constexpr (!PER_ROW && (STEP == BOX_AT_ONCE ||
                                      (STEP == BOX_ADD && PASS == Epilogue::WALK.last_pass))) {
#pragma unroll
      for (int i = 0; i < Io::DEPTH * Io::PLACES; i++)
        this->template store_run<OPERAND, T, Io::VECTOR>(values, i / Io::PLACES, i % Io::PLACES,
                                                         true);
    }
  }

private:
  template <class Partial, class... Inputs>
  DEVICE Partial reduce_pack(int row, const Inputs &...inputs) const {
    return merge_pairwise<Rows::RUNS>(0, [&](int run) {
      int depth = Rows::depth(row, run), place = Rows::place(row, run);
      Partial total =
          merge_pairwise<Io::VECTOR / Rows::LANES>(Io::element(depth, place, row % Rows::LANES),
                                                   [&](int i) { return Partial{inputs[i]...}; });
      bool counts = (!Epilogue::WALK.ragged_loop || this->in_loop(depth)) &
                    (!Epilogue::WALK.ragged_plane || this->in_plane[place]);
      return counts ? total : Partial::identity();
    });
  }
};
