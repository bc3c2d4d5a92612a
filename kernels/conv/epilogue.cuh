// The one epilogue of convolutions: every kernel stages its finished sums in shared memory, and
// hands them to the step's Program here. conv/tile_walk.h explains how the threads share them.
//
// runtime/cuda/conv/epilogue.c writes the struct Epilogue.
#pragma once
#include "conv/tile_io.cuh"

template <class Program> using EpilogueArguments = ArgumentsOf<Program, CONV_RANK>;

template <class Program, class Epilogue> struct TileFinisher : ConvTileIo<Program, Epilogue> {
  using Io = ConvTileIo<Program, Epilogue>;
  using Io::LOOP, Io::FAST, Io::VECTOR, Io::DEPTH, Io::UNITS, Io::RUNS, Io::PLACES;

  static DEVICE constexpr int unit_size(int d) {
    constexpr TileWalk WALK = Epilogue::WALK;
    return d == FAST ? greatest(WALK.part[d], VECTOR) : WALK.part[d];
  }
  static DEVICE constexpr int count_in_plane(bool units) {
    constexpr TileWalk WALK = Epilogue::WALK;
    int count = 1;
    for (int d : WALK.plane) count *= units ? WALK.tile.size[d] / unit_size(d) : unit_size(d);
    return count;
  }
  static constexpr int UNIT_COUNT = count_in_plane(true), UNIT_RUNS = count_in_plane(false) / VECTOR;
  static constexpr int LANES = Epilogue::WALK.lanes, TEAMS = Epilogue::WALK.teams;
  static constexpr int TURNS = Epilogue::WALK.tile.threads / (LANES * TEAMS);

  // Gives the thread its places: RUNS of each of UNITS units.
  DEVICE void take_places(u32 first_unit, u32 first_run) {
    constexpr TileWalk WALK = Epilogue::WALK;
#pragma unroll
    for (int place = 0; place < PLACES; place++) {
      u32 unit = first_unit + place / RUNS * TEAMS, run = first_run + place % RUNS * LANES;
      bool inside = (UNIT_COUNT % (UNITS * TEAMS) == 0 || unit < UNIT_COUNT) &
                    (UNIT_RUNS % (RUNS * LANES) == 0 || run < UNIT_RUNS);
      u32 point = run * VECTOR;
#pragma unroll
      for (int d : WALK.plane) {
        u32 size = unit_size(d), units = WALK.tile.size[d] / size;
        int at = this->places[place].at[d] = unit % units * size + point % size;
        if (WALK.tile.size[d] > 1) inside &= at < this->extent.at[d];
        unit /= units, point /= size;
      }
      this->in_plane[place] = inside;
    }
  }

  // A team that has nothing left still reads, at the start of the loop.
  DEVICE void take_turn(int along) {
    constexpr int STRIDE = greatest(Epilogue::WALK.part[LOOP], DEPTH);
    bool is_left = Epilogue::WALK.tile.size[LOOP] % (TURNS * STRIDE) == 0 ||
                   along < Epilogue::WALK.tile.size[LOOP];
    this->along = is_left ? along : 0;
    this->along_end = is_left ? this->extent.at[LOOP] : 0;
  }

  template <int OPERAND, class T, bool PER_ROW, class Values>
  DEVICE void store(const Values &values) const {
#pragma unroll
    for (int i = 0; i < DEPTH * PLACES; i++)
      this->template store_run<OPERAND, T, VECTOR>(values, i / PLACES, i % PLACES);
  }

  // Every loop has the same length in all lanes, so they can shuffle.
  DEVICE void finish(u32 thread) {
    constexpr int STRIDE = greatest(Epilogue::WALK.part[LOOP], DEPTH);
    u32 lane = thread % LANES, team = thread / LANES % TEAMS;
    int turn = TURNS == 1 ? 0 : thread / (LANES * TEAMS);
#pragma unroll 1
    for (u32 unit = 0; unit < UNIT_COUNT; unit += UNITS * TEAMS) {
      take_places(unit + team, lane);
#pragma unroll 1
      for (int along = 0; along < this->extent.at[LOOP]; along += TURNS * STRIDE) {
        take_turn(along + turn * STRIDE);
        Program::run(*this);
      }
    }
  }
};

// Runs the program on as much of the tile at `origin` as lies in the output, and before
// `channel_end`. Each of the epilogue's threads calls it, with its number among them.
template <class Program, class Epilogue>
DEVICE void finish_tile(const EpilogueArguments<Program> &arguments,
                        const typename Epilogue::Staged *staged, ConvPoint origin, int channel_end,
                        u32 thread) {
  constexpr StagedTile TILE = Epilogue::WALK.tile;
  __builtin_assume(thread < TILE.threads);
  TileFinisher<Program, Epilogue> finisher{{arguments, staged, origin}};
#pragma unroll
  for (int d = 0; d < CONV_RANK; d++) {
    int left = (int)arguments.shape[d] - origin.at[d];
    if (d == CONV_CHANNEL) left = min(left, channel_end - origin.at[d]);
    if (left <= 0) return;
    finisher.extent.at[d] = min(left, TILE.size[d]);
  }
  finisher.finish(thread);
}
