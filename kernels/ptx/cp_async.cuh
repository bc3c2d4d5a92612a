// PTX for one thread's asynchronous copies from global to shared memory, from sm_80 on.
#pragma once
#include "ptx/mbarrier.cuh"

// Copies an f32 without waiting for it, or writes a zero if it is not `inside` its matrix.
DEVICE void cp_async_word(u32 to, const f32 *from, bool inside) {
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
               "  cp.async.ca.shared.global [%0], [%1], 4, outside; }" ::"r"(to),
               "l"(from), "r"((u32)inside)
               : "memory");
}
DEVICE void cp_async_16_bytes(u32 to, const void *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}
// Copies the first `bytes` of SIZE, and writes zeros for the rest.
template <int SIZE> DEVICE void cp_async_padded(u32 to, const void *from, u32 bytes) {
  if constexpr (SIZE == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from), "r"(bytes),
                 "n"(SIZE)
                 : "memory");
}
DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the thread's last PENDING commits.
template <int PENDING> DEVICE void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
DEVICE void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }
DEVICE void mbarrier_arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}
