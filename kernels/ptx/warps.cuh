// PTX for warps and warpgroups: who a thread is, registers traded between roles, named barriers.
#pragma once
#include "values.cuh"

constexpr int WARPGROUP = 128;
constexpr u32 ALL_LANES = ~0u;

DEVICE u32 lane_index() { return threadIdx.x % 32; }
// For a rare path in a loop: nothing that is computed from it will be kept in a register
// throughout.
DEVICE u32 unhoisted_thread_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}
// The shuffle tells the compiler that the result is the same throughout the warp.
DEVICE int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }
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

DEVICE void warpgroup_sync() {
  asm volatile("bar.sync %0, 128;" ::"r"(1 + threadIdx.x / WARPGROUP) : "memory");
}
// The same, and tells whether any of the warpgroup voted yes.
DEVICE bool warpgroup_sync(bool vote) {
  u32 any;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, 128, p;"
               "  selp.u32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(1 + threadIdx.x / WARPGROUP), "r"((u32)vote)
               : "memory");
  return __any_sync(ALL_LANES, any);
}

// For one set of whole warps in a block, other than a warpgroup.
template <int THREADS> DEVICE void warps_sync() {
  asm volatile("bar.sync 15, %0;" ::"n"(THREADS) : "memory");
}

// Ping-pong: warpgroups take turns. The barriers come after those of warpgroup_sync.
DEVICE void await_turn(int group) { asm volatile("bar.sync %0, 256;" ::"r"(8 + group) : "memory"); }
DEVICE void pass_turn(int to) { asm volatile("bar.arrive %0, 256;" ::"r"(8 + to) : "memory"); }
