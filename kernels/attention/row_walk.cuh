// Attention for a few rows that share their keys, by one warp on the FMA units. It is plain f32
// arithmetic, and what is masked takes no part in it.
#pragma once
#include "attention/score.cuh"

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

// With weights of at most this, a sum overflows only if a value does.
DEVICE f32 weight_limit(const Attention &attention) {
  return __uint_as_float(127 - 32 + __clz(attention.keys) << 23);
}

// Some rows that share their keys: the queries of a group of heads, from `first` on. A row past the
// end stands for the last.
struct RowBlock {
  int batch, first_head, first, rows, queries;
  DEVICE int head(int row) const { return first_head + min(first + row, rows - 1) / queries; }
  DEVICE int query(int row) const { return min(first + row, rows - 1) % queries; }
};

// LANES neighbouring lanes take a key together, and keep a softmax of their own until `gather`.
template <class T, int ROWS_, int LANES, bool ALIGNED, class Score> struct RowWalk {
  using Element = T;
  static constexpr int ROWS = ROWS_, WIDTH = LANES * LANE_ELEMENTS, KEYS_AT_ONCE = 32 / LANES;
  static constexpr int DEPTH = 8 / sizeof(T), WARP_KEYS = DEPTH * KEYS_AT_ONCE;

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

  // Returns the end of the keys that any row sees.
  DEVICE int start(const RowBlock &block, int count) {
    int end = 0;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
      start_row(row, block.batch, block.head(row), block.query(row), count);
      end = max(end, ends[row]);
    }
    return end;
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
    f32 score = scores[row](step, product * attention.scale, queries[row], key, attention.report);
    return key < min(end, ends[row]) ? score : minus_infinity();
  }

  DEVICE bool sees_none(int key) const {
    bool hides = true;
#pragma unroll
    for (int i = 0; i < ROWS * DEPTH; i++)
      hides &=
          scores[i / DEPTH].verdict(step, queries[i / DEPTH], key + i % DEPTH * KEYS_AT_ONCE).hides;
    return __all_sync(ALL_LANES, hides);
  }

  // Takes WARP_KEYS keys from `first` on, and as many again each `stride` further.
  DEVICE void walk(int batch, int key_head, int first, int stride, int end) {
    const T *keys = token_of<T>(attention.k, batch, key_head, 0);
    const T *values = token_of<T>(attention.v, batch, key_head, 0);
    f32 shrink = weight_limit(attention);
#pragma unroll 1
    for (; first < end; first += stride) {
      Slice<T> k[DEPTH], v[DEPTH];
      int key = first + lane_index() / LANES;
      if constexpr (Score::CAN_HIDE)
        if (sees_none(key)) continue;
#pragma unroll
      for (int n = 0; n < DEPTH; n++) {
        int within = min(key + n * KEYS_AT_ONCE, end - 1);
        k[n].template load<ALIGNED>(attention.k, keys + within * attention.k.token_stride,
                                    column());
        v[n].template load<ALIGNED>(attention.v, values + within * attention.v.token_stride,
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

  DEVICE void save(f32 (*parts)[PART_SUMS + WIDTH]) {
    gather();
#pragma unroll
    for (int row = 0; row < ROWS && lane_index() < LANES; row++) {
      f32 *part = parts[row];
      if (lane_index() == 0) part[PART_TOP] = top[row], part[PART_TOTAL] = total[row];
#pragma unroll
      for (int i = 0; i < LANE_ELEMENTS; i++) part[PART_SUMS + column() + i] = sums[row][i];
    }
  }
};

// A row with no key gives zeros.
DEVICE f32 weighted_mean(f32 sum, f32 total) { return total == 0 ? 0 : sum / total; }
