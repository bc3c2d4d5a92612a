// Runs the step's Program on a convolution's sums that are staged in shared memory.
// conv/tile_walk.h explains how the threads share them.
//
// runtime/cuda/conv/epilogue.c writes the struct Epilogue.
#pragma once
#include "conv/radix.h"
#include "conv/tile_reduce.cuh"

template <class Program> using EpilogueArguments = ArgumentsOf<Program, CONV_RANK>;

template <class Program, class Epilogue> struct TileFinisher : ConvTileIo<Program, Epilogue> {
  using Io = ConvTileIo<Program, Epilogue>;
  using Io::LOOP, Io::FAST, Io::VECTOR, Io::DEPTH, Io::UNITS, Io::RUNS, Io::PLACES;

  static DEVICE constexpr int unit_size(int d) {
    constexpr TileWalk WALK = Epilogue::WALK;
    return d == FAST ? greatest(WALK.box[d], VECTOR) : WALK.box[d];
  }
  static DEVICE constexpr int count_in_plane(bool units) {
    constexpr TileWalk WALK = Epilogue::WALK;
    int count = 1;
    for (int d : WALK.plane) count *= units ? WALK.tile.size[d] / unit_size(d) : unit_size(d);
    return count;
  }
  static DEVICE constexpr bool is_plane_dense() {
    constexpr TileWalk WALK = Epilogue::WALK;
    int pitch = 1;
    for (int d : WALK.plane) {
      if (WALK.tile.size[d] > 1 && WALK.tile.pitch[d] != pitch) return false;
      pitch *= WALK.tile.size[d];
    }
    return true;
  }
  static constexpr int UNIT_COUNT = count_in_plane(true),
                       UNIT_RUNS = count_in_plane(false) / VECTOR;
  static constexpr int LANES = Epilogue::WALK.lanes, TEAMS = Epilogue::WALK.teams;
  static constexpr int TURNS = Epilogue::WALK.tile.threads / (LANES * TEAMS);
  static constexpr int ROUNDS = (UNIT_RUNS + RUNS * LANES - 1) / (RUNS * LANES);
  static constexpr int STRIDE = greatest(Epilogue::WALK.box[LOOP], DEPTH); // of a turn

  u32 lane; // in its team
  BoxPartials<PackRows<Io, Epilogue>::COUNT> partials;

  // Gives the thread its places: RUNS of each of UNITS units.
  DEVICE void take_places(u32 first_unit, u32 first_run) {
#pragma unroll
    for (int place = 0; place < PLACES; place++) {
      u32 unit = first_unit + place / RUNS * TEAMS, run = first_run + place % RUNS * LANES;
      bool has_run =
          ROUNDS == 1 ? (place % RUNS + 1) * LANES <= UNIT_RUNS : UNIT_RUNS % (RUNS * LANES) == 0;
      has_run |= run < UNIT_RUNS;
      bool inside = (UNIT_COUNT % (UNITS * TEAMS) == 0 || unit < UNIT_COUNT) & has_run;
      u32 first = has_run ? run * VECTOR : 0, point = first;
      __builtin_assume(point < UNIT_RUNS * VECTOR);
      ConvPoint in_tile = {};
      for_each<PLANE_RANK>([&](auto i) {
        constexpr int D = Epilogue::WALK.plane[i.VALUE];
        constexpr u32 SIZE = unit_size(D), COUNT = Epilogue::WALK.tile.size[D] / SIZE;
        in_tile.at[D] = take_digit(unit, COUNT) * SIZE + take_digit(point, SIZE);
      });
      this->set_place(place, in_tile, inside);
      if constexpr (UNIT_COUNT == 1 && is_plane_dense()) this->staged_offsets[place] = first;
    }
  }

  // A team that has nothing left still reads, at the start of the loop.
  DEVICE void take_turn(int along) {
    bool is_left = Epilogue::WALK.tile.size[LOOP] % (TURNS * STRIDE) == 0 ||
                   along < Epilogue::WALK.tile.size[LOOP];
    this->along = is_left ? along : 0;
    this->along_end = is_left ? this->extent.at[LOOP] : 0;
  }

  template <BoxStep STEP, int PASS = 0> DEVICE void run() {
    BoxPass<Program, Epilogue, STEP, PASS> io{*this, partials, lane == 0};
    Program::run(io);
  }

  // Goes over the boxes that start at `first` in the loop, of which some team has `left`.
  template <int PASS> DEVICE void make_passes(u32 unit, int first, int left) {
    run<BOX_START, PASS>();
#pragma unroll 1
    for (int round = 0; round < ROUNDS; round++) {
      if (ROUNDS > 1) take_places(unit, lane + round * RUNS * LANES);
#pragma unroll 1
      for (int i = 0; i < (STRIDE > DEPTH ? min(STRIDE, left) : 1); i += DEPTH) {
        this->along = first + i;
        run<BOX_ADD, PASS>();
      }
    }
    run<BOX_MERGE, PASS>();
    if constexpr (PASS < Epilogue::WALK.last_pass) make_passes<PASS + 1>(unit, first, left);
  }

  // Every loop has the same length in all lanes, so they can shuffle.
  DEVICE void finish(u32 thread) {
    constexpr u32 STEP = LANES > 1 ? Epilogue::WALK.team_mask / (LANES - 1) : 1;
    lane = thread / STEP % LANES;
    u32 number = thread / (STEP * LANES) * STEP + thread % STEP, team = number % TEAMS;
    int turn = TURNS == 1 ? 0 : number / TEAMS;
#pragma unroll 1
    for (u32 unit = 0; unit < UNIT_COUNT; unit += UNITS * TEAMS) {
      take_places(unit + team, lane);
#pragma unroll 1
      for (int along = 0; along < this->extent.at[LOOP]; along += TURNS * STRIDE) {
        take_turn(along + turn * STRIDE);
        if constexpr (ROUNDS == 1 && STRIDE == DEPTH) {
          run<BOX_AT_ONCE>();
        } else {
          int first = this->along;
          make_passes<1>(unit + team, first, this->extent.at[LOOP] - along);
          if (ROUNDS > 1) take_places(unit + team, lane);
          this->along = first;
          run<BOX_STORE_ROWS>();
        }
      }
    }
  }
};

// Runs the program on as much of the tile at `origin` as lies in the output, and before
// `channel_end`. Each of the epilogue's threads calls it, with its number among them.
template <class Program, class Epilogue>
DEVICE void finish_tile(const EpilogueArguments<Program> &arguments,
                        const typename Epilogue::Staged *staged, ConvPoint origin, int channel_end,
                        u32 thread, const u32 *cache = nullptr) {
  __builtin_assume(thread < Epilogue::WALK.tile.threads);
  TileFinisher<Program, Epilogue> finisher{{arguments, staged, cache}};
  if (finisher.start_at(origin, channel_end)) finisher.finish(thread);
}

// A load from global memory would wait behind the stores before it. So a kernel may keep a bias or
// the like in shared memory: this fetches the values of one channel, for finish_tile's `cache`.
template <class Program, class Epilogue>
DEVICE void cache_channel(const EpilogueArguments<Program> &arguments, int channel, u32 *to) {
  for_each<Program::OPERANDS>([&](auto operand) {
    constexpr int I = operand.VALUE, BYTES = Epilogue::WALK.element_bytes[I];
    if constexpr (Epilogue::WALK.cached >> I & 1) {
      using Bits = typename Choose<BYTES == 4, u32, u16>::Type;
      const auto &from = arguments.operands[I];
      to[cache_slot<Epilogue>(I)] = ((const Bits *)from.data)[channel * from.stride[CONV_CHANNEL]];
    }
  });
}
