// The state of plan_lower, for the files that turn instructions into actions. A function here that
// returns an int returns the action that yields the value.
#pragma once
#include "cpu/plan.h"

typedef struct {
  Plan *plan;
  const Step *step;
  // For each instruction, the action that yields it once a row, and the one that does for a tile.
  int16_t of_row[STEP_MAX_INSTRUCTIONS], of_tile[STEP_MAX_INSTRUCTIONS];
  uint16_t varies[STEP_MAX_INSTRUCTIONS]; // the set of dimensions along which it may change
  uint8_t uses[STEP_MAX_INSTRUCTIONS];    // in the pass in hand, counted up to 2
  bool per_row;                           // of the actions now being emitted
  double duration;                        // of the tile actions, in nanoseconds an element
} Lowering;

// Only good enough to decide whether threads are worth waking.
static inline void lowering_count_time(Lowering *lowering, Op op) {
  if (lowering->per_row) return;
  lowering->duration += OP_INFO[op].cost < HEAVY_COST ? 0.04 : 0.025 * OP_INFO[op].cost;
}

// Whether a tile's value has one reader and no action yet, so that the reader may compute it.
static inline bool lowering_can_absorb(const Lowering *lowering, int index) {
  return !lowering->step->program.code[index].per_row && !lowering->per_row &&
         lowering->uses[index] == 1 && lowering->of_tile[index] == NO_ACTION;
}

static inline void action_add_input(Action *action, int input) {
  if (input != NO_ACTION) action->in[action->input_count++] = (int16_t)input;
}

static inline int lowering_last(const Lowering *lowering) { return lowering->plan->count - 1; }

// lowering.c
Action *lowering_emit(Lowering *lowering, ActionKind kind, DType dtype, int input);
int lowering_convert(Lowering *lowering, int input, DType to);
// The f16 or bf16 values that an action widens, or else the action itself.
int plan_before_widening(const Plan *plan, int action);
// An instruction's value in the type that it is computed in. It is worked out only once.
int lower_value(Lowering *lowering, int index);
// The same in the dtype that it is stored as.
int lower_as(Lowering *lowering, int index, DType dtype);

// lower_chain.c. These two return NO_ACTION if the instruction is not theirs to take.
int lower_chain(Lowering *lowering, int index, DType result);
// lower_regions.c. It yields `wanted`, or a narrower type that holds the same values.
int lower_regions(Lowering *lowering, int index, DType wanted);

// lower_fold.c
int lower_fold(Lowering *lowering, int index);
