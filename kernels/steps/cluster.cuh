// Messages between the blocks of a cluster, from sm_90 on. Unlike the cluster's own barrier, they
// neither wait for global memory nor empty the L1 cache.
#pragma once
#include "ptx/cluster.cuh"

// Counts the bytes that arrive in this block's shared memory. It serves once.
struct Mailbox {
  u64 barrier;

  DEVICE void expect(u32 bytes) {
    mbarrier_init(shared_address(this), 1);
    mbarrier_expect_bytes(shared_address(this), bytes);
    fence_mbarrier_init();
  }

  // `to` and this mailbox stand for their counterparts in the given block.
  DEVICE void send(u32 block, u32 *to, u32 word) {
    store_async(map_to_block(shared_address(to), block), word,
                map_to_block(shared_address(this), block));
  }

  DEVICE void wait() { mbarrier_wait(shared_address(this), 0); }
};

// Every thread calls both, after its block's `expect` and before any `send`.
DEVICE void announce_mailboxes() { cluster_arrive_relaxed(); }
DEVICE void await_mailboxes() { cluster_wait(); }
