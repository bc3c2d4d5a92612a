// Attention for a few rows that share their keys, by one warp on the FMA units. It is plain f32
// arithmetic, and what is masked takes no part in it.
#pragma once
#include "attention/score.cuh"
#include "ptx/warps.cuh"

// One lane's elements of a token, as they lie in memory. They stay packed until they are used, so
// that nothing waits for a load before the next is issued.
template <class T> struct alignas(16) Slice {
  static constexpr int PER_WORD = 4 / sizeof(T);
  u32 words[LANE_ELEMENTS / PER_WORD];

  DEVICE f32 operator[](int i) const {
    if constexpr (PER_WORD == 1)
      return __uint_as_float(words[i]);
    else
      return widen(T{(u16)(words[i / 2] >> i % 2 * 16)});
  }

  template <bool ALIGNED> DEVICE void load(const Tokens &tokens, const T *token, int column) {
    *this = {};
    if constexpr (ALIGNED) {
      if (column < tokens.width) *this = *(const Slice *)(token + column);
    } else {
      T elements[LANE_ELEMENTS] = {};
#pragma unroll
      for (int i = 0; i < LANE_ELEMENTS; i++)
        if (column + i < tokens.width) elements[i] = token[column + i];
      memcpy(words, elements, sizeof words);
    }
  }
};

// LANES neighbouring lanes take a key together, and keep a softmax of their own until `gather`.
template <class T, int ROWS, int LANES, bool ALIGNED, class Score> struct RowWalk {
  static constexpr int KEYS_AT_ONCE = 32 / LANES;

  const Attention &attention;
  const typename Score::Arguments &step;
  int queries[ROWS], ends[ROWS];
  Score scores[ROWS];
  f32 q[ROWS][LANE_ELEMENTS];
  f32 top[ROWS], total[ROWS], sums[ROWS][LANE_ELEMENTS];

  static DEVICE int column() { return lane_index() % LANES * LANE_ELEMENTS; }

  DEVICE void start_row(int row, int batch, int head, int query, int count) {
    Slice<T> slice;
    slice.template load<ALIGNED>(attention.q, token_of<T>(attention.q, batch, head, query),
                                 column());
    queries[row] = query;
    ends[row] = key_end(attention, count, query);
    scores[row].aim(step, batch, head);
    top[row] = minus_infinity();
    total[row] = 0;
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++) q[row][i] = slice[i], sums[row][i] = 0;
  }

  // Makes a row's sums relative to a score that is at least its top one.
  DEVICE void raise_top(int row, f32 score) {
    f32 factor = power_of_two((top[row] - shift_for(score)) * LOG2_E);
    top[row] = score;
    total[row] *= factor;
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++) sums[row][i] *= factor;
  }

  DEVICE f32 score_of(int row, const Slice<T> &k, int key, int end) const {
    f32 product = 0;
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++) product = fmaf(q[row][i], k[i], product);
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2)
      product += __shfl_xor_sync(ALL_LANES, product, distance);
    f32 score = scores[row](step, product * attention.scale, queries[row], key);
    return key < min(end, ends[row]) ? score : minus_infinity();
  }

  // Takes DEPTH * KEYS_AT_ONCE keys from `first` on, and as many again each `stride` further.
  template <int DEPTH> DEVICE void walk(int batch, int key_head, int first, int stride, int end) {
    // With weights of at most 1 / keys, a sum overflows only if a value does.
    f32 shrink = __uint_as_float(127 - 32 + __clz(attention.keys) << 23);
#pragma unroll 1
    for (; first < end; first += stride) {
      Slice<T> k[DEPTH], v[DEPTH];
      int key = first + lane_index() / LANES;
#pragma unroll
      for (int n = 0; n < DEPTH; n++) {
        int within = min(key + n * KEYS_AT_ONCE, end - 1);
        k[n].template load<ALIGNED>(attention.k, token_of<T>(attention.k, batch, key_head, within),
                                    column());
        v[n].template load<ALIGNED>(attention.v, token_of<T>(attention.v, batch, key_head, within),
                                    column());
      }
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        f32 score[DEPTH], best = top[row];
#pragma unroll
        for (int n = 0; n < DEPTH; n++)
          best = fmaxf(best, score[n] = score_of(row, k[n], key + n * KEYS_AT_ONCE, end));
        raise_top(row, best);
#pragma unroll
        for (int n = 0; n < DEPTH; n++) {
          if (score[n] == minus_infinity()) continue;
          f32 weight = power_of_two((score[n] - best) * LOG2_E) * shrink;
          total[row] += weight;
#pragma unroll
          for (int i = 0; i < LANE_ELEMENTS; i++)
            sums[row][i] = fmaf(weight, v[n][i], sums[row][i]);
        }
      }
    }
  }

  // Gives every lane the whole warp's sums.
  DEVICE void gather() {
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      f32 best = top[row];
#pragma unroll
      for (int distance = LANES; distance < 32; distance *= 2)
        best = fmaxf(best, __shfl_xor_sync(ALL_LANES, best, distance));
      raise_top(row, best);
#pragma unroll
      for (int distance = LANES; distance < 32; distance *= 2) {
        total[row] += __shfl_xor_sync(ALL_LANES, total[row], distance);
#pragma unroll
        for (int i = 0; i < LANE_ELEMENTS; i++)
          sums[row][i] += __shfl_xor_sync(ALL_LANES, sums[row][i], distance);
      }
    }
  }
};

// A row with no key gives zeros.
DEVICE f32 weighted_mean(f32 sum, f32 total) { return total == 0 ? 0 : sum / total; }
