// f32 tiles on the f16 tensor cores: a * b is taken as hi * hi + hi * lo + lo * hi.
//
// The columns were split by presplit.cuh. The rows arrive as f32 and are split in registers.
// docs/numerics.md proves the guard.
#pragma once
#include "matmul/repair.cuh"
#include "matmul/split_rows.cuh"
#include "matmul/tiles.cuh"

template <int COLUMNS_, int CLUSTER_SIZE_, bool ROWS_K_MAJOR, bool GATHERS_> struct SplitMethod {
  static constexpr int COLUMNS = COLUMNS_, CLUSTER_SIZE = CLUSTER_SIZE_, ACCUMS = COLUMNS / 2;
  static constexpr bool GATHERS = GATHERS_, HAS_EPILOGUE_WARPS = false, FOLLOWS_PREPASS = true;
  static constexpr int CONSUMER_REGISTERS = COLUMNS == 256 ? 240 : 232;
  // Registers hold the whole tile's sums, but one k-block's products for only two panels of it.
  static constexpr int PANELS = COLUMNS / PANEL_COLUMNS, PANEL_ACCUMS = PANEL_COLUMNS / 2;
  static constexpr int ROW_STAGES = PANELS > 2 ? 2 : PANELS == 2 ? 3 : 4;
  static constexpr int SHORT_TILE_BLOCKS = 1;
  using Rows = Pipeline<f32, TILE_ROWS, BLOCK_K, ROWS_K_MAJOR, ROW_STAGES, 1>;
  // A stage has a box of high halves and a box of low ones. Two take the room of a stage of rows.
  using Columns =
      Pipeline<f16, PANEL_COLUMNS, 2 * BLOCK_K, true, 2 * (6 - ROW_STAGES), CLUSTER_SIZE>;

  struct Shared {
    f64 losses[TILE_ROWS];
  };

  const TileArguments &arguments;
  Rows &rows;
  Columns &columns;
  Shared &shared;
  const char *row_stages;
  f32 *spare_memory; // the warpgroup's subtiles, which are idle until the sums are done
  int warp;

  template <class Block>
  DEVICE explicit SplitMethod(Block &block)
      : arguments(block.arguments), rows(block.rows), columns(block.columns),
        shared(block.memory.method), row_stages(block.memory.pipelines),
        spare_memory(block.memory.subtiles[block.warp / 4 * 4][0].accum), warp(block.warp) {}

  // Even rows for half a warp and odd rows for the other: their 8-byte reads then miss each other's
  // banks under the swizzle.
  static DEVICE u32 row_of_lane() { return lane_index() / 4 % 4 * 2 + lane_index() / 16; }

  // The tensor core's additions truncate. So each k-block starts from zero and takes its small
  // products first, and its total joins the sums in an FMA, which rounds and undoes the scale.
  DEVICE u32 start_panel(Halves &a, f32 (&part)[PANEL_ACCUMS]) {
    u32 stage = columns.acquire();
    u64 hi = advanced(matrix_descriptor(columns.memory), stage * Columns::STAGE_BYTES);
    u64 lo = advanced(hi, Columns::BOX_BYTES);
    pin(part);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      wgmma(part, a.lo + 4 * i, advanced(hi, 32 * i), i > 0);
      wgmma(part, a.hi + 4 * i, advanced(lo, 32 * i), true);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) wgmma(part, a.hi + 4 * i, advanced(hi, 32 * i), true);
    wgmma_commit();
    return stage;
  }

  template <int STILL_RUNNING>
  DEVICE void add_panel(u32 stage, f32 (&part)[PANEL_ACCUMS], const Halves &a, f32 *accum) {
    wgmma_wait<STILL_RUNNING>();
    pin(part);
    columns.release(stage);
#pragma unroll
    for (int i = 0; i < PANEL_ACCUMS; i++)
      accum[i] = fmaf(part[i], a.down[fragment_half(i)], accum[i]);
  }

  // Ping-pong: the warpgroups take turns at the tensor cores, a k-block each, so that one splits
  // while the other multiplies. Within a turn, each panel is added while the next is multiplied.
  DEVICE void sum_blocks(int blocks, int keeps_last_turn, RowSplitter<Rows> &splitter,
                         f32 (&accum)[ACCUMS]) {
    int group = warp / 4;
    splitter.read(true);
#pragma unroll
    for (int i = 0; i < ACCUMS; i++) accum[i] = 0;
#pragma unroll 1
    while (blocks--) {
      Halves a = splitter.split();
      pin(a.hi), pin(a.lo);
      f32 parts[2][PANEL_ACCUMS];
      u32 stages[2];
      await_turn(group);
#pragma unroll
      for (int p = 0; p < PANELS; p++) {
        stages[p % 2] = start_panel(a, parts[p % 2]);
        if (p == PANELS - 1 && blocks >= keeps_last_turn) pass_turn(1 - group);
        if (p > 0)
          add_panel<1>(stages[1 - p % 2], parts[1 - p % 2], a, accum + (p - 1) * PANEL_ACCUMS);
      }
      splitter.read(blocks > 0);
      constexpr int LAST = PANELS - 1;
      add_panel<0>(stages[LAST % 2], parts[LAST % 2], a, accum + LAST * PANEL_ACCUMS);
    }
  }

  DEVICE LineSummary *warp_summaries() const {
    return (LineSummary *)(spare_memory + warp % 4 * WARP_ROWS * SUBTILE_COLUMNS);
  }

  // Starts copying them, so that the guard need not wait for global memory.
  DEVICE void fetch_summaries(const Job &job) const {
    const TileSchedule &schedule = arguments.schedule;
    i64 batch = batch_offset(job.batch, arguments.batches, arguments.column_batch_step);
    i64 segment = schedule.whole_tiles ? batch : batch * schedule.slices + job.slice;
    const LineSummary *summaries =
        arguments.summaries + segment * schedule.column_tiles * COLUMNS + job.column;
#pragma unroll
    for (int first = 0; first < COLUMNS; first += 64) {
      int pair = first + 2 * lane_index();
      cp_async_16_bytes(shared_address(warp_summaries() + pair), summaries + pair);
    }
  }

  // Undoes the columns' scales, and sets a bit for each sum that is too small to be trusted beside
  // what its row and column may have lost. A NaN on either side of the test sets it too.
  DEVICE void guard(const RowSplitter<Rows> &splitter, f32 (&accum)[ACCUMS],
                    u32 (&doubts)[ACCUMS / 32]) const {
    cp_async_wait_all();
    __syncwarp();
    f32 per_loss[2], row_limit[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      f32 top = __shfl_sync(ALL_LANES, splitter.largest, half, 4);
      Scale scale(top);
      per_loss[half] = top > 0 ? fmaxf(top, LEAST_TOP) * arguments.guard_factor : 0;
      if (top >= 1 / LEAST_TOP) per_loss[half] = __int_as_float(0x7fffffff); // it may overflow
      f32 loss = quick_sqrt(shared.losses[splitter.row + 8 * half] * scale.up * scale.up);
      row_limit[half] = loss * scale.down * 0x1p15f * arguments.guard_factor;
    }
#pragma unroll
    for (int first = 0; first < ACCUMS; first += 4) {
      auto pair = *(AlignedArray<LineSummary, 2> *)(warp_summaries() +
                                                    fragment_column(first, lane_index()));
#pragma unroll
      for (int i = first; i < first + 4; i++) {
        LineSummary column = pair.elements[i % 2];
        f32 limit = fmaf(per_loss[fragment_half(i)], column.loss, row_limit[fragment_half(i)]);
        if (!(fabsf(accum[i]) >= limit)) doubts[i / 32] |= 1u << i % 32;
        accum[i] *= column.unscale;
      }
    }
  }

  // A short tile is mostly stores. Keeping the last turn until after the guard sets the warpgroups
  // far enough apart that one stores while the other computes.
  static DEVICE bool passes_late(const Job &job) {
    return job.end_block - job.first_block <= SHORT_TILE_BLOCKS && !job.is_last;
  }

  template <class Midway> DEVICE void multiply(const Job &job, f32 (&accum)[ACCUMS], Midway) {
    u32 row = warp * WARP_ROWS + row_of_lane();
    RowSplitter<Rows> splitter{rows, row_stages, row, shared.losses};
    if (threadIdx.x % 4 == 0) shared.losses[row] = shared.losses[row + 8] = 0;
    fetch_summaries(job);
    // The first turn is given, and the one left over at the end is taken.
    if (warp >= 4 && uniform(job.is_first)) pass_turn(0);
    sum_blocks(uniform(job.end_block - job.first_block), uniform(passes_late(job)), splitter,
               accum);
    if (warp < 4 && uniform(job.is_last)) await_turn(0);

    u32 doubts[ACCUMS / 32] = {}, any = 0;
    guard(splitter, accum, doubts);
    if (uniform(passes_late(job))) pass_turn(1 - warp / 4);
#pragma unroll
    for (u32 word : doubts) any |= word;
    if (!warpgroup_sync(any)) return;

    static_assert(sizeof(RepairMemory) <= 4 * sizeof(Subtile<false>));
    i64 k_end = min(arguments.k, (i64)job.end_block * BLOCK_K);
    Repair<ACCUMS>{job,
                   (int)row,
                   {arguments.rows, arguments.batches, job.batch, k_end},
                   {arguments.columns, arguments.batches, job.batch, k_end},
                   *(RepairMemory *)spare_memory}
        .run(doubts, accum);
  }
};
