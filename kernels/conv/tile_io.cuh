// What a program loads and stores at a thread's places in a convolution's tile.
//
// There are no branches, into which the compiler would sink the work on addresses. A load past the
// output's edge reads a point inside it instead, and a store there is predicated off.
#pragma once
#include "conv/tile_walk.h"
#include "for_each.cuh"
#include "program.cuh"
#include "ptx/global.cuh"
#include "steps/vector.cuh"

struct ConvPoint {
  int at[CONV_RANK];
};

// How many operands before this one are cached.
template <class Epilogue> DEVICE constexpr int cache_slot(int operand) {
  int slot = 0;
  for (int before = 0; before < operand; before++) slot += Epilogue::WALK.cached >> before & 1;
  return slot;
}

// A pack holds [depth][unit][run][lane of the vector].
template <class Program, class Epilogue> struct ConvTileIo {
  using Staged = typename Epilogue::Staged;
  using Offset = typename Epilogue::Offset;
  static constexpr int LOOP = Epilogue::WALK.loop, FAST = Epilogue::WALK.plane[0];
  static constexpr int VECTOR = Epilogue::WALK.vector, DEPTH = Epilogue::WALK.depth;
  static constexpr int UNITS = Epilogue::WALK.units, RUNS = Epilogue::WALK.runs;
  static constexpr int PLACES = UNITS * RUNS, SIZE = DEPTH * PLACES * VECTOR;
  template <int D> static constexpr bool OVERHANGS = Epilogue::WALK.overhangs >> D & 1;

  const ArgumentsOf<Program, CONV_RANK> &step;
  const Staged *staged;
  const u32 *cache;              // [channel][cached operand]
  ConvPoint extent;              // how much of the tile lies in the output
  u64 starts[Program::OPERANDS]; // at the tile's origin
  // For each place, at the start of the loop:
  bool in_plane[PLACES];
  int staged_offsets[PLACES];
  Offset offsets[Program::OPERANDS][PLACES];
  int along, along_end; // in the loop; the end is 0 for a team that has nothing left

  static DEVICE constexpr int element(int depth, int place, int lane) {
    return (depth * PLACES + place) * VECTOR + lane;
  }
  DEVICE int along_at(int depth) const {
    return along + (Epilogue::WALK.tile.held_pixels ? depth / 2 * 8 + depth % 2 : depth);
  }
  DEVICE bool in_loop(int depth) const { return !OVERHANGS<LOOP> || along_at(depth) < along_end; }

  // Returns false if none of the tile lies in the output, and before `channel_end`.
  DEVICE bool start_at(const ConvPoint &origin, int channel_end) {
    constexpr StagedTile TILE = Epilogue::WALK.tile;
    bool exists = true;
#pragma unroll
    for (int d = 0; d < CONV_RANK; d++) {
      int left = (int)step.shape[d] - origin.at[d];
      if (d == CONV_CHANNEL) left = min(left, channel_end - origin.at[d]);
      exists &= left > 0;
      extent.at[d] = Epilogue::WALK.overhangs >> d & 1 ? min(left, TILE.size[d]) : TILE.size[d];
    }
    for_each<Program::OPERANDS>([&](auto operand) {
      constexpr int I = operand.VALUE, BYTES = Epilogue::WALK.element_bytes[I];
      i64 offset = 0;
      for_each<CONV_RANK>([&](auto d) {
        offset += (u32)origin.at[d.VALUE] / BOX<I, d.VALUE> * strides<I>()[d.VALUE];
      });
      starts[I] = (u64)step.operands[I].data + offset * BYTES;
      asm volatile("" : "+l"(starts[I])); // or the compiler spreads these terms over every access
    });
    return exists;
  }

  DEVICE void set_place(int place, const ConvPoint &point, bool inside) {
    staged_offsets[place] = 0;
    for_each<PLANE_RANK>([&](auto i) {
      constexpr int D = Epilogue::WALK.plane[i.VALUE], PITCH = Epilogue::WALK.tile.pitch[D];
      if constexpr (Epilogue::WALK.tile.size[D] > 1 && OVERHANGS<D>)
        inside &= point.at[D] < extent.at[D];
      staged_offsets[place] += point.at[D] * PITCH;
    });
    in_plane[place] = inside;
    for_each<Program::OPERANDS>([&](auto operand) {
      Offset offset = 0;
      bool exists = true;
      for_each<PLANE_RANK>([&](auto i) {
        constexpr int I = decltype(operand)::VALUE, D = Epilogue::WALK.plane[i.VALUE];
        int at = (u32)point.at[D] / BOX<I, D>;
        offset += at * stride<I, D>();
        if constexpr (Epilogue::WALK.tile.size[D] > BOX<I, D>)
          exists &= at * (int)BOX<I, D> < extent.at[D];
      });
      offsets[operand.VALUE][place] = exists ? offset : 0;
    });
  }

  template <class T> DEVICE auto product() const {
    constexpr int PITCH = Epilogue::WALK.tile.pitch[LOOP];
    Pack<Staged, SIZE> sums;
#pragma unroll
    for (int i = 0; i < DEPTH * PLACES; i++) {
      const Staged *first = staged + staged_offsets[i % PLACES] + (along + i / PLACES) * PITCH;
      Vector<Staged, VECTOR> run = *(const Vector<Staged, VECTOR> *)first;
#pragma unroll
      for (int lane = 0; lane < VECTOR; lane++) sums[i * VECTOR + lane] = run.get(lane);
    }
    return sums;
  }

  template <int SLOT, class T> DEVICE auto scalar() const {
    return step.template scalar<SLOT, T>();
  }

  template <int OPERAND, class T> DEVICE auto position() const {
    Pack<T, SIZE> values;
#pragma unroll
    for (int i = 0; i < SIZE; i++)
      values[i] =
          (T)locate<OPERAND, 1>(along_at(i / VECTOR / PLACES), i / VECTOR % PLACES, i % VECTOR);
    return values;
  }

  // Each element is loaded once, and the compiler then merges the equal work on its copies.
  template <int OPERAND, class T> DEVICE auto load() const {
    constexpr bool IN_PLANE = Epilogue::WALK.in_plane >> OPERAND & 1;
    constexpr bool IS_PER_ROW = Epilogue::WALK.per_row >> OPERAND & 1;
    constexpr int DEPTHS = VARIES<OPERAND, LOOP> && BOX<OPERAND, LOOP> == 1 ? DEPTH : 1;
    constexpr int LANES = VARIES<OPERAND, FAST> && BOX<OPERAND, FAST> == 1 ? VECTOR : 1;
    constexpr int WIDTH = Epilogue::WALK.packed >> OPERAND & 1 ? LANES : 1;
    Pack<Value<T>, SIZE> values;
#pragma unroll
    for (int i = 0; i < SIZE; i += WIDTH) {
      int depth = i / VECTOR / PLACES, place = i / VECTOR % PLACES, lane = i % VECTOR;
      int same = element(depth % DEPTHS,
                         !IN_PLANE    ? 0
                         : IS_PER_ROW ? place / RUNS * RUNS
                                      : place,
                         lane % LANES);
      int at = along_at(depth);
      if (OVERHANGS<LOOP>) at = min(at, extent.at[LOOP] - 1);
      Vector<T, WIDTH> run;
      if constexpr (Epilogue::WALK.cached >> OPERAND & 1) {
        constexpr int SLOT = cache_slot<Epilogue>(OPERAND);
        run.set(0,
                *(const T *)&cache[along_at(depth) * cache_slot<Epilogue>(WALK_OPERANDS) + SLOT]);
      } else if (same == i) {
        run = load_global<decltype(run)>(locate<OPERAND, sizeof(T)>(at, place, lane));
      }
#pragma unroll
      for (int j = 0; j < WIDTH; j++)
        values[i + j] = same == i ? widen(run.get(j)) : values[same + j];
    }
    return values;
  }

  // Stores the first LANES values of one run.
  template <int OPERAND, class T, int LANES, class Values>
  DEVICE void store_run(const Values &values, int depth, int place, bool is_wanted) const {
    constexpr int WIDTH = Epilogue::WALK.packed >> OPERAND & 1 ? LANES : 1;
#pragma unroll
    for (int first = 0; first < LANES; first += WIDTH) {
      Pack<Value<T>, WIDTH> part;
#pragma unroll
      for (int i = 0; i < WIDTH; i++) part[i] = values[element(depth, place, first + i)];
      Vector<T, WIDTH> run;
      run.assign(part);
      store_if<Epilogue::WALK.streams>(in_loop(depth) & in_plane[place] & is_wanted,
                                       locate<OPERAND, sizeof(T)>(along_at(depth), place, first),
                                       run);
    }
  }

private:
  // How many points one stride of an operand stands for.
  template <int OPERAND, int D>
  static constexpr u32 BOX = Epilogue::WALK.per_row >> OPERAND & 1 ? Epilogue::WALK.box[D] : 1;
  template <int OPERAND, int D>
  static constexpr bool
      VARIES = (D == LOOP ? Epilogue::WALK.along_loop : Epilogue::WALK.in_plane) >> OPERAND & 1 &&
               Epilogue::WALK.tile.size[D] > BOX<OPERAND, D>;
  template <int OPERAND, int D>
  static constexpr bool IS_DENSE = (D == LOOP   ? Epilogue::WALK.dense_loop
                                    : D == FAST ? Epilogue::WALK.packed
                                                : 0) >>
                                       OPERAND
                                   & 1;

  // Operands that are laid out alike share the work on their offsets.
  template <int OPERAND> DEVICE const i64 *strides() const {
    constexpr int FIRST = Epilogue::WALK.strides_of[OPERAND];
    return step.operands[FIRST].stride;
  }
  // Within the tile.
  template <int OPERAND, int D> DEVICE Offset stride() const {
    return !VARIES<OPERAND, D> ? 0 : IS_DENSE<OPERAND, D> ? 1 : strides<OPERAND>()[D];
  }

  template <int OPERAND, int BYTES> DEVICE u64 locate(int at, int place, int lane) const {
    u64 address = starts[OPERAND];
    if constexpr (BOX<OPERAND, LOOP> != 1) at = (u32)at / BOX<OPERAND, LOOP>;
    if constexpr (IS_DENSE<OPERAND, LOOP>)
      address += (i64)at * BYTES;
    else if constexpr (VARIES<OPERAND, LOOP>)
      address = advance(address, (Offset)at, stride<OPERAND, LOOP>() * BYTES);
    if constexpr (Epilogue::WALK.in_plane >> OPERAND & 1) {
      Offset further = (int)(lane / BOX<OPERAND, FAST>)*stride<OPERAND, FAST>();
      address = advance(address, offsets[OPERAND][place] + further, (Offset)BYTES);
    }
    return address;
  }
};
