// A program's view of a subtile while it is still in the accumulators, where a row lies in four
// lanes and is quick to reduce. Rows and columns are the tile's here.
#pragma once
#include "matmul/subtile.cuh"

// How the step's operands lie, a bit for each: which vary with the row, which with the column,
// which can be moved two columns at a time, and which have an element for each BOX columns.
template <bool TRANSPOSED_, u32 BY_ROW_, u32 BY_COLUMN_, u32 PAIRS_, u32 PER_BOX_, int BOX_>
struct FragmentLayout {
  static constexpr bool TRANSPOSED = TRANSPOSED_;
  static constexpr u32 BY_ROW = BY_ROW_, BY_COLUMN = BY_COLUMN_, PAIRS = PAIRS_, PER_BOX = PER_BOX_;
  static constexpr int BOX = BOX_;
};

// A thread has 16 columns of each of two rows.
constexpr int ROW_ACCUMS = SUBTILE_ACCUMS / 2;
DEVICE constexpr int accum_index(int half, int j) { return j / 2 * 4 + half * 2 + j % 2; }
template <class T> using Accums = Pack<T, SUBTILE_ACCUMS>;

// Subtile `index` of a tile, where that is known only at run time. The pin keeps each copy behind a
// branch; without it the compiler would index the sums in memory.
template <int FIRST = 0, int N> DEVICE Accums<f32> subtile_of(const f32 (&accum)[N], int index) {
  if constexpr ((FIRST + 1) * SUBTILE_ACCUMS < N)
    if (index > FIRST) return subtile_of<FIRST + 1>(accum, index);
  Accums<f32> sums;
#pragma unroll
  for (int i = 0; i < SUBTILE_ACCUMS; i++) sums[i] = accum[FIRST * SUBTILE_ACCUMS + i];
  pin(sums.values);
  return sums;
}

// Where a warp's rows of a tile lie.
struct WarpPlace {
  u32 batch;
  int row, column;
  u32 lane_row; // the first of the lane's two, within the warp's
  u32 lane = unhoisted_thread_index() % 32;

  DEVICE int lane_column() const { return fragment_column(0, lane); }
};

// Unless it is an EDGE, all of its columns exist. Rows past the last read as the last.
template <class Layout, bool EDGE, class Step> struct Fragment {
  static constexpr int RANK = sizeof(Step::shape) / sizeof(i64);
  static constexpr int ROW_DIM = RANK - 2 + Layout::TRANSPOSED,
                       COLUMN_DIM = RANK - 1 - Layout::TRANSPOSED;

  const Step &step;
  WarpPlace warp;
  int subtile; // of the tile
  Accums<f32> sums;

  DEVICE int first_column() const { return warp.column + subtile * SUBTILE_COLUMNS; }
  DEVICE int row(int half) const { return warp.row + warp.lane_row + 8 * half; }
  DEVICE bool has_row(int half) const { return row(half) < (int)step.shape[ROW_DIM]; }
  DEVICE bool has_column(int i) const {
    int left = (int)step.shape[COLUMN_DIM] - first_column() - warp.lane_column();
    return !EDGE || (int)fragment_column(i, 0) < left;
  }

  template <int OPERAND> DEVICE i64 row_offset(int half) const {
    const i64 *stride = step.operands[OPERAND].stride;
    i64 offset = batch_offset(warp.batch, step.shape, stride, RANK - 2);
    if (!(Layout::BY_ROW >> OPERAND & 1)) return offset;
    return offset + min(row(half), (int)step.shape[ROW_DIM] - 1) * stride[ROW_DIM];
  }
  template <int OPERAND> DEVICE i64 offset(int i) const {
    constexpr u32 UNIT = Layout::PER_BOX >> OPERAND & 1 ? Layout::BOX : 1;
    i64 stride = Layout::PAIRS >> OPERAND & 1       ? 1
                 : Layout::BY_COLUMN >> OPERAND & 1 ? step.operands[OPERAND].stride[COLUMN_DIM]
                                                    : 0;
    u32 first = (warp.column + warp.lane_column()) / UNIT;
    u32 further = (subtile * SUBTILE_COLUMNS + fragment_column(i, 0)) / UNIT;
    return row_offset<OPERAND>(fragment_half(i)) + first * stride + further * stride;
  }
  template <int OPERAND, class T> DEVICE T *address(int i) const {
    return (T *)step.operands[OPERAND].data + offset<OPERAND>(i);
  }

  template <class T> DEVICE auto product() const { return sums; }
  template <int SLOT, class T> DEVICE auto scalar() const {
    return step.template scalar<SLOT, T>();
  }

  template <int OPERAND, class T> DEVICE auto position() const {
    Accums<T> values;
#pragma unroll
    for (int i = 0; i < SUBTILE_ACCUMS; i++)
      values[i] = (T)((i64)step.operands[OPERAND].data + offset<OPERAND>(i));
    return values;
  }

  // The first of the thread's points that has the same element of the operand as point i.
  template <int OPERAND> static DEVICE constexpr int first_alike(int i) {
    int half = Layout::BY_ROW >> OPERAND & 1 ? fragment_half(i) : 0, j = i / 4 * 2 + i % 2;
    int run = !(Layout::BY_COLUMN >> OPERAND & 1) ? ROW_ACCUMS
              : Layout::PER_BOX >> OPERAND & 1    ? BOX_ACCUMS
                                                  : 1;
    return accum_index(half, j - j % run);
  }
  // How many of a thread's points in the subtile one box has.
  static constexpr int BOX_ACCUMS = Layout::BOX <= 8    ? 2
                                    : Layout::BOX <= 64 ? Layout::BOX / 4
                                                        : ROW_ACCUMS;

  template <int OPERAND, class T> DEVICE auto load() const {
    Accums<Value<T>> values;
#pragma unroll
    for (int i = 0; i < SUBTILE_ACCUMS; i++) {
      bool exists = !(Layout::BY_COLUMN >> OPERAND & 1) || has_column(i);
      if (first_alike<OPERAND>(i) != i) {
        values[i] = values[first_alike<OPERAND>(i)];
      } else if (!(Layout::PAIRS >> OPERAND & 1)) {
        values[i] = widen(exists ? *address<OPERAND, T>(i) : T());
      } else if (i % 2 == 0) {
        AlignedArray<T, 2> pair = {};
        if (exists) pair = *(const AlignedArray<T, 2> *)address<OPERAND, T>(i);
        values[i] = widen(pair.elements[0]), values[i + 1] = widen(pair.elements[1]);
      }
    }
    return values;
  }
};
