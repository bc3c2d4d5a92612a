// The epilogue of a step with reductions (runtime/core/boxes.h), whose boxes are runs of BOX
// columns within a tile. That is a power of two up to a subtile's width, or else whole subtiles.
//
// A box of several subtiles takes a pass over them for each tier. Every pass runs the whole
// program, and the compiler drops whatever that pass's reductions or stores do not depend on.
#pragma once
#include "matmul/fragment.cuh"
#include "ptx/global.cuh"
#include "steps/partial.cuh"

// What each reduction has of a thread's two rows: a partial result, and later the result.
using BoxTotals = BoxPartials<2>;

// A program that only stores the sums, to send a value through Subtile::finish.
template <int OPERAND, class T> struct StoreSums {
  template <class Io> static DEVICE void run(Io &io) {
    io.template store<OPERAND, T, false>(io.template product<f32>());
  }
};

// 1 or 0, where `extreme` is that of some values which include this one, and NaN if any is.
template <bool GREATEST, class T> DEVICE f32 equals_extreme(T value, T extreme) {
  if constexpr (is_same<T, f32>) {
    // One instruction for each value: whether it is NaN, or below the next float after the least.
    // After Inf comes a NaN, which lets every value pass.
    i32 least = __float_as_int((GREATEST ? -extreme : extreme) + 0.0f);
    u32 bound = extreme != extreme ? 0xff800000 : least + (least < 0 ? -1 : 1);
    f32 equals;
    asm("set.ltu.f32.f32 %0, %1, %2;"
        : "=f"(equals)
        : "f"(GREATEST ? -value : value), "f"(__uint_as_float(bound)));
    return equals;
  } else {
    return value == extreme || value != value;
  }
}

constexpr int ALL_PASSES = 0; // at once, as the subtile holds whole boxes

template <class Boxes, int PASS, bool EDGE, class Step>
struct SubtilePass : Fragment<typename Boxes::Layout, EDGE, Step> {
  using Base = Fragment<typename Boxes::Layout, EDGE, Step>;
  using Base::has_column, Base::BOX_ACCUMS;
  static constexpr int BOX = Boxes::Layout::BOX;
  static constexpr u32 BOX_LANES = BOX == 2 ? 0 : BOX == 4 ? 1 : 3; // the bits in which they differ

  Subtile<Boxes::Layout::TRANSPOSED> &staging;
  BoxTotals &totals;
  bool starts_box, ends_box;

  template <class Partial, class Values>
  DEVICE Partial merge_points(const Values &values, int half, int first) const {
    return merge_pairwise<BOX_ACCUMS>(first, [&](int j) {
      int i = accum_index(half, j);
      return Boxes::IS_RAGGED && !has_column(i) ? Partial::identity() : Partial{values[i]};
    });
  }

  // Finding the extreme, and then its place, takes fewer instructions than carrying both.
  template <class Kind, class T>
  DEVICE auto merge_places(const Accums<T> &values, int half, int first) const {
    constexpr bool GREATEST = is_same<Kind, OP_ARGMAX>;
    auto best = merge_points<Extreme<T, GREATEST>>(values, half, first).value;
    // Each point that is as good adds 2^-column, so the exponent of the sum tells the first.
    f32 matches = 0;
#pragma unroll
    for (int j = first; j < first + BOX_ACCUMS; j++) {
      int i = accum_index(half, j);
      f32 weight = __uint_as_float(127 - fragment_column(i, 0) << 23);
      matches = fmaf(equals_extreme<GREATEST>(values[i], (T)best), weight, matches);
    }
    int column = 127 - (__float_as_uint(matches) >> 23);
    return PlaceOfExtreme<T, i32, GREATEST>{best, column + own_column()};
  }
  DEVICE int own_column() const {
    return this->subtile * SUBTILE_COLUMNS + this->warp.lane_column();
  }

  // Adds the subtile's share to a box. At its end, `finish` turns the total into the result.
  template <int SLOT, class Partial, class Finish>
  DEVICE void accumulate(Partial partial, int half, Finish finish) {
    if (PASS != ALL_PASSES && !starts_box) partial.merge(totals.get<Partial>(SLOT, half));
    if (PASS != ALL_PASSES) totals.set(SLOT, half, partial);
    if (PASS == ALL_PASSES || ends_box) {
      merge_lanes<BOX_LANES>(partial);
      totals.set(SLOT, half, finish(partial));
    }
  }

  template <int SLOT, int TIER, class Result, class Reduce>
  DEVICE auto for_each_box(Reduce reduce) {
    Accums<Result> results;
#pragma unroll
    for (int half = 0; half < 2; half++) {
#pragma unroll
      for (int j = 0; j < ROW_ACCUMS; j++) {
        if (j % BOX_ACCUMS == 0 && (PASS == ALL_PASSES || PASS == TIER)) reduce(half, j);
        results[accum_index(half, j)] = totals.get<Result>(SLOT, half);
      }
    }
    return results;
  }

  template <class Kind, int SLOT, int TIER, class T, int N>
  DEVICE auto reduce(const Pack<T, N> &values) {
    using Partial = typename ReductionBy<Kind, TIER, T, T>::Partial;
    return for_each_box<SLOT, TIER, T>([&](int half, int first) {
      accumulate<SLOT>(merge_points<Partial>(values, half, first), half,
                       [](Partial total) { return total.result(); });
    });
  }

  // Positions are evenly spaced along a row.
  template <class Kind, int SLOT, int TIER, class T, class Position>
  DEVICE auto reduce(const Accums<T> &values, const Accums<Position> &positions) {
    return for_each_box<SLOT, TIER, Position>([&](int half, int first) {
      accumulate<SLOT>(merge_places<Kind>(values, half, first), half, [&](auto total) {
        Position own = positions[accum_index(half, 0)], next = positions[accum_index(half, 1)];
        return own + (total.position - own_column()) * (next - own);
      });
    });
  }

  template <int OPERAND, class T, bool PER_ROW, class Values>
  DEVICE void store(const Values &values) {
    constexpr int WANTED_PASS = PER_ROW ? Boxes::TIERS + 1 : Boxes::STORE_PASS;
    if constexpr (PASS != ALL_PASSES && PASS != WANTED_PASS) {
      return;
    } else if constexpr (!PER_ROW && is_same<Values, Accums<f32>>) {
      // Through shared memory, as the lanes of a row cover too short a run.
      staging.write(this->warp.lane_row, values.values);
      __syncwarp();
      staging.template finish<StoreSums<OPERAND, T>, typename Boxes::StoreLayout>(
          this->step, this->warp.batch, this->warp.row, this->first_column());
      __syncwarp();
    } else if (!PER_ROW || starts_box) {
      bool is_writer = !PER_ROW || (this->warp.lane & BOX_LANES) == 0;
#pragma unroll
      for (int i = 0; i < SUBTILE_ACCUMS; i++) {
        if (PER_ROW && (i / 4 * 2 + i % 2) % BOX_ACCUMS) continue;
        store_if<false>(is_writer & this->has_row(fragment_half(i)) & has_column(i),
                        (u64)this->template address<OPERAND, T>(i), narrow<T>(values[i]));
      }
    }
  }
};

// Points are stored in STORE_PASS. The number of columns is a multiple of WHOLE, which spares the
// code for other edges. If it UNROLLS, whole tiles get code for each subtile, with no copies.
template <class Program, class Layout_, class StoreLayout_, int STORE_PASS_, int WHOLE,
          bool UNROLLS>
struct BoxFinisher {
  using Layout = Layout_;
  using StoreLayout = StoreLayout_;
  static constexpr int TIERS = Program::TIERS, STORE_PASS = STORE_PASS_;
  static constexpr bool IN_STRIPS = false, HAS_EDGE = WHOLE < SUBTILE_COLUMNS;
  static constexpr bool IS_RAGGED = HAS_EDGE && WHOLE < Layout::BOX; // a box may end past it
  static constexpr int BOX_SUBTILES = (Layout::BOX - 1) / SUBTILE_COLUMNS + 1;

  // Subtiles `first` to `end` are one box, or one that holds whole boxes.
  template <int PASS, bool IN_LOOP, class Step, int N>
  static DEVICE void run_from(const Step &step, WarpPlace warp,
                              Subtile<Layout::TRANSPOSED> &staging, BoxTotals &totals,
                              f32 (&accum)[N], int first, int end) {
    int last = PASS > TIERS && STORE_PASS != PASS ? first : end - 1;
#pragma unroll(IN_LOOP ? 1 : BOX_SUBTILES)
    for (int subtile = first; subtile <= last; subtile++) {
      SubtilePass<BoxFinisher, PASS, IN_LOOP && HAS_EDGE, Step> io{
          {step, warp, subtile}, staging, totals, subtile == first, subtile == end - 1};
      if constexpr (IN_LOOP)
        io.sums = subtile_of(accum, subtile);
      else
        memcpy(&io.sums, accum + subtile * SUBTILE_ACCUMS, sizeof io.sums);
      Program::run(io);
    }
    if constexpr (PASS != ALL_PASSES && PASS <= TIERS) {
      // A store makes the next subtile's loads come again, so the first values must not be kept.
      if (PASS + 1 == STORE_PASS) pin(accum);
      run_from<PASS + 1, IN_LOOP>(step, warp, staging, totals, accum, first, end);
    }
  }

  template <class Step, int N>
  DEVICE void finish(const TileArguments &arguments, const Step &step, const Job &, WarpPlace warp,
                     Subtile<Layout::TRANSPOSED> &staging, f32 (&accum)[N]) {
    constexpr int SUBTILES = N / SUBTILE_ACCUMS, FIRST_PASS = BOX_SUBTILES > 1 ? 1 : ALL_PASSES;
    int left = (int)arguments.columns.lines - warp.column;
    BoxTotals totals = {};
    if (UNROLLS && (WHOLE == 2 * N || left >= 2 * N)) {
#pragma unroll
      for (int first = 0; first < SUBTILES; first += BOX_SUBTILES)
        run_from<FIRST_PASS, false>(step, warp, staging, totals, accum, first,
                                    first + BOX_SUBTILES);
      return;
    }
    int subtiles = min((left - 1) / SUBTILE_COLUMNS + 1, SUBTILES);
#pragma unroll 1
    for (int first = 0; first < subtiles; first += BOX_SUBTILES)
      run_from<FIRST_PASS, true>(step, warp, staging, totals, accum, first,
                                 min(first + BOX_SUBTILES, subtiles));
  }
};
