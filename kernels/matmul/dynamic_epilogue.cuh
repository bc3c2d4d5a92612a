// The dynamic kernel's epilogue. A thread keeps to one column of its tile, and goes down it in
// patches of a few rows, so that an operand costs it one address and one stride.
#pragma once
#include "matmul/factor.cuh"
#include "program.cuh"

// A tile's sums in the output's order, as `sets` of partial sums that have yet to be added.
template <class Sum> struct PartialSums {
  const Sum *data;
  u32 pitch, sets, set_stride;
};

template <class Sum, class Step> struct ColumnPatch {
  static constexpr int ROWS = DYNAMIC_PATCH, RANK = sizeof(Step::shape) / sizeof(i64);
  static constexpr int OPERANDS = sizeof(Step::operands) / sizeof(*Step::operands);

  const Step &step;
  int y, height;        // in the tile
  u32 starts[OPERANDS]; // the offsets of the column's first element
  Pack<Sum, ROWS> sums;

  DEVICE ColumnPatch(const Step &step, u32 batch, int row, int column, int height)
      : step(step), height(height) {
#pragma unroll
    for (int i = 0; i < OPERANDS; i++) {
      const i64 *stride = step.operands[i].stride;
      starts[i] = batch_offset(batch, step.shape, stride, RANK - 2) + row * stride[RANK - 2] +
                  column * stride[RANK - 1];
    }
  }

  DEVICE bool inside(int r) const { return r == 0 || r < height - y; }
  // Rows past the end repeat the first, so that loads need no branch. Offsets are unsigned until
  // their last step, or the compiler would work them out in 64 bits.
  DEVICE u32 row(int r) const { return inside(r) ? y + r : y; }

  DEVICE void add_up(const PartialSums<Sum> &partials, u32 x) {
    sums = {};
#pragma unroll 2
    for (u32 set = 0; set < partials.sets; set++, x += partials.set_stride)
#pragma unroll
      for (int r = 0; r < ROWS; r++) sums[r] += partials.data[row(r) * partials.pitch + x];
  }

  DEVICE void save(Sum *to, u32 pitch, u32 x) const {
#pragma unroll
    for (int r = 0; r < ROWS; r++) to[row(r) * pitch + x] = sums[r];
  }

  template <int OPERAND, class T> DEVICE T *address(int r) const {
    const auto &operand = step.operands[OPERAND];
    return (T *)operand.data + (int)(starts[OPERAND] + row(r) * (u32)operand.stride[RANK - 2]);
  }

  // What the program calls:

  template <class T> DEVICE auto product() const { return sums; }
  template <int SLOT, class T> DEVICE auto scalar() const {
    return step.template scalar<SLOT, T>();
  }

  template <int OPERAND, class T> DEVICE auto position() const {
    Pack<T, ROWS> values;
#pragma unroll
    for (int r = 0; r < ROWS; r++) values[r] = (i64)address<OPERAND, char>(r);
    return values;
  }

  template <int OPERAND, class T> DEVICE auto load() const {
    Pack<Value<T>, ROWS> values;
#pragma unroll
    for (int r = 0; r < ROWS; r++) values[r] = widen(*address<OPERAND, T>(r));
    return values;
  }

  template <int OPERAND, class T, bool PER_ROW, int N>
  DEVICE void store(const Pack<Value<T>, N> &values) const {
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      T element = narrow<T>(values[r]), *to = address<OPERAND, T>(r);
      if (inside(r)) *to = element;
    }
  }
};
