// The CPU device, and the three kinds of step that it runs.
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
  Plan plan; // of the step in hand; too large for a stack
} Cpu;

// These also take small matmuls. Planning fills in cpu->plan.
void map_plan(Cpu *cpu, const Step *step);
void map_run(Cpu *cpu, const Step *step);

void reduce_plan(Cpu *cpu, const Step *step);
Status reduce_run(Cpu *cpu, const Step *step);

// Through BLAS.
Status matmul_run(Cpu *cpu, const Step *step);

Status cpu_describe(Device *device, const Step *step, StepDescription *description);
