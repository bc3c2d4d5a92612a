#include "cpu/plan.h"

#include <string.h>

#include "cpu/team.h"

enum { NO_ACTION = -1 };

typedef struct {
  Plan *plan;
  const Step *step;
  // For each instruction, the action that yields it once a row, and the one that does for a tile.
  int16_t of_row[STEP_MAX_INSTRUCTIONS], of_tile[STEP_MAX_INSTRUCTIONS];
  uint8_t slot_of[STEP_MAX_INSTRUCTIONS];
  bool per_row;    // of the actions now being emitted
  double duration; // of the tile actions, in nanoseconds an element
} Lowering;

// Only good enough to decide whether threads are worth waking.
static double duration_of(Op op) {
  if (op == OP_GATHER || op == OP_POW || op == OP_MOD || op == OP_FLOOR_DIV) return 1;
  return op < ELEMENTWISE_OP_COUNT && OP_INFO[op].rule == RULE_FLOAT ? 0.3 : 0.04;
}

static Action *emit(Lowering *lowering, ActionKind kind, DType dtype, int input) {
  Action *action = &lowering->plan->actions[lowering->plan->count++];
  *action = (Action){.kind = kind, .dtype = dtype, .per_row = lowering->per_row};
  action->in[0] = action->in[1] = action->in[2] = (int16_t)input;
  return action;
}

static int last_emitted(const Lowering *lowering) { return lowering->plan->count - 1; }

static int convert(Lowering *lowering, int input, DType to) {
  const Plan *plan = lowering->plan;
  const Action *source = &plan->actions[input];
  const DType from = source->dtype;
  if (from == to || (from == DTYPE_BOOL && to == DTYPE_U8)) return input;
  if (dtype_is_half(to)) {
    // Narrowing what was just widened gives back the original.
    if (source->kind == ACTION_LOOP && source->loop == plan->loops->of[to]->cast[DTYPE_F32])
      return source->in[0];
    if (from != DTYPE_F32) return convert(lowering, convert(lowering, input, DTYPE_F32), to);
  }
  emit(lowering, ACTION_LOOP, to, input)->loop = plan->loops->of[from]->cast[to];
  return last_emitted(lowering);
}

static int lower(Lowering *lowering, int index);

// Emits an action that reads the instruction's inputs.
static Action *emit_reader(Lowering *lowering, ActionKind kind, DType dtype,
                           const Instruction *at) {
  int in[3] = {NO_ACTION, NO_ACTION, NO_ACTION};
  const int arity = OP_INFO[at->op].arity;
  for (int i = 0; i < arity; i++) in[i] = lower(lowering, at->in[i]);
  Action *action = emit(lowering, kind, dtype, in[0]);
  for (int i = 1; i < arity; i++) action->in[i] = (int16_t)in[i];
  return action;
}

// Yields the instruction's value in whichever type is most direct.
static int lower_unconverted(Lowering *lowering, int index) {
  const Step *step = lowering->step;
  const Plan *plan = lowering->plan;
  const Instruction *at = &step->program.code[index];
  const DType computed = dtype_compute(at->dtype);
  if (op_is_reduction(at->op)) {
    const int slot = lowering->slot_of[index];
    const bool is_position = at->op == OP_ARGMAX || at->op == OP_ARGMIN;
    const DType dtype = is_position ? DTYPE_I64 : plan->reductions[slot].total_dtype;
    emit(lowering, ACTION_TOTAL, dtype, NO_ACTION)->slot = (uint8_t)slot;
    return last_emitted(lowering);
  }
  switch (at->op) {
  case OP_LOAD:
  case OP_GATHER: {
    const Operand *operand = &step->operands[at->slot];
    const ActionKind kind = at->op == OP_LOAD ? ACTION_LOAD : ACTION_GATHER;
    emit_reader(lowering, kind, operand->dtype, at)->operand = operand;
    break;
  }
  case OP_POSITION:
    emit(lowering, ACTION_POSITION, computed == DTYPE_I32 ? DTYPE_I32 : DTYPE_I64, NO_ACTION)
        ->operand = &step->operands[at->slot];
    break;
  case OP_SCALAR:
    emit(lowering, ACTION_SCALAR, computed, NO_ACTION)->scalar = &step->scalars[at->slot];
    break;
  case OP_PRODUCT: emit(lowering, ACTION_PRODUCT, computed, NO_ACTION); break;
  case OP_CAST: return convert(lowering, lower(lowering, at->in[0]), at->dtype);
  case OP_DIVISOR: return emit_reader(lowering, ACTION_CHECK_DIVISOR, computed, at)->in[0];
  default: {
    const DType input_dtype = dtype_compute(step->program.code[at->in[0]].dtype);
    emit_reader(lowering, ACTION_LOOP, computed, at)->loop =
        plan->loops->of[input_dtype]->op[at->op];
  }
  }
  return last_emitted(lowering);
}

static int lower(Lowering *lowering, int index) {
  const Instruction *at = &lowering->step->program.code[index];
  const DType computed = dtype_compute(at->dtype);
  int16_t *known = lowering->per_row ? &lowering->of_row[index] : &lowering->of_tile[index];
  if (*known != NO_ACTION) return *known;
  if (!lowering->per_row) lowering->duration += duration_of(at->op);
  if (at->per_row && !lowering->per_row) {
    emit(lowering, ACTION_SPREAD, computed, lowering->of_row[index]);
    *known = (int16_t)last_emitted(lowering);
  } else {
    *known = (int16_t)convert(lowering, lower_unconverted(lowering, index), computed);
  }
  return *known;
}

static void lower_fold(Lowering *lowering, int index) {
  const Instruction *code = lowering->step->program.code, *at = &code[index];
  const DType dtype = dtype_compute(code[at->in[0]].dtype);
  const int slot = lowering->plan->reduction_count++;
  lowering->slot_of[index] = (uint8_t)slot;
  lowering->plan->reductions[slot] = (Reduction){
      .op = at->op,
      .dtype = dtype,
      .total_dtype = at->op == OP_SUM && dtype_is_float(dtype) ? DTYPE_F64 : dtype,
      .pass = at->phase - 1,
  };
  lowering->duration += 2 * duration_of(at->op);
  emit_reader(lowering, ACTION_FOLD, dtype, at)->slot = (uint8_t)slot;
}

// Every value is worked out before the first is stored, since a store may overwrite a load.
static void lower_stores(Lowering *lowering) {
  const Step *step = lowering->step;
  Plan *plan = lowering->plan;
  int count = 0, values[STEP_MAX_OPERANDS];
  const Operand *targets[STEP_MAX_OPERANDS];
  for (int i = 0; i < step->program.length; i++) {
    const Instruction *at = &step->program.code[i];
    if (at->op != OP_STORE || at->per_row != lowering->per_row) continue;
    targets[count] = &step->operands[at->slot];
    values[count] = convert(lowering, lower(lowering, at->in[0]), targets[count]->dtype);
    count++;
  }
  for (int i = 0; i < count; i++) {
    Action *source = &plan->actions[values[i]];
    if (source->kind == ACTION_LOOP && !source->per_row && !plan->buffered)
      source->operand = targets[i];
    emit(lowering, ACTION_STORE, targets[i]->dtype, values[i])->operand = targets[i];
    if (!lowering->per_row) lowering->duration += duration_of(OP_STORE);
  }
}

static void lower_pass(Lowering *lowering, int pass) {
  const Program *program = &lowering->step->program;
  Plan *plan = lowering->plan;
  lowering->per_row = true;
  plan->row_stage[pass].first = plan->count;
  for (int i = 0; i < program->length && program->kind == STEP_REDUCE; i++) {
    const Instruction *at = &program->code[i];
    if (at->per_row && at->phase == pass && at->op != OP_STORE) lower(lowering, i);
  }
  plan->row_stage[pass].end = plan->tile_stage[pass].first = plan->count;
  lowering->per_row = false;
  if (pass == program->phases) lower_stores(lowering);
  for (int i = 0; i < program->length && pass < program->phases; i++)
    if (op_is_reduction(program->code[i].op) && program->code[i].phase == pass + 1)
      lower_fold(lowering, i);
  plan->tile_stage[pass].end = plan->count;
}

// With one store, everything else leads up to it, so nothing is read after it.
static bool needs_buffering(const Step *step) {
  const Instruction *code = step->program.code, *end = code + step->program.length, *stores = end;
  while (stores[-1].op == OP_STORE) stores--;
  if (end - stores == 1) return false;
  for (const Instruction *load = code; load < stores; load++)
    for (const Instruction *store = stores; store < end && load->op == OP_LOAD; store++)
      if (step->operands[load->slot].data == step->operands[store->slot].data) return true;
  return false;
}

static bool has_effect(const Action *action) {
  return action->kind == ACTION_STORE || action->kind == ACTION_FOLD ||
         action->kind == ACTION_CHECK_DIVISOR;
}

// An action that nothing uses keeps a last_use of 0, and is skipped.
static void find_uses(Plan *plan) {
  for (int i = plan->count - 1; i >= 0; i--) {
    Action *action = &plan->actions[i];
    if (has_effect(action)) action->last_use = (int16_t)i;
    for (int j = 0; j < 3 && action->last_use && action->in[0] != NO_ACTION; j++) {
      Action *input = &plan->actions[action->in[j]];
      if (!input->last_use) input->last_use = (int16_t)i;
      input->feeds_loop |= action->kind == ACTION_LOOP || action->feeds_loop;
    }
  }
}

static uint32_t reserve(size_t *used, size_t bytes) {
  const size_t home = *used;
  *used += (size_t)round_up((int64_t)bytes, CACHE_LINE);
  return (uint32_t)home;
}

// The workspace starts with each action's Values. A tile's registers are reused, the most recently
// freed first, to keep them few and in cache; a row's are kept throughout.
static bool assign_registers(Plan *plan) {
  size_t used = 0, widest = 1;
  reserve(&used, (size_t)plan->count * sizeof(Values));
  for (int i = 0; i < plan->reduction_count; i++)
    plan->reductions[i].home = reserve(&used, 2 * plan_totals_bytes(plan));
  for (const Action *action = plan->actions; action < plan->actions + plan->count; action++)
    if (!action->per_row && dtype_size(action->dtype) > widest) widest = dtype_size(action->dtype);
  const size_t register_bytes = (size_t)(plan->tiling.volume + LANES) * widest;

  uint32_t idle[MAX_ACTIONS];
  int idle_count = 0;
  for (int i = 0; i < plan->count; i++) {
    Action *action = &plan->actions[i];
    if (!action->last_use) continue;
    if (action->per_row)
      action->home = reserve(&used, plan_totals_bytes(plan));
    else if (!has_effect(action))
      action->home = idle_count ? idle[--idle_count] : reserve(&used, register_bytes);
    for (int j = 0; j < 3 && action->in[0] != NO_ACTION; j++) {
      const Action *input = &plan->actions[action->in[j]];
      const bool repeated = j > 0 && (action->in[j] == action->in[0] || //
                                      action->in[j] == action->in[j - 1]);
      if (input->last_use == i && !input->per_row && !repeated) idle[idle_count++] = input->home;
    }
  }
  if (plan->tiling.step->program.kind == STEP_MATMUL)
    plan->panels = reserve(&used, (size_t)2 * PRODUCT_PANEL * sizeof(double));
  return used <= WORKSPACE_BYTES;
}

bool plan_lower(Plan *plan) {
  const Step *step = plan->tiling.step;
  const size_t map_bytes = step->program.length * sizeof(int16_t);
  Lowering lowering;
  lowering.plan = plan;
  lowering.step = step;
  lowering.duration = 0;
  plan->count = plan->reduction_count = 0;
  plan->rows = product_of(plan->tiling.extent, plan->row_rank);
  plan->buffered = needs_buffering(step);

  // When a row fits in one tile, later passes find the earlier ones' values still in registers.
  const bool resident = tiling_count(&plan->tiling, plan->row_rank, step->rank) == 1;
  memset(lowering.of_row, NO_ACTION, map_bytes);
  for (int pass = 0; pass <= step->program.phases; pass++) {
    if (pass == 0 || !resident) memset(lowering.of_tile, NO_ACTION, map_bytes);
    lower_pass(&lowering, pass);
  }
  lowering.per_row = true;
  plan->row_stores.first = plan->count;
  if (step->program.kind == STEP_REDUCE) lower_stores(&lowering);
  plan->row_stores.end = plan->count;

  if (step->program.kind == STEP_MATMUL) lowering.duration += 0.03 * (double)step->product.k;
  plan->cost = lowering.duration * (double)product_of(step->shape, step->rank);
  find_uses(plan);
  return assign_registers(plan);
}
