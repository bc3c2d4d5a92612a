#include "cpu/plan.h"

#include <string.h>

typedef struct {
  Plan *plan;
  const Step *step;
  // For each instruction, the action that yields it once a row, and the one that does for a tile.
  int16_t of_row[STEP_MAX_INSTRUCTIONS], of_tile[STEP_MAX_INSTRUCTIONS];
  uint8_t uses[STEP_MAX_INSTRUCTIONS]; // in the pass in hand, counted up to 2
  bool per_row;                        // of the actions now being emitted
  double duration;                     // of the tile actions, in nanoseconds an element
} Lowering;

// Only good enough to decide whether threads are worth waking.
static double duration_of(Op op) {
  return OP_INFO[op].cost < HEAVY_COST ? 0.04 : 0.025 * OP_INFO[op].cost;
}

static void add_input(Action *action, int input) {
  if (input != NO_ACTION) action->in[action->input_count++] = (int16_t)input;
}

static Action *emit(Lowering *lowering, ActionKind kind, DType dtype, int input) {
  Action *action = &lowering->plan->actions[lowering->plan->count++];
  *action = (Action){.kind = kind, .dtype = dtype, .per_row = lowering->per_row};
  add_input(action, input);
  return action;
}

static void emit_loop(Lowering *lowering, ElementLoop *loop, DType dtype, int a, int b, int c) {
  Action *action = emit(lowering, ACTION_LOOP, dtype, a);
  add_input(action, b);
  add_input(action, c);
  action->loop = loop;
}

static int last_emitted(const Lowering *lowering) { return lowering->plan->count - 1; }

static int convert_by(Lowering *lowering, ElementLoop *loop, DType to, int input) {
  emit_loop(lowering, loop, to, input, input, input);
  return last_emitted(lowering);
}

static int convert(Lowering *lowering, int input, DType to) {
  const Loops *loops = lowering->plan->loops;
  const Action *source = &lowering->plan->actions[input];
  const DType from = source->dtype;
  if (from == to || (from == DTYPE_BOOL && to == DTYPE_U8)) return input;
  if (!dtype_is_narrow(to)) return convert_by(lowering, loops->of[from]->cast[to], to, input);
  // Narrowing what was just widened gives back the original.
  if (source->kind == ACTION_LOOP && source->loop == loops->of[to]->cast[DTYPE_F32])
    return source->in[0];
  const int single = loops->to_odd_f32[from]
                         ? convert_by(lowering, loops->to_odd_f32[from], DTYPE_F32, input)
                         : convert(lowering, input, DTYPE_F32);
  return convert_by(lowering, loops->of[to]->from_f32, to, single);
}

static int lower(Lowering *lowering, int index);

static void lower_loop(Lowering *lowering, ElementLoop *loop, DType dtype, int a, int b, int c) {
  const int first = lower(lowering, a), second = lower(lowering, b), third = lower(lowering, c);
  emit_loop(lowering, loop, dtype, first, second, third);
}

static bool is_link(const Instruction *at) {
  return op_is_elementwise(at->op) && OP_INFO[at->op].arity <= 2 && dtype_size(at->dtype) > 1 &&
         !at->per_row;
}

// Which input of a link is another link that nothing else wants, or -1.
static int linked_side(const Lowering *lowering, const Instruction *at) {
  for (int side = 0; side < OP_INFO[at->op].arity; side++) {
    const int input = at->in[side];
    if (lowering->uses[input] == 1 && lowering->of_tile[input] == NO_ACTION &&
        is_link(&lowering->step->program.code[input]))
      return side;
  }
  return -1;
}

// The f16 or bf16 values that an action widens, if it does, as a chain can read those itself.
static int before_widening(const Plan *plan, int index) {
  const Action *action = &plan->actions[index];
  if (action->kind != ACTION_LOOP || action->dtype != DTYPE_F32) return index;
  const DType from = plan->actions[action->in[0]].dtype;
  return dtype_is_half(from) ? action->in[0] : index;
}

// Appends `at` to the chain, after at most `room` links that lead up to it.
static void add_links(Lowering *lowering, const Instruction *at, int room, Chain *chain, int *in) {
  int side = room ? linked_side(lowering, at) : -1;
  if (side < 0) {
    side = 0;
    in[0] = lower(lowering, at->in[0]);
  } else {
    const Instruction *before = &lowering->step->program.code[at->in[side]];
    lowering->duration += duration_of(before->op);
    add_links(lowering, before, room - 1, chain, in);
  }
  chain->links[chain->length++] = (uint8_t)LINK(at->op, side);
  in[chain->length] = OP_INFO[at->op].arity == 1 ? in[0] : lower(lowering, at->in[!side]);
}

static void lower_chain(Lowering *lowering, const Instruction *last, DType result) {
  const Plan *plan = lowering->plan;
  Chain chain = {.result = result, .has_halves = dtype_is_half(result)};
  int in[MAX_INPUTS] = {0};
  add_links(lowering, last, MAX_LINKS - 1, &chain, in);
  Action *action = emit(lowering, ACTION_CHAIN, result, NO_ACTION);
  for (int i = 0; i <= chain.length; i++) {
    add_input(action, before_widening(plan, in[i]));
    const bool is_read = i == 0 || OP_INFO[chain.links[i - 1] / 2].arity == 2;
    chain.inputs[i] = is_read ? plan->actions[action->in[i]].dtype : (DType)UNUSED_INPUT;
    chain.has_halves |= is_read && dtype_is_half(chain.inputs[i]);
  }
  action->chain = chain;
}

static void lower_elementwise(Lowering *lowering, const Instruction *at) {
  if (is_link(at) && linked_side(lowering, at) >= 0) {
    lower_chain(lowering, at, dtype_compute(at->dtype));
    return;
  }
  const Instruction *code = lowering->step->program.code;
  const TypedLoops *loops = lowering->plan->loops->of[dtype_compute(code[at->in[0]].dtype)];
  const int arity = OP_INFO[at->op].arity, b = at->in[arity > 1], c = at->in[arity > 2 ? 2 : 0];
  lower_loop(lowering, loops->op[at->op], dtype_compute(at->dtype), at->in[0], b, c);
}

static void lower_random(Lowering *lowering, const Instruction *at) {
  const Loops *loops = lowering->plan->loops;
  ElementLoop *loop = at->op == OP_RANDOM    ? loops->random[at->dtype]
                      : at->op == OP_SHUFFLE ? loops->shuffle
                                             : loops->scale_below;
  lower_loop(lowering, loop, at->dtype, at->in[0], at->in[1], at->in[OP_INFO[at->op].arity - 1]);
}

static void lower_gather(Lowering *lowering, const Instruction *at) {
  int in[3];
  for (int i = 0; i < 3; i++) in[i] = lower(lowering, at->in[i]);
  const Operand *operand = &lowering->step->operands[at->slot];
  Action *action = emit(lowering, ACTION_GATHER, operand->dtype, NO_ACTION);
  for (int i = 0; i < 3; i++) add_input(action, in[i]);
  action->operand = operand;
}

static void lower_fold(Lowering *lowering, int index);

// Yields the instruction's value in whichever type is most direct.
static int lower_unconverted(Lowering *lowering, int index) {
  const Step *step = lowering->step;
  const Plan *plan = lowering->plan;
  const Instruction *at = &step->program.code[index];
  const DType computed = dtype_compute(at->dtype);
  if (op_is_reduction(at->op) && !at->per_row) {
    lower_fold(lowering, index);
    return last_emitted(lowering);
  }
  if (op_is_reduction(at->op)) {
    const DType dtype =
        yields_position(at->op) ? DTYPE_I64 : plan->reductions[at->slot].total_dtype;
    emit(lowering, ACTION_TOTAL, dtype, NO_ACTION)->slot = at->slot;
    return last_emitted(lowering);
  }
  switch (at->op) {
  case OP_LOAD:
    emit(lowering, ACTION_LOAD, step->operands[at->slot].dtype, NO_ACTION)->operand =
        &step->operands[at->slot];
    break;
  case OP_GATHER: lower_gather(lowering, at); break;
  case OP_FETCH: {
    const int offsets = lower(lowering, at->in[0]);
    Action *action = emit(lowering, ACTION_FETCH, at->dtype, offsets);
    action->operand = &step->operands[at->slot];
    action->target = NULL;
    break;
  }
  case OP_RANDOM:
  case OP_SCALE_BELOW:
  case OP_SHUFFLE: lower_random(lowering, at); break;
  case OP_POSITION:
    emit(lowering, ACTION_POSITION, computed == DTYPE_I32 ? DTYPE_I32 : DTYPE_I64, NO_ACTION)
        ->operand = &step->operands[at->slot];
    break;
  case OP_SCALAR:
    emit(lowering, ACTION_SCALAR, computed, NO_ACTION)->scalar = &step->scalars[at->slot];
    break;
  case OP_PRODUCT: emit(lowering, ACTION_PRODUCT, computed, NO_ACTION); break;
  case OP_CAST: return convert(lowering, lower(lowering, at->in[0]), at->dtype);
  case OP_NONZERO: {
    const int checked = lower(lowering, at->in[0]);
    emit(lowering, ACTION_CHECK_NONZERO, DTYPE_BOOL, convert(lowering, checked, DTYPE_BOOL))->slot =
        at->slot;
    return checked;
  }
  default: lower_elementwise(lowering, at);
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

// The operand of an instruction of the kind `op`, if on a tile it is a matrix of rows.
static const Operand *as_matrix(const Plan *plan, int index, Op op, int64_t *between_rows,
                                int64_t *along_row) {
  const Tiling *tiling = &plan->tiling;
  const Instruction *at = &tiling->step->program.code[index];
  if (at->op != op || dtype_is_narrow(at->dtype)) return NULL;
  const Operand *operand = &tiling->step->operands[at->slot];
  const bool even =
      tiling_strides_evenly(tiling, operand, 0, plan->row_rank, between_rows) &&
      tiling_strides_evenly(tiling, operand, plan->row_rank, tiling->step->rank, along_row);
  return even ? operand : NULL;
}

static void find_direct_inputs(const Plan *plan, const Instruction *at, int input,
                               Reduction *reduction) {
  int64_t between_rows = 1, along_row = 1;
  const Operand *source = as_matrix(plan, input, OP_LOAD, &between_rows, &along_row);
  if ((plan->across ? between_rows : along_row) == 1) reduction->source = source;
  reduction->pitch = plan->across ? along_row : between_rows;
  if (!yields_position(at->op)) return;
  between_rows = 0, along_row = 1;
  const Operand *counter = as_matrix(plan, at->in[1], OP_POSITION, &between_rows, &along_row);
  if (between_rows == 0 && along_row == 1) reduction->counter = counter;
}

// Takes from the input of a sum the operations that the Fold can do. Returns what is left.
static int peel_terms(const Lowering *lowering, int input, Reduction *reduction, int *centres) {
  const Instruction *code = lowering->step->program.code, *at = &code[input];
  if (at->op == OP_MUL && at->in[0] == at->in[1]) {
    reduction->terms |= TERMS_SQUARED;
    at = &code[input = at->in[0]];
  }
  if (at->op != OP_SUB || at->per_row || !code[at->in[1]].per_row) return input;
  reduction->terms |= TERMS_CENTRED;
  *centres = lowering->of_row[at->in[1]];
  return at->in[0];
}

static int squared_input(const Instruction *code, const Instruction *sum) {
  const Instruction *term = &code[sum->in[0]];
  return sum->op == OP_SUM && term->op == OP_MUL && term->in[0] == term->in[1] ? term->in[0] : -1;
}

// For a sum of the squares of x times a number, an earlier one of the squares of x, as the norms
// have (lua/squares.lua). Else the sum itself.
static const Instruction *find_unscaled(const Step *step, const Instruction *sum,
                                        Reduction *reduction) {
  const Instruction *code = step->program.code;
  const int squared = squared_input(code, sum);
  if (squared < 0 || code[squared].op != OP_MUL) return sum;
  const Instruction *scale = &code[code[squared].in[1]];
  for (const Instruction *at = code; at < sum && scale->op == OP_SCALAR; at++) {
    if (at->op != OP_SUM || squared_input(code, at) != code[squared].in[0]) continue;
    reduction->scale = &step->scalars[scale->slot];
    reduction->unscaled = at->slot;
    return at;
  }
  return sum;
}

static void lower_fold(Lowering *lowering, int index) {
  Plan *plan = lowering->plan;
  const Instruction *code = lowering->step->program.code, *at = &code[index];
  const DType dtype = dtype_compute(code[at->in[0]].dtype);
  const bool sums_floats = at->op == OP_SUM && dtype_is_float(dtype);
  Reduction *reduction = &plan->reductions[at->slot];
  *reduction = (Reduction){
      .op = at->op,
      .dtype = dtype,
      .total_dtype =
          sums_floats || (at->op == OP_PROD && dtype_is_float(dtype)) ? DTYPE_F64 : dtype,
      .pass = at->phase - at->per_row,
  };
  int centres = NO_ACTION;
  int input = at->in[0];
  if (sums_floats && at->per_row)
    input = peel_terms(lowering, find_unscaled(lowering->step, at, reduction)->in[0], reduction,
                       &centres);
  find_direct_inputs(plan, at, input, reduction);
  lowering->duration += 2 * duration_of(at->op);

  const int values = reduction->source ? NO_ACTION : lower(lowering, input);
  const int positions = yields_position(at->op) && !reduction->counter
                            ? convert(lowering, lower(lowering, at->in[1]), DTYPE_I64)
                            : NO_ACTION;
  Action *action = emit(lowering, at->per_row ? ACTION_FOLD : ACTION_RUN_ON, dtype, values);
  add_input(action, positions);
  add_input(action, centres);
  action->slot = at->slot;
}

// Light work that is only stored as f16 or bf16 is rounded by its chain.
static int lower_as(Lowering *lowering, int index, DType dtype) {
  const Instruction *at = &lowering->step->program.code[index];
  if (!dtype_is_half(dtype) || !is_link(at) || OP_INFO[at->op].cost >= HEAVY_COST ||
      lowering->uses[index] != 1 || lowering->of_tile[index] != NO_ACTION)
    return convert(lowering, lower(lowering, index), dtype);
  lowering->duration += duration_of(at->op);
  lower_chain(lowering, at, dtype);
  return last_emitted(lowering);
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
    values[count] = lower_as(lowering, at->in[0], targets[count]->dtype);
    count++;
  }
  for (int i = 0; i < count; i++) {
    Action *source = &plan->actions[values[i]];
    const bool can_store = action_is_elementwise(source) || source->kind == ACTION_RUN_ON;
    if (can_store && !source->per_row && !plan->buffered) source->operand = targets[i];
    if (source->kind == ACTION_FETCH && !source->per_row && !plan->buffered)
      source->target = targets[i];
    emit(lowering, ACTION_STORE, targets[i]->dtype, values[i])->operand = targets[i];
    if (!lowering->per_row) lowering->duration += duration_of(OP_STORE);
  }
}

// Whether an instruction is one that a pass over the tiles is made for.
static bool is_goal(const Program *program, const Instruction *at, int pass) {
  if (pass == program->phases) return at->op == OP_STORE && !at->per_row;
  return op_is_reduction(at->op) && at->phase == pass + 1;
}

static void count_uses(Lowering *lowering, int pass) {
  const Program *program = &lowering->step->program;
  uint8_t *uses = lowering->uses;
  memset(uses, 0, program->length);
  for (int i = program->length - 1; i >= 0; i--) {
    const Instruction *at = &program->code[i];
    const bool is_computed = uses[i] && !at->per_row && lowering->of_tile[i] == NO_ACTION;
    if (!is_computed && !is_goal(program, at, pass)) continue;
    for (int j = 0; j < OP_INFO[at->op].arity; j++) uses[at->in[j]] += uses[at->in[j]] < 2;
  }
}

static void lower_pass(Lowering *lowering, int pass) {
  const Program *program = &lowering->step->program;
  Plan *plan = lowering->plan;
  lowering->per_row = true;
  plan->row_stage[pass].first = plan->count;
  for (int i = 0; i < program->length; i++) {
    const Instruction *at = &program->code[i];
    if (at->per_row && at->phase == pass && at->op != OP_STORE) lower(lowering, i);
    if (!at->per_row && at->op == OP_SCALAR) lowering->of_tile[i] = (int16_t)lower(lowering, i);
  }
  plan->row_stage[pass].end = plan->tile_stage[pass].first = plan->count;
  lowering->per_row = false;
  count_uses(lowering, pass);
  if (pass == program->phases) lower_stores(lowering);
  for (int i = 0; i < program->length && pass < program->phases; i++)
    if (is_goal(program, &program->code[i], pass)) lower_fold(lowering, i);
  plan->tile_stage[pass].end = plan->count;
}

// With one store nothing needs buffering: everything else leads up to it, so is read before it.
static void find_overwrites(Plan *plan, const Step *step) {
  const Instruction *code = step->program.code, *end = code + step->program.length, *stores = end;
  while (stores[-1].op == OP_STORE) stores--;
  plan->in_place = false;
  for (const Instruction *load = code; load < stores; load++)
    for (const Instruction *store = stores; store < end && load->op == OP_LOAD; store++)
      plan->in_place |= step->operands[load->slot].data == step->operands[store->slot].data;
  plan->buffered = plan->in_place && end - stores > 1;
}

bool plan_lower(Plan *plan) {
  const Step *step = plan->tiling.step;
  const size_t map_bytes = step->program.length * sizeof(int16_t);
  Lowering lowering;
  lowering.plan = plan;
  lowering.step = step;
  lowering.duration = 0;
  plan->count = 0;
  plan->reduction_count = step->program.reduction_count;
  plan->rows =
      step_info(step)->domain == DOMAIN_ROWS ? product_of(plan->tiling.extent, plan->row_rank) : 1;
  find_overwrites(plan, step);

  // When a row fits in one tile, later passes find the earlier ones' values still in registers.
  const bool resident = tiling_count(&plan->tiling, plan->row_rank, step->rank) == 1;
  memset(lowering.of_row, NO_ACTION, map_bytes);
  for (int pass = 0; pass <= step->program.phases; pass++) {
    if (pass == 0 || !resident) memset(lowering.of_tile, NO_ACTION, map_bytes);
    lower_pass(&lowering, pass);
  }
  lowering.per_row = true;
  plan->row_stores.first = plan->count;
  if (step_info(step)->results == RESULTS_EACH_ROW) lower_stores(&lowering);
  plan->row_stores.end = plan->count;

  if (step->program.primitive == PRIMITIVE_MATMUL)
    lowering.duration += 0.03 * (double)step->product.k;
  plan->cost = lowering.duration * (double)product_of(step->shape, step->rank);
  return plan_assign_registers(plan);
}
