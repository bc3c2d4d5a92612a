// A warpgroup's work on the tensor cores.
//
// Pixels are the rows of wgmma, and come through registers. ldmatrix takes an address for each row,
// so a tap is the same patch at an offset, and a box may have any shape.
#pragma once
#include "conv/patch_guard.cuh"
#include "ptx/mma.cuh"

template <class Layout> struct ChunkMultiplier {
  using Sums = TileSums<Layout>;
  static constexpr ConvTiling TILING = Layout::TILING;
  static constexpr int COLUMNS = Layout::COLUMNS, ROW_BLOCKS = Layout::ROW_BLOCKS;
  // Then the two cells of every k-step are at one tap, in neighbouring planes.
  static constexpr bool PAIRS_PLANES = Layout::PLANES % 2 == 0;

  u32 rows[ROW_BLOCKS]; // where the lane's pixels start in a chunk
  u32 patch, side;      // a lane reads the first or the second cell of each step
  f32 down;
  // Of a k-block. The compiler cannot see that its first wgmma `never` adds to those of the last.
  // If it could, it would start the next block in other registers, and spill sums to make room.
  f32 products[TILING.panel / 2];
  bool never = gridDim.y > 1;
  u32 lo[BLOCK_STEPS][4]; // the low halves of the rows that are multiplied next

  DEVICE void find_rows(u32 range_start, int consumer) {
    u32 thread = consumer_thread();
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; i++) {
      rows[i] = Layout::row_offset(range_start, consumer, Layout::loaded_row(i, thread)) +
                PAIRS_PLANES * (thread / 16 % 2) * TILING.plane_pitch * CELL_BYTES;
      asm volatile("" : "+r"(rows[i])); // or the compiler divides again for each k-block
    }
  }

  DEVICE void start_tile() {
#pragma unroll
    for (f32 &product : products) product = 0; // so that they take no registers in the epilogue
  }

  DEVICE void start(u32 stage) {
    patch = stage, side = unhoisted_thread_index() / 16 % 2;
    if constexpr (Layout::SPLITS) {
      constexpr int STEPS = Layout::longest_block(0);
      down = from_shared<typename Layout::PatchStage>(stage)->down;
      load(0, 0, STEPS, 1, lo);
    }
  }

  // await_weights() gives their address. It is called once the rows are on their way, so that the
  // two waits overlap.
  template <int SET, int STEPS, class Await>
  DEVICE void add_block(Sums &sums, int first_step, int next_steps, Await await_weights) {
    if constexpr (Layout::SPLITS)
      add_split<SET, STEPS>(sums, first_step, next_steps, await_weights);
    else
      add_halves<SET, STEPS>(sums, first_step, await_weights);
  }

private:
  template <int SET> static DEVICE u64 describe(u32 weights, int first_cell) {
    constexpr int WIDTH = Layout::set_columns(SET);
    return plain_descriptor(weights, first_cell * CELL_BYTES, WIDTH * CELL_BYTES);
  }

  template <int MOST>
  DEVICE void load(int row_block, int first_step, int steps, int half, u32 (&to)[MOST][4]) const {
#pragma unroll
    for (int i = 0; i < MOST; i++) {
      if (i >= steps) continue;
      u32 first = Layout::cell(first_step + i, 0), at = rows[row_block] + first;
      if constexpr (!PAIRS_PLANES) {
        u32 second = Layout::cell(first_step + i, 1);
        at += side * (second - first);
        if (!TILING.unrolls || second == NO_CELL) at = min(at, Layout::ZERO_CELL * CELL_BYTES);
      }
      ldmatrix(to[i], patch + at + half * Layout::CHUNK_CELLS * CELL_BYTES, false);
    }
  }

  // As in the matmul, a k-block starts from zero and takes its small products first. ldmatrix is
  // slow while wgmma reads shared memory, so each half is loaded while the other is multiplied.
  template <int SET, int STEPS, class Await>
  DEVICE void add_split(Sums &sums, int first_step, int next_steps, Await await_weights) {
    constexpr int WIDTH = Layout::set_columns(SET), PANEL = TILING.set_panels[SET];
    u32 weights;
#pragma unroll
    for (int row_block = 0; row_block < ROW_BLOCKS; row_block++) {
      u32 hi[STEPS][4];
      load(row_block, first_step, STEPS, 0, hi);
      if (row_block == 0) weights = await_weights();
#pragma unroll
      for (int first = 0; first < WIDTH; first += PANEL) {
        auto panel = [&](int step, int half) {
          return describe<SET>(weights, (2 * step + half) * 2 * WIDTH + first);
        };
        auto &part = (f32(&)[PANEL / 2]) products;
        pin(part);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < STEPS; i++) wgmma(part, lo[i], panel(i, 0), i > 0 || never);
        bool is_last = first + PANEL == WIDTH;
        if (is_last) wgmma_commit();
        if (first == 0) wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * STEPS; i++)
          wgmma(part, hi[i % STEPS], panel(i % STEPS, i < STEPS), true);
        wgmma_commit();
        if (is_last) {
          wgmma_wait<1>();
          if (row_block + 1 < ROW_BLOCKS)
            load(row_block + 1, first_step, STEPS, 1, lo);
          else
            load(0, first_step + STEPS, next_steps, 1, lo);
        }
        wgmma_wait<0>();
        pin(part);
        for_each_phase<SET>([&](int phase, int start) {
#pragma unroll
          for (int i = 0; i < COLUMNS / 2; i++) {
            int in_part = (start - first) / 2 + i;
            f32 &sum = sums.values[phase][row_block][i];
            if (in_part >= 0 && in_part < PANEL / 2) sum = fmaf(part[in_part], down, sum);
          }
          pin(sums.values[phase][row_block]); // or the compiler adds later
        });
      }
    }
  }

  template <int SET, int STEPS, class Await>
  DEVICE void add_halves(Sums &sums, int first_step, Await await_weights) const {
    constexpr int WIDTH = Layout::set_columns(SET);
    auto pin_sums = [&](int phase, int) {
#pragma unroll
      for (auto &of_rows : sums.values[phase]) pin(of_rows);
    };
    u32 a[ROW_BLOCKS][STEPS][4];
#pragma unroll
    for (int row_block = 0; row_block < ROW_BLOCKS; row_block++)
      load(row_block, first_step, STEPS, 0, a[row_block]);
    for_each_phase<SET>(pin_sums);
    u32 weights = await_weights();
    wgmma_fence();
    for_each_phase<SET>([&](int phase, int start) {
#pragma unroll
      for (int i = 0; i < ROW_BLOCKS * STEPS; i++)
        wgmma<typename Layout::Element>(sums.values[phase][i / STEPS], a[i / STEPS][i % STEPS],
                                        describe<SET>(weights, i % STEPS * 2 * WIDTH + start),
                                        true);
    });
    wgmma_commit();
    wgmma_wait<0>();
    for_each_phase<SET>(pin_sums);
  }

  // Calls body(phase, its first column in the set's product).
  template <int SET, class Body> static DEVICE void for_each_phase(Body body) {
    for_each<Layout::PHASES>([&](auto phase) {
      if constexpr (Layout::set_phases(SET) >> phase.VALUE & 1) {
        constexpr int RANK = Layout::rank_in_set(SET, phase.VALUE);
        body(phase.VALUE, RANK * COLUMNS);
      }
    });
  }
};
