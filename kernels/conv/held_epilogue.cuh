// Runs the program on sums that are still in the accumulators of wgmma. conv/tile_walk.h has the
// words. The loop is over the channels, and a thread's places are its pixels in each phase. A
// pair of neighbouring pixels counts as one pixel with two phases.
#pragma once
#include "conv/epilogue.cuh"
#include "conv/patch_guard.cuh"

template <class Layout, class Program, class Epilogue>
struct HeldFinisher : ConvTileIo<Program, Epilogue> {
  using Io = ConvTileIo<Program, Epilogue>;
  using Sums = TileSums<Layout>;
  using Io::VECTOR, Io::DEPTH, Io::RUNS, Io::PLACES, Io::SIZE;
  static constexpr int WIDTH = PIXEL_AXES - 1;
  static constexpr bool PAIRS = Layout::PAIRS_PIXELS;
  // Packs come in *rounds* of channels, and each round in *batches* of places.
  static constexpr int ROUND_CHANNELS = 4 * DEPTH, ROUNDS = Layout::COLUMNS / ROUND_CHANNELS;
  static constexpr int BATCHES = 2 * Layout::ROW_BLOCKS * Layout::PHASES / VECTOR / PLACES;

  // Which of the thread's pixels a place is, and in which phase. Those of a box are together.
  struct Held {
    int pixel, phase;
    Pixel phases;
  };
  static DEVICE constexpr Held held_at(int place) {
    constexpr TileWalk WALK = Epilogue::WALK;
    Held held = {};
    int unit = place / RUNS, run = place % RUNS, weight = 1;
#pragma unroll
    for (int axis = WIDTH; axis > 0; weight *= WALK.tile.phases[axis-- + 1]) {
      int phases = WALK.tile.phases[axis + 1];
      int &rest = WALK.box[axis + 1] > 1 ? run : unit, step = axis == WIDTH ? VECTOR : 1;
      held.phases.along[axis] = rest % (phases / step) * step;
      held.phase += held.phases.along[axis] * weight;
      rest /= phases / step;
    }
    held.pixel = unit;
    return held;
  }

  // Whether a thread's pixels are at the same distances from its first in every thread.
  static DEVICE constexpr bool is_regular() {
    if (Layout::IS_RANGE) return false;
    int rest = Layout::BOX_PIXELS;
    for (int axis = WIDTH; axis >= 0; axis--) {
      int size = Layout::box(axis);
      if ((rest /= size) > 1 && size & size - 1) return false;
    }
    return true;
  }
  // Of a pair, the first.
  static DEVICE u32 row_of(int pixel, u32 thread) {
    return PAIRS ? Sums::row(4 * pixel, thread) & ~1 : Sums::row(2 * pixel, thread);
  }
  static DEVICE ConvPoint point_of(Held held, u32 first_row, u32 thread) {
    constexpr bool IS_REGULAR = is_regular();
    Pixel own = Layout::pixel_of_any_row(first_row + row_of(IS_REGULAR ? 0 : held.pixel, thread));
    Pixel further = Layout::pixel_of_any_row(row_of(IS_REGULAR ? held.pixel : 0, 0));
    ConvPoint point = {};
#pragma unroll
    for (int axis = 0; axis < PIXEL_AXES; axis++)
      point.at[AXIS_DIMENSION(axis)] =
          own.along[axis] * Layout::phases(axis) +
          (further.along[axis] * Layout::phases(axis) + held.phases.along[axis]);
    return point;
  }

  struct Pass : BoxPass<Program, Epilogue, BOX_AT_ONCE, 0> {
    Pack<f32, SIZE> sums;
    template <class T> DEVICE auto product() const { return sums; }
  };

  // Given an equality, the compiler would index the sums at run time, and so in memory.
  static DEVICE Pack<f32, SIZE> take_pack(Sums &sums, int round, int batch, bool swaps) {
    Pack<f32, SIZE> pack;
#pragma unroll
    for (int r = 0; r < ROUNDS; r++) {
      if (ROUNDS > 1 && !(1 << r & 1 << round)) continue;
#pragma unroll
      for (int i = 0; i < SIZE; i++) {
        Held held = held_at(batch * PLACES + i / VECTOR % PLACES);
        int depth = r * DEPTH + i / VECTOR / PLACES;
        int of_column = depth / 2 * Sums::PER_OCTET + depth % 2, phase = held.phase + i % VECTOR;
        if constexpr (PAIRS) {
          int at = of_column + 4 * held.pixel + 2 * phase;
          f32 straight = sums[at], swapped = sums[at ^ 2];
          pack[i] = swaps ? swapped : straight;
        } else {
          pack[i] = sums[of_column + phase * Sums::PER_PHASE + 2 * held.pixel];
        }
      }
    }
    return pack;
  }

  DEVICE void finish(Sums &sums, u32 first_row) {
    u32 thread = consumer_thread();
    BoxPartials<PackRows<Io, Epilogue>::COUNT> partials;
    this->along_end = this->extent.at[CONV_CHANNEL];
#pragma unroll(Epilogue::WALK.unrolls ? ROUNDS : 1)
    for (int round = 0; round < ROUNDS; round++) {
      this->along = round * ROUND_CHANNELS + Sums::column(0, thread);
      for_each<BATCHES>([&](auto batch) __attribute__((always_inline)) {
        Pass pass{{*this, partials, !(thread & Epilogue::WALK.team_mask)},
                  take_pack(sums, round, batch.VALUE, Layout::swaps_pair(thread / 4))};
#pragma unroll
        for (int place = 0; place < PLACES; place++) {
          Held held = held_at(batch.VALUE * PLACES + place);
          pass.set_place(place, point_of(held, first_row, thread),
                         Layout::is_in_box(row_of(held.pixel, thread)));
        }
        Program::run(pass);
      });
    }
  }
};
