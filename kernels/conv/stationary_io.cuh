// The program's view of the sums in one thread's registers. A pack is the tile, in row-major order.
#pragma once
#include "conv/stationary_plan.h"
#include "conv/tile_reduce.cuh"

template <class Config> DEVICE constexpr int points_after(int d) {
  constexpr StationaryPlan PLAN = Config::PLAN;
  int points = 1;
  while (++d < CONV_RANK) points *= PLAN.tile[d];
  return points;
}

template <class Program, class Config, class Sum> struct StationaryIo {
  template <int D> static constexpr int PITCH = points_after<Config>(D);
  static constexpr int SIZE = PITCH<CONV_IMAGE>;

  const ArgumentsOf<Program, CONV_RANK> &step;
  bool is_active;                // else it repeats another thread's work, and stores nothing
  int channel;                   // the band's first
  int extent[CONV_RANK];         // how far the output reaches from the tile's origin
  u64 starts[Program::OPERANDS]; // at that origin, but for the channel
  Pack<Sum, SIZE> sums;

  // `part` is the warp's number in its image.
  DEVICE void start_at(const ConvPoint &origin, u32 part) {
    for_each<Program::OPERANDS>([&](auto operand) {
      constexpr int I = operand.VALUE, BYTES = Config::PLAN.operands[I].element_bytes;
      i64 offset = 0;
      for_each<CONV_RANK>([&](auto d) {
        u32 at = (u32)origin.at[d.VALUE] / BOX<I, d.VALUE>;
        if (Config::PLAN.merges_warps && Config::PLAN.operands[I].per_row && d.VALUE > CONV_CHANNEL)
          at = d.VALUE == CONV_WIDTH ? part : 0;
        if (d.VALUE != CONV_CHANNEL && VARIES<I, d.VALUE>)
          offset += at * step.operands[I].stride[d.VALUE];
      });
      starts[I] = (u64)step.operands[I].data + offset * BYTES;
    });
#pragma unroll
    for (int d = CONV_FIRST_AXIS; d < CONV_RANK; d++) extent[d] = (int)step.shape[d] - origin.at[d];
  }

  template <class T> DEVICE auto product() const { return sums; }

  template <int SLOT, class T> DEVICE auto scalar() const {
    return step.template scalar<SLOT, T>();
  }

  template <int OPERAND, class T> DEVICE auto position() const {
    Pack<T, SIZE> values;
#pragma unroll
    for (int i = 0; i < SIZE; i++) values[i] = (T)locate<OPERAND, false>(i);
    return values;
  }

  // Each element is loaded once, and the compiler then merges the equal work on its copies.
  template <int OPERAND, class T> DEVICE auto load() const {
    constexpr int WIDTH = greatest(Config::PLAN.operands[OPERAND].vector, 1);
    Pack<Value<T>, SIZE> values;
#pragma unroll
    for (int i = 0; i < SIZE; i += WIDTH) {
      int same = first_alike(i, Config::PLAN.operands[OPERAND].varies, IS_PER_ROW<OPERAND>);
      Vector<T, WIDTH> run;
      if (same == i) run = load_global<decltype(run)>(locate<OPERAND, true>(i));
#pragma unroll
      for (int j = 0; j < WIDTH; j++)
        values[i + j] = same == i ? widen(run.get(j)) : values[same + j];
    }
    return values;
  }

  template <class Kind, int SLOT, int TIER, class T, int N, class... Positions>
  DEVICE auto reduce(const Pack<T, N> &values, const Positions &...positions) const {
    using Result = decltype((T(), ..., positions[0]));
    using Partial = typename ReductionBy<Kind, TIER, T, Result>::Partial;
    Pack<Result, SIZE> totals;
#pragma unroll
    for (int i = 0; i < SIZE; i++) {
      int first = first_alike(i, ~0, true);
      if (first == i) {
        Partial total = reduce_box<Partial, CONV_CHANNEL>(i, values, positions...);
        if constexpr (Config::PLAN.merges_warps) {
          if (!is_active) total = Partial::identity();
          merge_lanes<31>(total);
        }
        totals[i] = total.result();
      }
      totals[i] = totals[first];
    }
    return totals;
  }

  template <int OPERAND, class T, bool PER_ROW, class Values>
  DEVICE void store(const Values &values) const {
    constexpr int WIDTH = greatest(Config::PLAN.operands[OPERAND].vector, 1);
    bool stores = is_active && !(PER_ROW && Config::PLAN.merges_warps && threadIdx.x % 32);
#pragma unroll
    for (int i = 0; i < SIZE; i += WIDTH) {
      if (first_alike(i, ~0, PER_ROW) != i) continue;
      Pack<Value<T>, WIDTH> part;
#pragma unroll
      for (int j = 0; j < WIDTH; j++) part[j] = values[i + j];
      Vector<T, WIDTH> run;
      run.assign(part);
      bool is_wanted = stores;
      for_each<CONV_RANK>([&](auto d) { is_wanted &= exists<d.VALUE>(coordinate<d.VALUE>(i)); });
      store_if<Config::PLAN.streams && !PER_ROW>(is_wanted, locate<OPERAND, false>(i), run);
    }
  }

private:
  template <int OPERAND> static constexpr bool IS_PER_ROW = Config::PLAN.operands[OPERAND].per_row;
  template <int OPERAND, int D>
  static constexpr u32 BOX = IS_PER_ROW<OPERAND> ? Config::PLAN.box[D] : 1;
  template <int OPERAND, int D>
  static constexpr bool VARIES = Config::PLAN.operands[OPERAND].varies >> D & 1;

  template <int D> static DEVICE int coordinate(int point) {
    return point % PITCH<D - 1> / PITCH<D>;
  }
  // The first point that has the same element of an operand.
  static DEVICE int first_alike(int point, int varies, bool per_row) {
    int first = 0;
    for_each<CONV_RANK>([&](auto d) {
      constexpr int BOX = Config::PLAN.box[d.VALUE];
      int at = coordinate<d.VALUE>(point);
      if (varies >> d.VALUE & 1) first += (per_row ? at / BOX * BOX : at) * PITCH<d.VALUE>;
    });
    return first;
  }

  template <int D> DEVICE bool exists(int at) const {
    constexpr int WHOLE = Config::PLAN.whole[D];
    return at < WHOLE || at < extent[D];
  }

  // Only the parts of an image can be cut short by its edge.
  template <class Partial, int D, class... Inputs>
  DEVICE Partial reduce_box(int first, const Inputs &...inputs) const {
    if constexpr (D == CONV_RANK) {
      return {inputs[first]...};
    } else {
      return merge_pairwise<Config::PLAN.box[D]>(0, [&](int at) {
        Partial total = reduce_box<Partial, D + 1>(first + at * PITCH<D>, inputs...);
        return !Config::PLAN.merges_warps || exists<D>(at) ? total : Partial::identity();
      });
    }
  }

  // If it CLAMPS, a point past the output's edge gets the address of one inside.
  template <int OPERAND, bool CLAMPS> DEVICE u64 locate(int point) const {
    constexpr int BYTES = Config::PLAN.operands[OPERAND].element_bytes;
    constexpr bool IS_DENSE = Config::PLAN.operands[OPERAND].vector;
    u64 address = starts[OPERAND];
    for_each<CONV_RANK>([&](auto d) {
      constexpr int D = d.VALUE;
      if constexpr (D != CONV_IMAGE && VARIES<OPERAND, D>) {
        int at = coordinate<D>(point), stride = (int)step.operands[OPERAND].stride[D] * BYTES;
        int steps = CLAMPS && !exists<D>(at) ? 0 : at / BOX<OPERAND, D>;
        if (D == CONV_CHANNEL) address = advance(address, channel / (int)BOX<OPERAND, D>, stride);
        if (D == CONV_WIDTH && IS_DENSE)
          address += steps * BYTES;
        else if (at)
          address = advance(address, steps, stride);
      }
    });
    return address;
  }
};
