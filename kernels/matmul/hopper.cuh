// PTX for Hopper's barriers, clusters and copy engine (TMA). Shared memory goes by 32-bit address.
#pragma once
#include "values.cuh"

constexpr int WARPGROUP = 128;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }
DEVICE u32 lane_index() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the result is the same throughout the warp.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }
DEVICE int warp_index() { return uniform(threadIdx.x / 32); }

// True in one lane of a whole warp. Unlike a test of lane_index, it needs no register.
DEVICE bool is_elected_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
}

template <int COUNT> DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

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
// Without ordering any memory, which would cost a fence across the whole GPU.
DEVICE void cluster_meet() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
// The same place in the shared memory of the cluster's block `rank`.
DEVICE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}
DEVICE u32 load_from_cluster(u32 address) {
  u32 word;
  asm volatile("ld.shared::cluster.u32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

// Waits for the thread's warpgroup, and tells whether any of it voted yes.
DEVICE bool warpgroup_sync(bool vote = false) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, 128, p;"
               "  selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(1 + threadIdx.x / WARPGROUP), "r"((u32)vote)
               : "memory");
  return __any_sync(~0u, any);
}

// For two warpgroups that alternate.
DEVICE void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(3 + group) : "memory"); }
DEVICE void pass_turn(int to) { asm volatile("bar.arrive %0, 256;" ::"r"(3 + to) : "memory"); }

DEVICE void barrier_init(u32 barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
DEVICE void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
DEVICE void barrier_wait(u32 barrier, u32 parity) {
  asm volatile("{ .reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
               "  @!done bra retry; }" ::"r"(barrier),
               "r"(parity)
               : "memory");
}
DEVICE void barrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_arrive_in_cluster(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}
DEVICE void barrier_expect(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

// Copies an f32 without waiting for it, or writes a zero if it is not `inside` its matrix.
DEVICE void copy_word(u32 to, const f32 *from, bool inside) {
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
               "  cp.async.ca.shared.global [%0], [%1], 4, outside; }" ::"r"(to),
               "l"(from), "r"((u32)inside)
               : "memory");
}
DEVICE void copy_16_bytes(u32 to, const void *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}
DEVICE void await_own_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
DEVICE void barrier_arrive_after_words(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

DEVICE void prefetch_tensor_map(const TensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void prefetch_box(const TensorMap &map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x),
               "r"(y), "r"(z)
               : "memory");
}

// Copies the box at (x, y, z) to the same address in each of the cluster's first BLOCKS blocks.
template <int BLOCKS>
DEVICE void copy_box(u32 to, const TensorMap &map, int x, int y, int z, u32 barrier, u64 policy) {
#define COPY_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
  if constexpr (BLOCKS == 1)
    asm volatile(COPY_BOX ".L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "l"(policy)
                 : "memory");
  else
    asm volatile(
        COPY_BOX
        ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4}], [%5], %6, %7;" ::"r"(to),
        "l"(&map), "r"(x), "r"(y), "r"(z), "r"(barrier), "h"((u16)((1 << BLOCKS) - 1)), "l"(policy)
        : "memory");
#undef COPY_BOX
}
