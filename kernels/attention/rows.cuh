// Attention with few queries, as in decoding, on any GPU. The keys are split among the warps of a
// block and, if they are many, among blocks (Flash-Decoding: Dao and others, 2023).
#pragma once
#include "attention/row_walk.cuh"
#include "matmul/split_k.cuh"

struct Merged {
  f32 top, total, sum;
};

// One column of parts that lie `stride` apart, in their order.
DEVICE Merged merge_parts(const volatile f32 *parts, int count, int stride, int column) {
  Merged merged = {minus_infinity(), 0, 0};
#pragma unroll 8
  for (int i = 0; i < count; i++) merged.top = fmaxf(merged.top, parts[i * stride + PART_TOP]);
#pragma unroll 8
  for (int i = 0; i < count; i++) {
    const volatile f32 *part = parts + i * stride;
    f32 top = part[PART_TOP], total = part[PART_TOTAL], sum = part[PART_SUMS + column];
    f32 factor = power_of_two((top - shift_for(merged.top)) * LOG2_E);
    merged.total = fmaf(total, factor, merged.total);
    merged.sum = fmaf(sum, factor, merged.sum);
  }
  return merged;
}

// The grid is the blocks of rows of each key head, by the most splits that there may be.
template <class T, int ROWS, int LANES, bool ALIGNED, class Score>
DEVICE void attend_rows(const AttentionRowArguments &arguments,
                        const typename Score::Arguments &step) {
  using Walk = RowWalk<T, ROWS, LANES, ALIGNED, Score>;
  constexpr int DEPTH = 8 / sizeof(T), WARP_KEYS = DEPTH * Walk::KEYS_AT_ONCE;
  constexpr int PART = PART_SUMS + LANES * LANE_ELEMENTS;
  __shared__ f32 by_warp[ROW_WARPS][ROWS][PART];
  __shared__ bool is_last;
  const Attention &attention = arguments.attention;
  int rows = attention.group * attention.queries, row_blocks = (rows + ROWS - 1) / ROWS;
  int first_row = blockIdx.x % row_blocks * ROWS, key_heads = attention.heads / attention.group;
  int key_head = blockIdx.x / row_blocks % key_heads, batch = blockIdx.x / row_blocks / key_heads;
  int first_head = key_head * attention.group, warp = threadIdx.x / 32;
  await_previous_kernel();
  check_lengths(attention);

  int count = key_count(attention, batch);
  int splits = min((int)gridDim.y, max((count + LEAST_SPLIT_KEYS - 1) / LEAST_SPLIT_KEYS, 1));
  if (blockIdx.y >= splits) return;
  Walk walk{attention, step};
  int end = 0;
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    int at = min(first_row + row, rows - 1);
    walk.start_row(row, batch, first_head + at / attention.queries, at % attention.queries, count);
    end = max(end, walk.ends[row]);
  }
  walk.template walk<DEPTH>(batch, key_head, (blockIdx.y * ROW_WARPS + warp) * WARP_KEYS,
                            splits * ROW_WARPS * WARP_KEYS, end);
  walk.gather();
#pragma unroll
  for (int row = 0; row < ROWS && lane_index() < LANES; row++) {
    f32 *part = by_warp[warp][row];
    if (lane_index() == 0) part[PART_TOP] = walk.top[row], part[PART_TOTAL] = walk.total[row];
#pragma unroll
    for (int i = 0; i < LANE_ELEMENTS; i++)
      part[PART_SUMS + Walk::column() + i] = walk.sums[row][i];
  }
  __syncthreads();

  int width = attention.v.width, elements = min(ROWS, rows - first_row) * width;
  int stride = ROWS * (PART_SUMS + width);
  f32 *partials = arguments.partials + (i64)blockIdx.x * gridDim.y * stride;
  T *output = output_of<T>(attention, batch, first_head, first_row);
  for (int at = threadIdx.x; at < elements; at += 32 * ROW_WARPS) {
    Merged merged = merge_parts(by_warp[0][at / width], ROW_WARPS, ROWS * PART, at % width);
    if (splits == 1) {
      output[at] = narrow<T>(weighted_mean(merged.sum, merged.total));
      continue;
    }
    f32 *part = partials + blockIdx.y * stride + at / width * (PART_SUMS + width);
    if (at % width == 0) part[PART_TOP] = merged.top, part[PART_TOTAL] = merged.total;
    part[PART_SUMS + at % width] = merged.sum;
  }
  if (splits == 1) return;
  fence_device();
  __syncthreads();
  if (threadIdx.x == 0) is_last = is_last_slice(blockIdx.x, splits);
  __syncthreads();
  for (int at = threadIdx.x; is_last && at < elements; at += 32 * ROW_WARPS) {
    Merged merged =
        merge_parts(partials + at / width * (PART_SUMS + width), splits, stride, at % width);
    output[at] = narrow<T>(weighted_mean(merged.sum, merged.total));
  }
}
