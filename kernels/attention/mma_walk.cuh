// Attention for eight rows that share their keys, by one warp on the tensor cores, in f16 or bf16.
//
// Keys and values go from global memory straight into fragments, 16 bytes at a time: the order of
// the columns does not matter, so long as q and the result follow it. Lane 4g + t gets four scores
// of row g from q k^T. Those are a fragment of p^T as they stand, so the second product is v^T p^T,
// and neither has rows of padding in its accumulators.
#pragma once
#include "attention/row_walk.cuh"
#include "ptx/mma.cuh"

template <class T, int WIDTH_, class Score> struct MmaWalk {
  using Element = T;
  static constexpr int ROWS = MMA_ROWS, WIDTH = WIDTH_, WARP_KEYS = WIDTH > 64 ? 16 : 32;
  static constexpr int LANE_KEYS = WARP_KEYS / 4;
  static constexpr int K_SLICES = WIDTH / (4 * LANE_ELEMENTS), V_SLICES = K_SLICES / 2;

  const Attention &attention;
  const typename Score::Arguments &step;
  int query, row_end;
  Score score;
  u32 q[K_SLICES][4];
  f32 top, total;           // of row g, the latter over this lane's keys alone
  f32 sums[V_SLICES][4][4]; // for each word of a slice: its two columns, by rows 2t and 2t + 1

  static DEVICE int k_column(int slice) { return (4 * slice + lane_index() % 4) * LANE_ELEMENTS; }
  static DEVICE int v_column(int slice) { return (8 * slice + lane_index() / 4) * LANE_ELEMENTS; }
  static DEVICE int lane_key(int n) { return n / 2 * 8 + lane_index() % 4 * 2 + n % 2; }

  // Returns the end of the keys that any row sees.
  DEVICE int start(const RowBlock &block, int count) {
    int head = block.head(lane_index() / 4);
    query = block.query(lane_index() / 4);
    row_end = key_end(attention, count, query);
    score.aim(step, block.batch, head);
    top = minus_infinity();
    const T *token = token_of<T>(attention.q, block.batch, head, query);
#pragma unroll
    for (int i = 0; i < K_SLICES; i++) {
      // The fragment's upper 8 rows take a slice's front half, and its lower 8 the back half.
      Slice<T> slice;
      slice.template load<true>(attention.q, token, k_column(i));
#pragma unroll
      for (int word = 0; word < 4; word++) q[i][word] = slice.words[word % 2 * 2 + word / 2];
    }
    return __reduce_max_sync(ALL_LANES, row_end);
  }

  DEVICE bool sees_none(int first) const {
    bool hides = true;
#pragma unroll
    for (int n = 0; n < LANE_KEYS; n++)
      hides &= score.verdict(step, query, first + lane_key(n)).hides;
    return __all_sync(ALL_LANES, hides);
  }

  DEVICE void take_scores(const Slice<T> (&k)[LANE_KEYS / 2][K_SLICES], int first,
                          f32 (&s)[LANE_KEYS]) const {
#pragma unroll
    for (int eight = 0; eight < LANE_KEYS / 2; eight++) {
      f32 front[4] = {}, back[4] = {};
#pragma unroll
      for (int i = 0; i < K_SLICES; i++) {
        mma<T>(front, q[i], k[eight][i].words[0], k[eight][i].words[1]);
        mma<T>(back, q[i], k[eight][i].words[2], k[eight][i].words[3]);
      }
      s[2 * eight] = front[0] + back[2], s[2 * eight + 1] = front[1] + back[3];
    }
#pragma unroll
    for (int n = 0; n < LANE_KEYS; n++) {
      int key = first + lane_key(n);
      s[n] = score(step, s[n] * attention.scale, query, key, attention.report);
      if (key >= row_end) s[n] = minus_infinity();
    }
  }

  // A weight of 0 would not hide a NaN. So where anything is masked, a value that is not finite
  // becomes zeros, and spoils the scores of the rows that see it instead.
  static DEVICE void confine_nans(Slice<T> (&v)[LANE_KEYS][V_SLICES], f32 (&s)[LANE_KEYS]) {
    constexpr u32 EXPONENTS = is_same<T, f16> ? 0x7c007c00 : 0x7f807f80;
    constexpr u32 SIGNS = 0x80008000;
    bool masks = false;
#pragma unroll
    for (f32 value : s) masks |= value == minus_infinity();
    if (!__any_sync(ALL_LANES, masks)) return;
#pragma unroll
    for (int n = 0; n < LANE_KEYS; n++) {
      u32 carries = 0;
#pragma unroll
      for (int i = 0; i < 4 * V_SLICES; i++)
        carries |= (v[n][i / 4].words[i % 4] & EXPONENTS) + (SIGNS - EXPONENTS);
      if (!(__ballot_sync(ALL_LANES, carries & SIGNS) & 0x11111111u << lane_index() % 4)) continue;
#pragma unroll
      for (Slice<T> &slice : v[n]) slice = {};
      if (s[n] != minus_infinity()) s[n] = not_a_number();
    }
  }

  // Turns scores into weights, and brings the earlier sums to their scale.
  DEVICE void weigh(f32 (&s)[LANE_KEYS]) {
    f32 best = top, shrink = is_same<T, f16> ? 1 : weight_limit(attention);
#pragma unroll
    for (f32 value : s) best = fmaxf(best, value);
    best = largest_in_row(best);
    f32 decay = power_of_two((top - shift_for(best)) * LOG2_E);
    top = best;
    total *= decay;
#pragma unroll
    for (f32 &value : s) total += value = power_of_two((value - shift_for(best)) * LOG2_E) * shrink;
    f32 decays[] = {__shfl_sync(ALL_LANES, decay, lane_index() % 4 * 8),
                    __shfl_sync(ALL_LANES, decay, lane_index() % 4 * 8 + 4)};
#pragma unroll
    for (int i = 0; i < 16 * V_SLICES; i++) sums[i / 16][i / 4 % 4][i % 4] *= decays[i % 2];
  }

  DEVICE void take_values(const Slice<T> (&v)[LANE_KEYS][V_SLICES], const f32 (&p)[LANE_KEYS]) {
#pragma unroll
    for (int n = 0; n < LANE_KEYS; n += 4) {
      u32 low = round_pair<T>(p[n], p[n + 1]), high = round_pair<T>(p[n + 2], p[n + 3]);
#pragma unroll
      for (int i = 0; i < 4 * V_SLICES; i++) {
        u32 columns[4]; // each of two keys
#pragma unroll
        for (int j = 0; j < 4; j++)
          columns[j] =
              __byte_perm(v[n + j / 2 * 2][i / 4].words[i % 4],
                          v[n + j / 2 * 2 + 1][i / 4].words[i % 4], j % 2 ? 0x7632 : 0x5410);
        mma<T>(sums[i / 4][i % 4], columns, low, high);
      }
    }
  }

  // Takes WARP_KEYS keys from `first` on, and as many again each `stride` further.
  DEVICE void walk(int batch, int key_head, int first, int stride, int end) {
    const T *keys = token_of<T>(attention.k, batch, key_head, 0);
    const T *values = token_of<T>(attention.v, batch, key_head, 0);
#pragma unroll 1
    for (; first < end; first += stride) {
      if constexpr (Score::CAN_HIDE)
        if (sees_none(first)) continue;
      Slice<T> k[LANE_KEYS / 2][K_SLICES], v[LANE_KEYS][V_SLICES];
#pragma unroll
      for (int i = 0; i < LANE_KEYS / 2 * K_SLICES; i++) {
        int key = min(first + i / K_SLICES * 8 + (int)lane_index() / 4, end - 1);
        k[i / K_SLICES][i % K_SLICES].template load<true>(
            attention.k, keys + key * attention.k.token_stride, k_column(i % K_SLICES));
      }
#pragma unroll
      for (int i = 0; i < LANE_KEYS * V_SLICES; i++) {
        int key = min(first + lane_key(i / V_SLICES), end - 1);
        v[i / V_SLICES][i % V_SLICES].template load<true>(
            attention.v, values + key * attention.v.token_stride, v_column(i % V_SLICES));
      }
      f32 s[LANE_KEYS];
      take_scores(k, first, s);
      confine_nans(v, s);
      weigh(s);
      take_values(v, s);
    }
  }

  DEVICE void save(f32 (*parts)[PART_SUMS + WIDTH]) const {
    f32 whole = sum_over_row(total), *part = parts[lane_index() / 4];
    if (lane_index() % 4 == 0) part[PART_TOP] = top, part[PART_TOTAL] = whole;
#pragma unroll
    for (int i = 0; i < 16 * V_SLICES; i++)
      parts[lane_index() % 4 * 2 + i % 2][PART_SUMS + v_column(i / 16) + i % 16 / 2] =
          sums[i / 16][i / 4 % 4][i % 4];
  }
};
