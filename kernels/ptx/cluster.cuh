// PTX for clusters of blocks and their distributed shared memory, from sm_90 on.
#pragma once
#include "ptx/mbarrier.cuh"

DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}
DEVICE u32 cluster_size() {
  u32 size;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(size));
  return size;
}
DEVICE void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
// These order no memory, which would cost a fence across the whole GPU.
DEVICE void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE void cluster_sync_relaxed() { cluster_arrive_relaxed(), cluster_wait(); }

// The same place in the shared memory of the cluster's block `rank`.
DEVICE u32 map_to_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
// The counterpart of a shared variable in the cluster's block `rank`.
template <class T> DEVICE T load_from_block(const T &local, u32 rank) {
  u32 words[sizeof(T) / 4], address = map_to_block(shared_address(&local), rank);
#pragma unroll
  for (u32 i = 0; i < sizeof(T) / 4; i++)
    asm volatile("ld.shared::cluster.u32 %0, [%1];"
                 : "=r"(words[i])
                 : "r"(address + 4 * i)
                 : "memory");
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

// Stores a word in another block, and counts its bytes at an mbarrier there.
DEVICE void store_async(u32 address, u32 word, u32 barrier) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(address),
      "r"(word), "r"(barrier)
      : "memory");
}
