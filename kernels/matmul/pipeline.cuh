// A pipeline: a ring whose stages hold part of a matrix, as wgmma reads it.
#pragma once
#include "matmul/arguments.h"
#include "ptx/cp_async.cuh"
#include "ptx/tma.cuh"
#include "ring.cuh"

// A stage holds LINES lines by DEPTH values of k, as boxes whose swizzled rows of 128 bytes run
// along k if the operand is K_MAJOR, or else across lines. When MULTICAST blocks need the same
// lines, each fetches its share of every box for all.
template <class T, int LINES_, int DEPTH, bool K_MAJOR_, int STAGES, int MULTICAST>
struct Pipeline : Ring<LINES_ * DEPTH * sizeof(T), STAGES, MULTICAST> {
  using Base = Ring<LINES_ * DEPTH * sizeof(T), STAGES, MULTICAST>;
  using Base::Base, Base::STAGE_BYTES, Base::stage, Base::address, Base::full;
  static constexpr int LINES = LINES_;
  static constexpr bool K_MAJOR = K_MAJOR_;
  static constexpr int BOX_WIDTH = SWIZZLE_BYTES / sizeof(T), BOX_HEIGHT = K_MAJOR ? LINES : DEPTH;
  static constexpr int BOX_BYTES = BOX_HEIGHT * SWIZZLE_BYTES;

  // Where the value at (x, y) lies in a stage, x being the way that rows run.
  static DEVICE u32 offset(u32 x, u32 y) {
    return x / BOX_WIDTH * BOX_BYTES + y * SWIZZLE_BYTES + (x % BOX_WIDTH * sizeof(T) ^ y % 8 * 16);
  }
  // offset(x + dx, y + dy) from offset(x, y), where neither sum carries. The swizzle is linear.
  static DEVICE u32 moved(u32 from, u32 dx, u32 dy) {
    u32 toggled = offset(dx, dy) % SWIZZLE_BYTES;
    return (from ^ toggled) + (offset(dx, dy) - toggled);
  }

  DEVICE void init(int fillers) const { Base::init(fillers, CONSUMER_WARPS); }

  // For one thread.
  DEVICE void fill(const TensorMap &map, int batch, int line, int k_block, u64 policy) {
    u32 at = stage();
    this->await_empty();
    // The consumers read f32 with plain loads, which TMA's writes are not otherwise ordered after.
    if constexpr (is_same<T, f32>) fence_async_proxy();
    mbarrier_expect_bytes(full(at), STAGE_BYTES);
    int share = MULTICAST > 1 ? cluster_rank() * (BOX_HEIGHT / MULTICAST) : 0;
    int x = K_MAJOR ? k_block * DEPTH : line, y = K_MAJOR ? line : k_block * DEPTH;
#pragma unroll
    for (int box = 0; box < STAGE_BYTES / BOX_BYTES; box++)
      tma_load<MULTICAST>(address(at) + box * BOX_BYTES + share * SWIZZLE_BYTES, map,
                          x + box * BOX_WIDTH, y + share, batch, full(at), policy);
    this->advance();
  }

  static DEVICE void prefetch(const TensorMap &map, int batch, int line, int k_block) {
    int x = K_MAJOR ? k_block * DEPTH : line, y = K_MAJOR ? line : k_block * DEPTH;
    for (int box = 0; box < STAGE_BYTES / BOX_BYTES; box++)
      tma_prefetch(map, x + box * BOX_WIDTH, y, batch);
  }

  // For a whole warpgroup: fills the stage word by word, from strides that TMA cannot follow.
  DEVICE void gather(const Factor &factor, i64 k, i64 batch_offset, int line, int k_block) {
    constexpr u32 WIDTH = K_MAJOR ? DEPTH : LINES, Y_STEP = WARPGROUP / WIDTH;
    u32 at = stage(), x = threadIdx.x % WIDTH, y = threadIdx.x % WARPGROUP / WIDTH;
    line += K_MAJOR ? y : x;
    int first_k = k_block * DEPTH + (K_MAJOR ? x : y);
    int lines_left = factor.lines - line, k_left = k - first_k;
    int y_left = (K_MAJOR ? k_left : lines_left) <= 0 ? 0 : K_MAJOR ? lines_left : k_left;
    const T *from = (const T *)factor.data + batch_offset + line * factor.line_stride +
                    first_k * factor.k_stride;
    u32 to = address(at) + offset(x, y);
    this->await_empty();
#pragma unroll 1
    for (int eights = 0; eights < BOX_HEIGHT / 8; eights++, y_left -= 8, to += 8 * SWIZZLE_BYTES) {
#pragma unroll
      for (int dy = 0; dy < 8; dy += Y_STEP) {
        cp_async_word(moved(to, 0, dy), from, dy < y_left);
        from += Y_STEP * (K_MAJOR ? factor.line_stride : factor.k_stride);
      }
    }
    mbarrier_arrive_after_copies(full(at));
    this->advance();
  }
};
