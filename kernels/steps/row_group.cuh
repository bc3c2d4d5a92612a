// A row group is the threads that share a row: some lanes of a warp, several warps, or a cluster of
// blocks. It merges their partial results in a fixed order, and gives each thread the total.
//
// The host has defined COLUMNS (rows run along the outer axis), REDUCTIONS and Reduction<SLOT>.
#pragma once
#include "steps/cluster.cuh"
#include "steps/tile.cuh"

using Along = Choose<COLUMNS, Outer, Inner>::Type;
using Across = Choose<COLUMNS, Inner, Outer>::Type;
using RowTile = Tile<Inner, Outer>;

constexpr int THREAD_ROWS = Across::ITERATIONS * Across::VECTOR;
constexpr int BLOCK_ROWS = SPAN<Across>;
constexpr int LANE_DISTANCE = COLUMNS ? Inner::THREADS : 1; // between members of a group
constexpr int GROUP_LANES = least(greatest(32 / LANE_DISTANCE, 1), Along::THREADS);
constexpr int GROUP_WARPS = Along::THREADS / GROUP_LANES;
constexpr int GROUP_BLOCKS = Along::BLOCKS;

DEVICE int member() { return COLUMNS ? RowTile::slow_thread() : RowTile::fast_thread(); }
DEVICE int group_in_block() { return COLUMNS ? RowTile::fast_thread() : RowTile::slow_thread(); }
// Numbers the rows of a block, in no particular order.
DEVICE int row_in_block(int thread_row) { return thread_row * Across::THREADS + group_in_block(); }

template <int SLOT> using Partial = typename Reduction<SLOT>::Partial;
template <int SLOT> struct ThreadPartials { Partial<SLOT> rows[THREAD_ROWS]; };
using Partials = Tuple<ThreadPartials, REDUCTIONS>;

// Calls body(slot, row) for each of this thread's partial results in a tier.
template <int TIER, class Body> DEVICE void for_each_partial(Body body) {
  for_each<REDUCTIONS>([&](auto slot) {
    if constexpr (Reduction<slot.VALUE>::TIER == TIER) {
#pragma unroll
      for (int row = 0; row < THREAD_ROWS; row++) body(slot, row);
    }
  });
}

// Pairwise, down one column of a table.
template <int COUNT, class T> DEVICE T merge_column(const T (*table)[BLOCK_ROWS], int row) {
  return merge_pairwise<COUNT>(0, [&](int line) { return table[line][row]; });
}

// Each reduction has its own, so no barrier is needed between one use and the next.
template <int SLOT> struct Exchange {
  Partial<SLOT> of_warp[GROUP_WARPS][BLOCK_ROWS]; // the first line ends up with the totals

  static DEVICE Exchange &get() {
    __shared__ Exchange exchange;
    return exchange;
  }
};

template <int SLOT> struct ClusterExchange {
  Partial<SLOT> of_block[GROUP_BLOCKS][BLOCK_ROWS];
  Mailbox mailbox;

  static DEVICE ClusterExchange &get() {
    __shared__ ClusterExchange exchange;
    return exchange;
  }

  DEVICE void broadcast(int row, Partial<SLOT> partial) {
    Words<Partial<SLOT>> message{partial};
    u32 *to = (u32 *)&of_block[blockIdx.x % GROUP_BLOCKS][row];
#pragma unroll
    for (int block = 0; block < GROUP_BLOCKS; block++)
#pragma unroll
      for (int i = 0; i < message.COUNT; i++) mailbox.send(block, to + i, message.words[i]);
  }
};

// Once, before the first merge_group.
template <int BLOCKS = GROUP_BLOCKS> DEVICE void open_group() {
  if constexpr (BLOCKS > 1) {
    if (threadIdx.x == 0)
      for_each<REDUCTIONS>([](auto slot) {
        auto &exchange = ClusterExchange<slot.VALUE>::get();
        exchange.mailbox.expect(sizeof exchange.of_block);
      });
    announce_mailboxes();
  }
}

// Calls body(slot, row) once in the block for each row and each reduction of a tier. The rest of
// the block waits for this, so different warps take different reductions.
template <int TIER, class Body> DEVICE void share_out_rows(Body body) {
  for_each<REDUCTIONS>([&](auto slot) {
    if constexpr (Reduction<slot.VALUE>::TIER == TIER) {
      u32 thread = (threadIdx.x + slot.VALUE * greatest(BLOCK_ROWS, 32)) % THREADS;
#pragma unroll
      for (u32 first = 0; first < BLOCK_ROWS; first += THREADS)
        if (first + thread < BLOCK_ROWS) body(slot, first + thread);
    }
  });
}

template <int TIER> DEVICE void merge_group_lanes(Partials &partials) {
  for_each_partial<TIER>([&](auto slot, int row) {
    merge_lanes<LANE_DISTANCE *(GROUP_LANES - 1)>(partials.get<slot.VALUE>().rows[row]);
  });
}

// Leaves each warp's totals in the exchange.
template <int TIER> DEVICE void merge_warps(Partials &partials) {
  merge_group_lanes<TIER>(partials);
  for_each_partial<TIER>([&](auto slot, int row) {
    if (member() % GROUP_LANES == 0)
      Exchange<slot.VALUE>::get().of_warp[member() / GROUP_LANES][row_in_block(row)] =
          partials.get<slot.VALUE>().rows[row];
  });
}

template <int TIER> DEVICE void take_totals(Partials &partials) {
  for_each_partial<TIER>([&](auto slot, int row) {
    partials.get<slot.VALUE>().rows[row] =
        Exchange<slot.VALUE>::get().of_warp[0][row_in_block(row)];
  });
}

template <int TIER, int BLOCKS = GROUP_BLOCKS> DEVICE void merge_group(Partials &partials) {
  if constexpr (GROUP_WARPS * BLOCKS == 1) {
    merge_group_lanes<TIER>(partials);
  } else {
    merge_warps<TIER>(partials);
    if constexpr (BLOCKS > 1 && TIER == 1) await_mailboxes();
    __syncthreads();

    share_out_rows<TIER>([](auto slot, int row) {
      auto &of_warp = Exchange<slot.VALUE>::get().of_warp;
      auto total = merge_column<GROUP_WARPS>(of_warp, row);
      if constexpr (BLOCKS > 1)
        ClusterExchange<slot.VALUE>::get().broadcast(row, total);
      else
        of_warp[0][row] = total;
    });
    if constexpr (BLOCKS > 1)
      share_out_rows<TIER>([](auto slot, int row) {
        auto &cluster = ClusterExchange<slot.VALUE>::get();
        cluster.mailbox.wait();
        Exchange<slot.VALUE>::get().of_warp[0][row] = merge_column<BLOCKS>(cluster.of_block, row);
      });
    __syncthreads();
    take_totals<TIER>(partials);
  }
}
