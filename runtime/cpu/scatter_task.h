// One thread's piece of a scatter. Each place of the target belongs to one task, which takes its
// values in order. Sums are rounded once, and all but the shortest are kept in f64 or i64.
#pragma once
#include "cpu/scatter_plan.h"
#include "cpu/state.h"

typedef struct {
  Cpu *cpu;
  const ScatterPlan *plan;
  const Dispatch *dispatch;
} ScatterJob;

typedef struct {
  const ScatterJob *job;
  const Loops *loops;
  const ScatterPlan *plan;
  const char *source, *ids;
  char *target, *scratch;
  int64_t batches;
  uint64_t first, end; // the places that it owns
} ScatterTask;

// The places of some strided ids. Reports one that is out of range, and returns false.
bool scatter_read_places(const ScatterJob *job, const char *ids, int64_t stride, int64_t first,
                         int64_t count, uint64_t *places);
void scatter_task_run(const ScatterTask *task);
