// Hopper's matmul: a persistent grid of blocks, each with a producer warpgroup that feeds two
// rings, and two consumer warpgroups that hold 64 rows of a tile apiece.
//
// A Method (half_method.cuh, split_method.cuh) says what the rings hold and how they become sums.
#pragma once
#include "matmul/epilogue.cuh"
#include "matmul/schedule.cuh"
#include "matmul/wgmma.cuh"

constexpr int WARP_ROWS = 16, STAGED_COLUMNS = 64;

template <class Method> struct TileMemory {
  char rings[TILE_RING_BYTES]; // first, since the swizzle needs 1 KiB alignment
  f32 staging[CONSUMER_WARPS][WARP_ROWS * STAGED_COLUMNS];
  RingBarriers row_barriers, column_barriers;
  Job jobs[CONSUMER_WARPS]; // here rather than in registers, which the main loop needs
  typename Method::Shared method;
};

// Passes a warp's sums through shared memory, 64 columns at a time. They come out in runs along
// the output's rows, which are the tile's columns if it is TRANSPOSED, and in a loop, so that a
// long program is compiled once rather than for each register.
template <class Method, class Program, class Access, bool TRANSPOSED, int N, class Step>
DEVICE void finish_rows(const Step &step, u32 batch, int row, int column, const f32 (&sums)[N],
                        f32 *staging) {
  constexpr int WIDTH = Access::WIDTH, PATCH = 16, PER_STAGE = STAGED_COLUMNS / 2;
  constexpr int SPAN = TRANSPOSED ? WARP_ROWS : STAGED_COLUMNS;
  constexpr int LANES_ACROSS = SPAN / WIDTH < 32 ? SPAN / WIDTH : 32, ROW_STEP = 32 / LANES_ACROSS;
  constexpr int RANK = sizeof(step.shape) / sizeof(i64);
  // The swizzle spreads the lanes that write together over all the banks.
  auto at = [&](int y, int x) {
    return staging + ((y * SPAN + x) ^ (TRANSPOSED ? y / 2 : y) % 4 * 8);
  };
  int lane = lane_index(), columns = step.shape[RANK - (TRANSPOSED ? 2 : 1)];

#pragma unroll 1
  for (int stage = 0; stage < N / PER_STAGE && column < columns; stage++) {
#pragma unroll
    for (int first = 0; first < N; first += PER_STAGE) {
      // Given an equality, the compiler would index the sums at run time, and so in memory.
      if (!(1 << stage & 1 << first / PER_STAGE)) continue;
#pragma unroll
      for (int i = 0; i < PER_STAGE; i += 2) {
        int r = Method::row_of_lane(lane) + 8 * fragment_half(i), c = fragment_column(i, lane);
        if (TRANSPOSED)
          *at(c, r) = sums[first + i], *at(c + 1, r) = sums[first + i + 1];
        else
          *(float2 *)at(r, c) = make_float2(sums[first + i], sums[first + i + 1]);
      }
    }
    __syncwarp();
#pragma unroll 1
    for (int half = 0; half < 2; half++) {
      int x = lane % LANES_ACROSS * WIDTH, y = lane / LANES_ACROSS;
      if (LANES_ACROSS * WIDTH < SPAN)
        x += half * 32;
      else
        y += half * (PATCH / WIDTH * ROW_STEP);
      Pack<f32, PATCH> patch;
#pragma unroll
      for (int r = 0; r < PATCH / WIDTH; r++) {
        auto run = *(Vector<f32, WIDTH> *)at(y + r * ROW_STEP, x);
#pragma unroll
        for (int c = 0; c < WIDTH; c++) patch[r * WIDTH + c] = run.elements[c];
      }
      run_epilogue<Program, Access, ROW_STEP>(step, batch, (TRANSPOSED ? column : row) + y,
                                              (TRANSPOSED ? row : column) + x, patch);
    }
    __syncwarp();
    column += STAGED_COLUMNS;
  }
}

template <class Method, class Program, class Access, bool TRANSPOSED, class Step>
DEVICE void multiply_tiles(const TensorMap &row_map, const TensorMap &column_map,
                           const TileArguments &arguments, const Step &step) {
  constexpr int COLUMNS = Method::COLUMNS, BLOCKS = Method::BLOCKS;
  constexpr int PRODUCER_REGISTERS = Method::SHORT_OF_REGISTERS ? 24 : 40;
  using Rows = typename Method::Rows;
  using Columns = typename Method::Columns;
  static_assert(Rows::BYTES + Columns::BYTES <= TILE_RING_BYTES);
  static_assert(sizeof(TileMemory<Method>) <= TILE_SHARED_BYTES);
  extern __shared__ __align__(1024) char shared[];
  auto &memory = *(TileMemory<Method> *)shared;
  Rows rows{shared_address(memory.rings), shared_address(&memory.row_barriers)};
  Columns columns{rows.memory + Rows::BYTES, shared_address(&memory.column_barriers)};

  int warp = warp_index();
  bool leads_producer = threadIdx.x == 32 * CONSUMER_WARPS;
  if (leads_producer) {
    if (!Method::GATHERS) prefetch_tensor_map(row_map);
    prefetch_tensor_map(column_map);
    rows.init(Method::GATHERS ? WARPGROUP : 1);
    columns.init(1);
  }
  publish_barriers();
  if (BLOCKS > 1)
    cluster_sync();
  else
    __syncthreads();
  await_previous_kernel();

  if (warp >= CONSUMER_WARPS) {
    shrink_registers<PRODUCER_REGISTERS>();
    Job job = {};
    if (Method::GATHERS || leads_producer) {
      for_each_job<COLUMNS, BLOCKS>(arguments.schedule, job, [&] {
        i64 row_batch = batch_offset(job.batch, arguments.batches, arguments.row_batch_step);
        int column_batch = batch_offset(job.batch, arguments.batches, arguments.column_batch_step);
#pragma unroll 1
        for (int block = job.first_block; block < job.end_block; block++) {
          if constexpr (!Method::GATHERS)
            rows.fill(row_map, row_batch, job.row, block);
          else
            rows.gather(arguments.rows, arguments.k, row_batch, job.row, block);
          for (int panel = 0; panel < COLUMNS && leads_producer; panel += Columns::LINES)
            columns.fill(column_map, column_batch, job.column + panel, block);
          if (Method::GATHERS) __syncwarp();
        }
      });
    }
  } else {
    grow_registers<(504 - PRODUCER_REGISTERS) / 2>();
    Job &job = memory.jobs[warp];
    for_each_job<COLUMNS, BLOCKS>(arguments.schedule, job, [&] {
      f32 sums[COLUMNS / 2];
      Method::multiply(arguments, job, warp, rows, columns, memory, sums);
      int row = job.row + warp * WARP_ROWS;
      if (row >= arguments.rows.lines) return;
      if (job.sliced_tile >= 0 && !sum_slices(arguments, job, warp, sums)) return;
      finish_rows<Method, Program, Access, TRANSPOSED>(step, job.batch, row, job.column, sums,
                                                       memory.staging[warp]);
    });
  }
  // A block must outlive its partner's last arrival at its barriers.
  if (BLOCKS > 1) cluster_sync();
}
