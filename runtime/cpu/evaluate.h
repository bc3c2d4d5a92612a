// The interpreter: performs a plan's actions on one tile at a time.
#pragma once
#include <stdatomic.h>

#include "cpu/plan.h"

// Keeps the first fault that any thread meets.
typedef struct {
  atomic_bool taken;
  Fault fault;
} FaultSlot;

static inline void fault_report(FaultSlot *slot, Fault fault) {
  if (!slot->taken && !atomic_exchange(&slot->taken, true)) slot->fault = fault;
}

// Once the threads are done.
static inline Status fault_take(FaultSlot *slot) {
  if (!slot->taken) return STATUS_OK;
  slot->taken = false;
  return fault_status(&slot->fault);
}

// One thread's state.
typedef struct {
  const Plan *plan;
  char *workspace;
  FaultSlot *faults;
  Lookahead ahead;
  // For reductions:
  Tile rows; // the tile's rows alone
  Totals totals[STEP_MAX_REDUCTIONS];
} Evaluator;

static inline void evaluator_init(Evaluator *evaluator, const Plan *plan, char *workspace,
                                  FaultSlot *faults) {
  evaluator->plan = plan;
  evaluator->workspace = workspace;
  evaluator->faults = faults;
  evaluator->ahead.count = 0;
}

void evaluate(Evaluator *evaluator, const Tile *tile, Stage stage);
