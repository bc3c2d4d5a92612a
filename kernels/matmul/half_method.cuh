// f16 and bf16 tiles: the tensor cores read both rings directly, in either layout.
#pragma once
#include "matmul/tiles.cuh"

template <class T, int COLUMNS_, int BLOCKS_, bool ROWS_ALONG_K, bool COLUMNS_ALONG_K>
struct HalfMethod {
  static constexpr int COLUMNS = COLUMNS_, BLOCKS = BLOCKS_;
  static constexpr bool GATHERS = false, HAS_FINISHERS = true, FOLLOWS_PREPASS = false;
  static constexpr int CONSUMER_REGISTERS = COLUMNS == 256 ? 208 : 184;
  // The rest of shared memory holds stages for the finishers.
  static constexpr int ROW_SLOT_BYTES = TILE_ROWS * BLOCK_K * 2, RING_BYTES = 160 * 1024;
  static constexpr int COLUMN_SLOTS = RING_BYTES / (ROW_SLOT_BYTES + COLUMNS * BLOCK_K * 2);
  using Columns = Ring<T, COLUMNS, BLOCK_K, COLUMNS_ALONG_K, COLUMN_SLOTS, BLOCKS>;
  using Rows =
      Ring<T, TILE_ROWS, BLOCK_K, ROWS_ALONG_K, (RING_BYTES - Columns::BYTES) / ROW_SLOT_BYTES, 1>;
  struct Shared {};

  Rows &rows;
  Columns &columns;
  int warp;

  template <class Block>
  DEVICE explicit HalfMethod(Block &block)
      : rows(block.rows), columns(block.columns), warp(block.warp) {}

  static DEVICE u32 row_of_lane() { return lane_index() / 4; }

  // Calls `midway` once, with the tensor cores busy.
  template <class Midway>
  DEVICE void multiply(const Job &job, f32 (&sums)[COLUMNS / 2], Midway midway) {
    constexpr int ROW_K_BYTES = ROWS_ALONG_K ? sizeof(T) : SWIZZLE_BYTES;
    constexpr int COLUMN_K_BYTES = COLUMNS_ALONG_K ? sizeof(T) : SWIZZLE_BYTES;
    u32 last_row_slot = 0, last_column_slot = 0;
    int blocks = uniform(job.end_block - job.first_block);
#pragma unroll 1
    for (int block = 0; block < blocks; block++) {
      u32 row_slot = rows.acquire(), column_slot = columns.acquire();
      u64 a = advanced(matrix_descriptor(rows.memory + warp / 4 * (Rows::SLOT_BYTES / 2)),
                       row_slot * Rows::SLOT_BYTES);
      u64 b = advanced(matrix_descriptor(columns.memory), column_slot * Columns::SLOT_BYTES);
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < BLOCK_K; k += 16)
        wgmma<T, ROWS_ALONG_K, COLUMNS_ALONG_K>(sums, advanced(a, k * ROW_K_BYTES),
                                                advanced(b, k * COLUMN_K_BYTES),
                                                k > 0 || block > 0);
      wgmma_commit();
      if (block == blocks / 2) midway();
      wgmma_wait<1>();
      if (block > 0) rows.release(last_row_slot), columns.release(last_column_slot);
      last_row_slot = row_slot, last_column_slot = column_slot;
    }
    wgmma_wait<0>();
    pin(sums);
    rows.release(last_row_slot), columns.release(last_column_slot);
  }
};
