// Holds a stream back while the host queues the work that is to be timed.
#pragma once
#include "values.cuh"

DEVICE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// It gives up by itself, as a driver call that waits for the stream could otherwise never return.
// It lets no later kernel start early, so it leaves out half of await_previous_kernel.
DEVICE void wait_at_gate(const volatile u64 *opened, u64 ticket) {
  constexpr u64 PATIENCE = 20'000'000;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  for (u64 start = nanoseconds(); *opened < ticket && nanoseconds() - start < PATIENCE;) {
  }
}
