// What a program loads and stores at a thread's places in a convolution's tile.
#pragma once
#include "conv/tile_walk.h"
#include "program.cuh"
#include "steps/vector.cuh"

struct ConvPoint {
  int at[CONV_RANK];
};

// A pack holds [depth][unit][run][lane of the vector].
template <class Program, class Epilogue> struct ConvTileIo {
  using Staged = typename Epilogue::Staged;
  using Offset = typename Epilogue::Offset;
  static constexpr int LOOP = Epilogue::WALK.loop, FAST = Epilogue::WALK.plane[0];
  static constexpr int VECTOR = Epilogue::WALK.vector, DEPTH = Epilogue::WALK.depth;
  static constexpr int UNITS = Epilogue::WALK.units, RUNS = Epilogue::WALK.runs;
  static constexpr int PLACES = UNITS * RUNS, SIZE = DEPTH * PLACES * VECTOR;

  const ArgumentsOf<Program, CONV_RANK> &step;
  const Staged *staged;
  ConvPoint origin;
  ConvPoint extent;         // how much of the tile lies in the output
  ConvPoint places[PLACES]; // in the tile, at the start of the loop
  bool in_plane[PLACES];
  int along, along_end; // in the loop; the end is 0 for a team that has nothing left

  static DEVICE constexpr int element(int depth, int place, int lane) {
    return (depth * PLACES + place) * VECTOR + lane;
  }
  DEVICE bool in_loop(int depth) const { return along + depth < along_end; }

  template <class T> DEVICE auto product() const {
    constexpr TileWalk WALK = Epilogue::WALK;
    Pack<Staged, SIZE> sums;
#pragma unroll
    for (int i = 0; i < DEPTH * PLACES; i++) {
      const Staged *first = staged + (along + i / PLACES) * WALK.tile.pitch[LOOP];
#pragma unroll
      for (int d : WALK.plane) first += places[i % PLACES].at[d] * WALK.tile.pitch[d];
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
      values[i] = (T)locate<OPERAND>((i64)step.operands[OPERAND].data, i / VECTOR / PLACES,
                                     i / VECTOR % PLACES, i % VECTOR);
    return values;
  }

  // Loads that come to the same are left for the compiler to merge.
  template <int OPERAND, class T> DEVICE auto load() const {
    const T *data = (const T *)step.operands[OPERAND].data;
    Pack<Value<T>, SIZE> values;
#pragma unroll
    for (int i = 0; i < DEPTH * PLACES; i++) {
      int depth = has<OPERAND>(Epilogue::WALK.along_loop) ? i / PLACES : 0;
      int place = has<OPERAND>(Epilogue::WALK.in_plane) ? i % PLACES : 0;
      Vector<T, VECTOR> run = {};
      if (exists<OPERAND>(depth, place)) {
        if constexpr (has<OPERAND>(Epilogue::WALK.packed)) {
          run = *(const Vector<T, VECTOR> *)locate<OPERAND>(data, depth, place, 0);
        } else {
#pragma unroll
          for (int lane = 0; lane < VECTOR; lane++)
            run.set(lane, *locate<OPERAND>(data, depth, place, lane));
        }
      }
#pragma unroll
      for (int lane = 0; lane < VECTOR; lane++) values[i * VECTOR + lane] = widen(run.get(lane));
    }
    return values;
  }

  // Stores the first LANES values of one run.
  template <int OPERAND, class T, int LANES, class Values>
  DEVICE void store_run(const Values &values, int depth, int place) const {
    Pack<Value<T>, LANES> part;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) part[lane] = values[element(depth, place, lane)];
    Vector<T, LANES> run;
    run.assign(part);
    T *data = (T *)step.operands[OPERAND].data;
    if (!in_loop(depth) || !in_plane[place] || !is_in_grid<OPERAND>(depth, place)) return;
    if constexpr (LANES == 1 || has<OPERAND>(Epilogue::WALK.packed)) {
      write((Vector<T, LANES> *)locate<OPERAND>(data, depth, place, 0), run);
    } else {
#pragma unroll
      for (int lane = 0; lane < LANES; lane++)
        *locate<OPERAND>(data, depth, place, lane) = run.get(lane);
    }
  }

  // Whether a point is in a box, and not in a remainder that the boxes drop.
  DEVICE bool is_in_box(int depth, int place) const {
    constexpr TileWalk WALK = Epilogue::WALK;
    bool inside = true;
#pragma unroll
    for (int d = 0; d < CONV_RANK; d++)
      if (WALK.box[d] > 1)
        inside &= coordinate(d, depth, place) < (u32)step.shape[d] / WALK.box[d] * WALK.box[d];
    return inside;
  }

  DEVICE u32 coordinate(int d, int depth, int place) const {
    return origin.at[d] + (d == LOOP ? along + depth : places[place].at[d]);
  }

private:
  template <int OPERAND> static DEVICE constexpr bool has(u32 operands) {
    return operands >> OPERAND & 1;
  }

  template <int OPERAND> DEVICE bool is_in_grid(int depth, int place) const {
    return !has<OPERAND>(Epilogue::WALK.per_row) || is_in_box(depth, place);
  }
  template <int OPERAND> DEVICE bool exists(int depth, int place) const {
    return (!has<OPERAND>(Epilogue::WALK.along_loop) || in_loop(depth)) &
           (!has<OPERAND>(Epilogue::WALK.in_plane) || in_plane[place]) &
           is_in_grid<OPERAND>(depth, place);
  }

  // The sum of three terms: one for the tile, one for the loop, and a narrow one for the plane.
  template <int OPERAND, class Pointer>
  DEVICE Pointer locate(Pointer data, int depth, int place, int lane) const {
    constexpr TileWalk WALK = Epilogue::WALK;
    const i64 *stride = step.operands[OPERAND].stride;
    i64 of_tile = 0, of_loop = 0;
    Offset of_plane = 0;
#pragma unroll
    for (int d = 0; d < CONV_RANK; d++) {
      u32 box = has<OPERAND>(WALK.per_row) ? WALK.box[d] : 1, first = origin.at[d];
      if (box == 0) continue;
      u32 in_tile = d == LOOP ? along + depth : places[place].at[d] + (d == FAST ? lane : 0);
      u32 further = (first % box + in_tile) / box;
      of_tile += first / box * stride[d];
      if (d == LOOP && has<OPERAND>(WALK.along_loop)) of_loop = further * stride[d];
      if (d == FAST && has<OPERAND>(WALK.packed))
        of_plane += further;
      else if (d != LOOP && has<OPERAND>(WALK.in_plane) && WALK.tile.size[d] > 1)
        of_plane += (Offset)further * (Offset)stride[d];
    }
    return data + of_tile + of_loop + of_plane;
  }

  template <class Run> static DEVICE void write(Run *to, Run run) {
    if constexpr (Epilogue::WALK.streams && (sizeof run == 16 || sizeof run == 8)) {
      typename Choose<sizeof run == 16, uint4, uint2>::Type words;
      memcpy(&words, &run, sizeof run);
      __stcs((decltype(words) *)to, words);
    } else {
      *to = run;
    }
  }
};
