// The epilogue that keeps the best few scores of each row. A block walks along a strip of tiles,
// and a row's four lanes hold its best so far, in order. Few scores beat the last of those, so most
// subtiles cost only a maximum. The strips' lists are merged afterwards.
#pragma once
#include "matmul/fragment.cuh"
#include "sort/key.h"
#include "steps/partial.cuh"

// The program's one store gives the scores.
template <class Layout, class Step> struct ScoreIo : Fragment<Layout, true, Step> {
  Accums<f32> scores;
  template <int OPERAND, class T, bool PER_ROW> DEVICE void store(const Accums<f32> &values) {
    scores = values;
  }
};

// A lane's SLOTS of a row's list. The better of two scores has the greater key, and a place is
// twice the column in the strip, plus the sign that the key of a zero lacks.
template <int SLOTS, bool LARGEST> struct BestScores {
  static constexpr u32 EMPTY = 0, UNBEATEN = ~0u, SIGN = 1u << 31, FLIP = LARGEST ? 0 : ~0u;
  u32 keys[SLOTS], places[SLOTS];
  u32 last_key;
  f32 bound; // no score that is at most as good can join; NaN while any might

  static DEVICE u32 key_of(f32 score) {
    return sort_key32({SIGN, 0x7f800000, FLIP}, __float_as_uint(score));
  }
  static DEVICE f32 score_of(u32 key, u32 place) {
    u32 magnitude = abs((int)((key ^ FLIP) - SIGN));
    return __uint_as_float(magnitude | place << 31);
  }
  // The ranks that are not wanted come first, so that the list always ends in the last lane.
  static DEVICE int rank_of(int slot, int kept) {
    return (int)(unhoisted_thread_index() % 4) * SLOTS + slot - (4 * SLOTS - kept);
  }

  DEVICE void clear(int kept) {
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++)
      keys[slot] = rank_of(slot, kept) < 0 ? UNBEATEN : EMPTY, places[slot] = 0;
    last_key = EMPTY, bound = __uint_as_float(0x7fffffff);
  }

  // After all that are as good.
  DEVICE void insert(u32 key, u32 place) {
    u32 key_before = __shfl_up_sync(ALL_LANES, keys[SLOTS - 1], 1);
    u32 place_before = __shfl_up_sync(ALL_LANES, places[SLOTS - 1], 1);
    if (unhoisted_thread_index() % 4 == 0) key_before = UNBEATEN;
#pragma unroll
    for (int slot = 0; slot < SLOTS; slot++) {
      u32 old_key = keys[slot], old_place = places[slot];
      bool moves_down = key > key_before;
      keys[slot] = key <= old_key ? old_key : moves_down ? key_before : key;
      places[slot] = key <= old_key ? old_place : moves_down ? place_before : place;
      key_before = old_key, place_before = old_place;
    }
    last_key = __shfl_sync(ALL_LANES, keys[SLOTS - 1], 3, 4);
  }

  // Takes a subtile's scores best first, so that it needs at most as many rounds as are kept.
  // `column` is the lane's first in the strip, and `left` how many exist from there on.
  DEVICE void take(const f32 (&scores)[ROW_ACCUMS], u32 column, int left) {
    auto column_of = [](u32 j) { return j / 2 * 8 + j % 2; };
    u32 offered[ROW_ACCUMS], signs = 0;
#pragma unroll
    for (int j = ROW_ACCUMS - 1; j >= 0; j--) {
      offered[j] = (int)column_of(j) < left ? key_of(scores[j]) : EMPTY;
      signs = __funnelshift_l(__float_as_uint(scores[j]), signs, 1);
    }
    for (;;) {
      u32 own = EMPTY;
#pragma unroll
      for (u32 key : offered) own = max(own, key);
      u32 best = max(own, __shfl_xor_sync(ALL_LANES, own, 1));
      best = max(best, __shfl_xor_sync(ALL_LANES, best, 2));
      if (!__any_sync(ALL_LANES, best > last_key)) break;
      u32 found = ROW_ACCUMS - 1;
#pragma unroll
      for (int j = ROW_ACCUMS - 2; j >= 0; j--) found = offered[j] == own ? j : found;
      u32 own_place = own == best ? (column + column_of(found)) * 2 + (signs >> found & 1) : ~0u;
      u32 place = min(own_place, __shfl_xor_sync(ALL_LANES, own_place, 1));
      place = min(place, __shfl_xor_sync(ALL_LANES, place, 2));
      found = place == own_place ? found : ROW_ACCUMS;
#pragma unroll
      for (int j = 0; j < ROW_ACCUMS; j++) offered[j] = j == found ? EMPTY : offered[j];
      insert(best, place);
    }
    if (last_key != EMPTY) bound = score_of(last_key, (last_key ^ FLIP) < SIGN);
  }
};

// The step's last two operands take each strip's scores and indices, or are NULL. Along the
// columns, their strides are those between ranks.
template <class Program, class Layout, class Score, int SLOTS, bool LARGEST> struct TopKFinisher {
  static constexpr bool IN_STRIPS = true;
  using List = BestScores<SLOTS, LARGEST>;
  List lists[2]; // indexed at run time, and so in local memory: the main loop needs the registers

  template <class Step, int N>
  DEVICE void finish(const TileArguments &arguments, const Step &step, const Job &job,
                     WarpPlace warp, Subtile<Layout::TRANSPOSED> &, f32 (&accum)[N]) {
    const Strips &strips = arguments.strips;
    int in_strip = warp.column - job.slice * strips.tiles * (2 * N);
    int left = (int)arguments.columns.lines - warp.column;
    if (job.starts_strip)
      for (List &list : lists) list.clear(strips.kept);
    f32 bounds[] = {lists[0].bound, lists[1].bound};
#pragma unroll 1
    for (int subtile = 0; subtile * SUBTILE_COLUMNS < min(left, 2 * N); subtile++) {
      ScoreIo<Layout, Step> io{{step, warp, subtile, subtile_of(accum, subtile)}};
      Program::run(io);
      // A score that does not beat the bound cannot once it is rounded.
      u32 halves = 0;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        f32 best = merge_pairwise<ROW_ACCUMS>(0, [&](int j) {
                     return Extreme<f32, LARGEST>{io.scores[accum_index(half, j)]};
                   }).value;
        bool may_join = !(LARGEST ? best <= bounds[half] : best >= bounds[half]);
        halves |= __any_sync(ALL_LANES, may_join && io.has_row(half)) << half;
      }
#pragma unroll 1
      for (; halves; halves &= halves - 1) {
        int half = ~halves & 1, column = subtile * SUBTILE_COLUMNS + warp.lane_column();
        f32 scores[ROW_ACCUMS];
#pragma unroll
        for (int j = 0; j < ROW_ACCUMS; j++)
          scores[j] =
              cast_value<Score>(half ? io.scores[accum_index(1, j)] : io.scores[accum_index(0, j)]);
        List list = lists[half];
        list.take(scores, in_strip + column, left - column);
        lists[half] = list;
        bounds[0] = half ? bounds[0] : list.bound, bounds[1] = half ? list.bound : bounds[1];
      }
    }
    if (job.ends_strip)
      write_lists(Fragment<Layout, true, Step>{step, warp}, job.slice, strips.kept);
  }

  template <class Io> DEVICE void write_lists(const Io &io, int strip, int kept) const {
    constexpr int INDICES = Program::OPERANDS - 1, VALUES = INDICES - 1;
    Score *values = (Score *)io.step.operands[VALUES].data;
    i64 *indices = (i64 *)io.step.operands[INDICES].data;
    i64 stride = io.step.operands[VALUES].stride[Io::COLUMN_DIM];
#pragma unroll 1
    for (int entry = 0; entry < 2 * SLOTS; entry++) {
      int half = entry / SLOTS, slot = entry % SLOTS, rank = List::rank_of(slot, kept);
      if (rank < 0 || !io.has_row(half)) continue;
      u32 key = lists[half].keys[slot], place = lists[half].places[slot];
      i64 at = io.template row_offset<VALUES>(half) + (strip * kept + rank) * stride;
      // Only the last strip can be short of scores, and it loses all ties.
      f32 worst = __uint_as_float(LARGEST ? 0xff800000 : 0x7fffffff);
      if (values)
        values[at] = narrow<Score>(key == List::EMPTY ? worst : List::score_of(key, place));
      if (indices) indices[at] = place / 2 + 1;
    }
  }
};
