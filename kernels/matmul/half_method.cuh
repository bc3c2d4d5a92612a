// f16 and bf16 tiles: the tensor cores read both rings directly, in either layout.
#pragma once
#include "matmul/tiles.cuh"

template <class T, int COLUMNS_, int BLOCKS_, bool ROWS_ALONG_K, bool COLUMNS_ALONG_K>
struct HalfMethod {
  static constexpr bool GATHERS = false, SHORT_OF_REGISTERS = false;
  static constexpr int COLUMNS = COLUMNS_, BLOCKS = BLOCKS_;
  static constexpr int SLOTS = TILE_RING_BYTES / ((TILE_ROWS + COLUMNS) * BLOCK_K * sizeof(T));
  using Rows = Ring<T, TILE_ROWS, BLOCK_K, ROWS_ALONG_K, SLOTS, 1>;
  using Columns = Ring<T, COLUMNS, BLOCK_K, COLUMNS_ALONG_K, SLOTS, BLOCKS>;
  struct Shared {};

  static DEVICE u32 row_of_lane(u32 lane) { return lane / 4; }

  static DEVICE void multiply(const TileArguments &, const Job &job, int warp, Rows &rows,
                              Columns &columns, TileMemory<HalfMethod> &,
                              f32 (&sums)[COLUMNS / 2]) {
    constexpr int ROW_K_BYTES = ROWS_ALONG_K ? sizeof(T) : SWIZZLE_BYTES;
    constexpr int COLUMN_K_BYTES = COLUMNS_ALONG_K ? sizeof(T) : SWIZZLE_BYTES;
    u32 previous = 0;
    int blocks = uniform(job.end_block - job.first_block);
#pragma unroll 1
    for (int block = 0; block < blocks; block++) {
      u32 slot = rows.acquire(); // the two rings keep step
      columns.acquire();
      u64 a = matrix_descriptor(rows.address(slot) + warp / 4 * (Rows::SLOT_BYTES / 2));
      u64 b = matrix_descriptor(columns.address(slot));
      wgmma_begin();
#pragma unroll
      for (int k = 0; k < BLOCK_K; k += 16)
        wgmma<T, ROWS_ALONG_K, COLUMNS_ALONG_K>(sums, advanced(a, k * ROW_K_BYTES),
                                                advanced(b, k * COLUMN_K_BYTES),
                                                k > 0 || block > 0);
      wgmma_commit();
      wgmma_wait<1>();
      if (block > 0) rows.release(previous), columns.release(previous);
      previous = slot;
    }
    wgmma_wait<0>();
    pin(sums);
    rows.release(previous), columns.release(previous);
  }
};
