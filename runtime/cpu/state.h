// The CPU device.
#pragma once
#include "cpu/evaluate.h"
#include "cpu/thread_pool.h"

typedef struct {
  Device device;
  const Loops *loops;
  ThreadPool pool;
  int requested_threads; // by LUNAFUSE_THREADS, or 0
  double timer_start;
  FaultSlot faults;
  Plan plan; // of the step that is being prepared; too large for a stack
} Cpu;
