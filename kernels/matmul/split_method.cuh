// f32 tiles on the f16 tensor cores: a * b is taken as hi * hi + hi * lo + lo * hi.
//
// The columns were split by presplit.cuh. The rows arrive as f32 and are split in registers, with
// a scale for each row and k-block. docs/numerics.md proves the guard.
#pragma once
#include "matmul/repair.cuh"
#include "matmul/split.cuh"
#include "matmul/tiles.cuh"

template <int COLUMNS_, int BLOCKS_, bool ROWS_ALONG_K, bool GATHERS_> struct SplitMethod {
  static constexpr bool GATHERS = GATHERS_, SHORT_OF_REGISTERS = COLUMNS_ == 256;
  static constexpr int COLUMNS = COLUMNS_, BLOCKS = BLOCKS_, SUMS = COLUMNS / 2;
  // Registers hold the whole tile's sums, but one k-block's products for only a panel of it.
  static constexpr int PANEL = COLUMNS > MAX_PANEL ? COLUMNS / 2 : COLUMNS;
  static constexpr int ROW_SLOTS = COLUMNS > MAX_PANEL ? 2 : COLUMNS == MAX_PANEL ? 3 : 4;
  using Rows = Ring<f32, TILE_ROWS, BLOCK_K, ROWS_ALONG_K, ROW_SLOTS, 1>;
  static constexpr int COLUMN_SLOTS = (TILE_RING_BYTES - Rows::BYTES) / (PANEL * BLOCK_K * 4);
  using Columns =
      Ring<f16, PANEL, 2 * BLOCK_K, true, COLUMN_SLOTS, BLOCKS>; // a box each, hi and lo

  // What the guard needs to know about a row. No registers are left for it.
  struct RowRecord {
    u32 top, lossy;
  };
  struct Shared {
    RowRecord records[TILE_ROWS];
  };

  // A thread's share of a k-block, in the order in which wgmma takes it.
  struct Halves {
    u32 hi[16], lo[16];
    f32 down[2];
  };

  // Even rows for half a warp and odd rows for the other: their 8-byte reads then miss each other's
  // banks under the swizzle.
  static DEVICE u32 row_of_lane(u32 lane) { return lane / 4 % 4 * 2 + lane / 16; }

  // Reads the thread's 16 values of rows `row` and `row + 8`.
  static DEVICE void read_block(const char *slot, u32 row, f32 (&values)[2][16]) {
    u32 k = threadIdx.x % 4 * 2, first = ROWS_ALONG_K ? Rows::offset(k, row) : Rows::offset(row, k);
    auto at = [&](u32 dx, u32 dy) { return slot + Rows::moved(first, dx, dy); };
#pragma unroll
    for (int r = 0; r < 2; r++) {
#pragma unroll
      for (int i = 0; i < 16; i += 2) {
        if constexpr (ROWS_ALONG_K) {
          float2 pair = *(const float2 *)at(4 * i, 8 * r);
          values[r][i] = pair.x, values[r][i + 1] = pair.y;
        } else {
          values[r][i] = *(const f32 *)at(8 * r, 4 * i);
          values[r][i + 1] = *(const f32 *)at(8 * r, 4 * i + 1);
        }
      }
    }
  }

  static DEVICE Halves split_block(Rows &rows, const char *ring, u32 row, RowRecord *records) {
    f32 values[2][16], top[2];
    u32 slot = rows.acquire();
    read_block(ring + slot * Rows::SLOT_BYTES, row, values);
#pragma unroll
    for (int r = 0; r < 2; r++) {
      top[r] = fabsf(values[r][0]);
#pragma unroll
      for (int i = 1; i < 16; i++) top[r] = fmaxf(top[r], fabsf(values[r][i]));
      top[r] = fmaxf(top[r], __shfl_xor_sync(ALL_LANES, top[r], 1));
      top[r] = fmaxf(top[r], __shfl_xor_sync(ALL_LANES, top[r], 2));
    }
    rows.release(slot);

    Halves halves;
    u32 hi[2][8];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      Scale scale(top[r]);
      halves.down[r] = scale.down;
#pragma unroll
      for (int i = 0; i < 8; i++) {
        split_pair(values[r][2 * i] * scale.up, values[r][2 * i + 1] * scale.up, hi[r][i],
                   halves.lo[2 * i + r]);
        halves.hi[2 * i + r] = hi[r][i];
      }
    }
    int t = threadIdx.x % 4;
    if (t < 2) atomicMax(&records[row + 8 * t].top, __float_as_uint(t ? top[1] : top[0]));
#pragma unroll
    for (int r = 0; r < 2; r++)
      if (int lossy = count_lossy(values[r], hi[r], Scale(top[r])))
        atomicAdd(&records[row + 8 * r].lossy, lossy);
    __syncwarp();
    return halves;
  }

  // The tensor core's additions truncate. So each k-block starts from zero and takes its small
  // products first, and its total joins the sums in an FMA, which rounds and undoes the scale.
  static DEVICE void add_panel(Halves &a, Columns &columns, f32 *sums) {
    f32 part[PANEL / 2];
    u32 slot = columns.acquire();
    u64 hi = matrix_descriptor(columns.address(slot)), lo = advanced(hi, Columns::BOX_BYTES);
    pin(a.hi), pin(a.lo);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      wgmma(part, a.lo + 4 * i, advanced(hi, 32 * i), i > 0);
      wgmma(part, a.hi + 4 * i, advanced(lo, 32 * i), true);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) wgmma(part, a.hi + 4 * i, advanced(hi, 32 * i), true);
    wgmma_commit();
    wgmma_wait<0>();
    pin(part);
    columns.release(slot);
#pragma unroll
    for (int i = 0; i < PANEL / 2; i++) sums[i] = fmaf(part[i], a.down[fragment_half(i)], sums[i]);
  }

  // Undoes the columns' scales, and sets a bit for each sum that is too small to be trusted beside
  // what its row and column may have lost. A NaN on either side of the test sets it too.
  static DEVICE void guard(const TileArguments &arguments, const Job &job, const RowRecord *records,
                           f32 (&sums)[SUMS], u32 (&doubts)[SUMS / 32]) {
    f32 per_loss[2], row_limit[2];
#pragma unroll
    for (int r = 0; r < 2; r++) {
      f32 top = __uint_as_float(records[8 * r].top);
      per_loss[r] = top > 0 ? fmaxf(top, LEAST_TOP) * arguments.guard_factor : 0;
      if (top >= 1 / LEAST_TOP) per_loss[r] = __int_as_float(0x7fffffff); // the sum may overflow
      row_limit[r] = per_loss[r] * 2 * loss_of(records[8 * r].lossy);
    }
    i64 batch = batch_offset(job.batch, arguments.batches, arguments.column_batch_step);
    const LineSummary *summaries =
        arguments.summaries + batch * arguments.schedule.column_tiles * COLUMNS + job.column;
#pragma unroll
    for (int first = 0; first < SUMS; first += 4) {
      auto pair = *(const Vector<LineSummary, 2> *)&summaries[fragment_column(first, lane_index())];
#pragma unroll
      for (int i = first; i < first + 4; i++) {
        LineSummary column = pair.elements[i % 2];
        f32 limit = fmaf(per_loss[fragment_half(i)], column.loss, row_limit[fragment_half(i)]);
        if (!(fabsf(sums[i]) >= limit)) doubts[i / 32] |= 1u << i % 32;
        sums[i] *= column.unscale;
      }
    }
  }

  static DEVICE void multiply(const TileArguments &arguments, const Job &job, int warp, Rows &rows,
                              Columns &columns, TileMemory<SplitMethod> &memory,
                              f32 (&sums)[SUMS]) {
    int row = warp * WARP_ROWS + row_of_lane(lane_index());
    RowRecord *records = memory.method.records;
    if (lane_index() < WARP_ROWS) records[warp * WARP_ROWS + lane_index()] = {};
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SUMS; i++) sums[i] = 0;
#pragma unroll 1
    for (int left = uniform(job.end_block - job.first_block); left > 0; left--) {
      Halves a = split_block(rows, memory.rings, row, records);
#pragma unroll
      for (int first = 0; first < SUMS; first += PANEL / 2) add_panel(a, columns, sums + first);
    }

    u32 doubts[SUMS / 32] = {}, any = 0;
    guard(arguments, job, records + row, sums, doubts);
#pragma unroll
    for (u32 word : doubts) any |= word;
    if (!warpgroup_sync(any)) return;

    static_assert(sizeof(RepairMemory) <= 4 * sizeof(memory.staging[0]));
    i64 k_end = min(arguments.k, (i64)job.end_block * BLOCK_K);
    Repair<SUMS, PANEL>{job,
                        row,
                        {arguments.rows, arguments.batches, job.batch, k_end},
                        {arguments.columns, arguments.batches, job.batch, k_end},
                        *(RepairMemory *)memory.staging[warp / 4 * 4]}
        .run(doubts, sums);
  }
};
