// Messages between the blocks of a cluster, from sm_90 on. Unlike the cluster's own barrier, they
// neither wait for global memory nor empty the L1 cache.
#pragma once
#include "values.cuh"

DEVICE u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

DEVICE u32 address_in_block(const void *pointer, u32 block) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(block));
  return address;
}

// Counts the bytes that arrive in this block's shared memory. It serves once.
struct Mailbox {
  u64 barrier;

  DEVICE void expect(u32 bytes) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;\n"
                 "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\n"
                 "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }

  // `to` and this mailbox stand for their counterparts in the given block.
  DEVICE void send(u32 block, u32 *to, u32 word) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                     address_in_block(to, block)),
                 "r"(word), "r"(address_in_block(this, block))
                 : "memory");
  }

  DEVICE void wait() {
    asm volatile("{\n"
                 ".reg .pred full;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 full, [%0], 0;\n"
                 "@!full bra again;\n"
                 "}" ::"r"(shared_address(this))
                 : "memory");
  }
};

// Every thread calls both, after its block's `expect` and before any `send`.
DEVICE void announce_mailboxes() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void await_mailboxes() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
