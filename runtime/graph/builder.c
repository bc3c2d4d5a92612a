#include "graph/builder.h"

#include <string.h>

#include "graph/ops.h"

#define ATTEMPT(call)                                                                              \
  do {                                                                                             \
    Obstacle met_ = (call);                                                                        \
    if (met_) return met_;                                                                         \
  } while (0)

// One operand always stays free, for step_init_epilogue.
bool builder_has_room(const Builder *builder, int stores) {
  const Program *program = &builder->step.program;
  return program->length + stores <= STEP_MAX_INSTRUCTIONS &&
         program->operand_count + stores < STEP_MAX_OPERANDS;
}

static int append(Builder *builder, Instruction instruction) {
  Program *program = &builder->step.program;
  program->code[program->length] = instruction;
  return program->length++;
}

// Leaves room for one store, so that whatever has been computed could be a step of its own.
static Obstacle emit(Builder *builder, Instruction instruction, int *value) {
  if (builder->step.program.length + 2 > STEP_MAX_INSTRUCTIONS) return OBSTACLE_FULL;
  *value = append(builder, instruction);
  return OBSTACLE_NONE;
}

static DType type_of(const Builder *builder, int value) {
  return dtype_compute(builder->step.program.code[value].dtype);
}

static Obstacle convert(Builder *builder, DType type, int *value) {
  if (type_of(builder, *value) == type) return OBSTACLE_NONE;
  return emit(builder, (Instruction){.op = OP_CAST, .dtype = type, .in = {*value}}, value);
}

static Obstacle round_to(Builder *builder, DType dtype, int *value) {
  if (!dtype_is_half(dtype) || builder->step.program.code[*value].dtype == dtype)
    return OBSTACLE_NONE;
  return emit(builder, (Instruction){.op = OP_CAST, .dtype = dtype, .in = {*value}}, value);
}

static Obstacle emit_scalar(Builder *builder, DType from, Scalar number, DType type, int *value) {
  Program *program = &builder->step.program;
  if (program->scalar_count == STEP_MAX_SCALARS) return OBSTACLE_FULL;
  int slot = program->scalar_count++;
  builder->step.scalars[slot].i64 = 0;
  number_convert(from, number, type, &builder->step.scalars[slot]);
  return emit(builder, (Instruction){.op = OP_SCALAR, .dtype = type, .slot = slot}, value);
}

static char *address_of(const View *view, const Addressing *addressing) {
  return (char *)view->storage->data + addressing->offset * (int64_t)dtype_size(view->dtype);
}

static int add_operand(Builder *builder, const View *view, const Addressing *addressing) {
  int slot = builder->step.program.operand_count++;
  Operand *operand = &builder->step.operands[slot];
  if (view->storage)
    operand->data = address_of(view, addressing);
  else
    operand->start = addressing->offset;
  operand->dtype = view->dtype;
  memcpy(operand->stride, addressing->stride, sizeof addressing->stride);
  return slot;
}

static Obstacle emit_operand(Builder *builder, Instruction instruction, const View *view,
                             const Addressing *addressing, int *value) {
  if (!builder_has_room(builder, 2)) return OBSTACLE_FULL;
  instruction.dtype = view->dtype;
  instruction.slot = add_operand(builder, view, addressing);
  return emit(builder, instruction, value);
}

static bool is_same_memory(const Builder *builder, const View *a, Addressing a_addressing,
                           const View *b, Addressing b_addressing) {
  if (a->dtype != b->dtype || address_of(a, &a_addressing) != address_of(b, &b_addressing))
    return false;
  a_addressing.offset = b_addressing.offset;
  return addressing_equal(&a_addressing, &b_addressing, &builder->domain);
}

// The write of this step, if any, that stores to the view's memory.
static const Member *overlapping_write(const Builder *builder, const View *view,
                                       const Member *after) {
  const Member *end = builder->members + builder->state.members;
  for (const Member *member = after ? after + 1 : builder->members; member < end; member++)
    if (member->node->kind == NODE_WRITE && views_overlap(view, &member->node->inputs[1]->view))
      return member;
  return NULL;
}

// Reading just what a write of this step stores gives the stored value.
static Obstacle forward_write(Builder *builder, const Member *write, const View *view,
                              const Addressing *addressing, int *value) {
  const View *target = &write->node->inputs[1]->view;
  if (!is_same_memory(builder, view, *addressing, target, write->target)) return OBSTACLE_OVERLAP;
  if (overlapping_write(builder, view, write)) return OBSTACLE_OVERLAP;
  *value = write->value;
  return round_to(builder, view->dtype, value);
}

static const Addressing *home_of(const Builder *builder, const Member *member) {
  return member->per_row ? &builder->each_row : &builder->each_point;
}

static Obstacle compute(Builder *builder, Node *node, const Addressing *addressing, int *value);

// The elements of `node`, which is no view, under `addressing`.
static Obstacle read(Builder *builder, Node *node, const Addressing *addressing, int *value) {
  if (node->kind == NODE_VALUE && builder->state.has_write) {
    const Member *write = overlapping_write(builder, &node->view, NULL);
    if (write) return forward_write(builder, write, &node->view, addressing, value);
  }
  if (node_is_pending(node) && node->plan.member) {
    const Member *member = &builder->members[node->plan.member - 1];
    *value = member->value;
    const Addressing *home = home_of(builder, member);
    return addressing == home || addressing_equal(addressing, home, &builder->domain)
               ? OBSTACLE_NONE
               : OBSTACLE_VIEW;
  }
  for (int i = 0; i < builder->state.bindings; i++) {
    const Binding *binding = &builder->bindings[i];
    if (binding->node != node ||
        !addressing_equal(&binding->addressing, addressing, &builder->domain))
      continue;
    *value = binding->value;
    return OBSTACLE_NONE;
  }

  int start = builder->step.program.length;
  if (node->kind == NODE_MAP) {
    ATTEMPT(compute(builder, node, addressing, value));
    int span = builder->step.program.length - start;
    if (span >= builder->largest_span) {
      builder->largest_span = span;
      builder->largest = node;
    }
  } else if (node_is_pending(node)) {
    return OBSTACLE_UNFINISHED;
  } else {
    Instruction load = {.op = node->kind == NODE_VALUE ? OP_LOAD : OP_POSITION};
    ATTEMPT(emit_operand(builder, load, &node->view, addressing, value));
    builder->operand_nodes[builder->step.program.operand_count - 1] = node;
  }
  if (builder->state.bindings == COUNT_OF(builder->bindings)) return OBSTACLE_FULL;
  builder->bindings[builder->state.bindings++] = (Binding){node, *value, *addressing};
  return OBSTACLE_NONE;
}

// The elements of `input`, as `type`, for a reader of shape `shape` under `addressing`.
static Obstacle read_input(Builder *builder, const Layout *shape, const Addressing *addressing,
                           Node *input, DType type, int *value) {
  if (input->kind == NODE_CONSTANT) {
    ATTEMPT(emit_scalar(builder, input->view.dtype, input->constant, type, value));
    builder->scalar_nodes[builder->step.program.scalar_count - 1] = input;
    return OBSTACLE_NONE;
  }
  Node *source = node_source(builder->graph, input);
  Addressing inner;
  if (!node_is_pending(input) || !layout_same_shape(shape, &input->view.layout)) {
    if (!addressing_follow(addressing, &builder->domain, shape, &input->view.layout, &inner))
      return OBSTACLE_VIEW;
    addressing = &inner;
  }
  Obstacle obstacle = read(builder, source, addressing, value);
  if (obstacle == OBSTACLE_VIEW && source != input && !builder->cut) builder->cut = source;
  return obstacle ? obstacle : convert(builder, type, value);
}

static Obstacle finish_value(Builder *builder, const Node *node, int *value) {
  ATTEMPT(convert(builder, dtype_compute(node->view.dtype), value));
  return node->rounds ? round_to(builder, node->view.dtype, value) : OBSTACLE_NONE;
}

// An elementwise operation, a cast or a divisor.
static Obstacle compute(Builder *builder, Node *node, const Addressing *addressing, int *value) {
  // The deepest input goes first, so that a step that overflows has finished something to store.
  int first = 0;
  for (int i = 1; i < node->input_count; i++)
    if (node->inputs[i]->depth > node->inputs[first]->depth) first = i;
  Instruction instruction = {.op = node->op, .dtype = node->operand_type};
  for (int turn = 0; turn < node->input_count; turn++) {
    int i = turn == 0 ? first : turn - (turn <= first);
    ATTEMPT(read_input(builder, &node->view.layout, addressing, node->inputs[i], node->operand_type,
                       value));
    instruction.in[i] = *value;
  }
  if (node->op < ELEMENTWISE_OP_COUNT && OP_INFO[node->op].rule == RULE_TEST)
    instruction.dtype = DTYPE_BOOL;
  if (node->op == OP_RANDOM) instruction.dtype = node->view.dtype;
  if (node->op != OP_CAST) ATTEMPT(emit(builder, instruction, value));
  return finish_value(builder, node, value);
}

static Obstacle add_gather(Builder *builder, Node *node, int *value) {
  const Layout *shape = &node->view.layout;
  Node *first = node_source(builder->graph, node->inputs[1]);
  if (node_source(builder->graph, node->inputs[2])->kind != NODE_VALUE) return OBSTACLE_UNFINISHED;
  int index, size, stride;
  ATTEMPT(read_input(builder, shape, &builder->each_point, node->inputs[0], DTYPE_I64, &index));
  ATTEMPT(emit_scalar(builder, DTYPE_I64, (Scalar){.i64 = node->gather.size}, DTYPE_I64, &size));
  ATTEMPT(
      emit_scalar(builder, DTYPE_I64, (Scalar){.i64 = node->gather.stride}, DTYPE_I64, &stride));
  Addressing addressing;
  if (!addressing_follow(&builder->each_point, &builder->domain, shape, &first->view.layout,
                         &addressing))
    return OBSTACLE_VIEW;
  Instruction gather = {.op = OP_GATHER, .in = {index, size, stride}};
  return emit_operand(builder, gather, &first->view, &addressing, value);
}

// A failed check must not spoil the target of a write, so the two never share a step.
static Obstacle add_checked(Builder *builder, Node *node, int *value) {
  if (builder->step.program.primitive != PRIMITIVE_MAP || builder->state.has_write)
    return OBSTACLE_CHECKED;
  builder->state.has_check = true;
  if (node->op == OP_GATHER) return add_gather(builder, node, value);
  return compute(builder, node, &builder->each_point, value);
}

static void init_factor(Operand *operand, const View *view, const Layout *domain, int k_dim) {
  const Layout *layout = &view->layout;
  operand->data = view_data(view);
  operand->dtype = view->dtype;
  for (int d = domain->rank - 1, own = layout->rank - 1; d >= 0; d--, own--)
    operand->stride[d] =
        own < 0 || own == k_dim || layout->shape[own] == 1 ? 0 : layout->stride[own];
}

static Obstacle add_matmul(Builder *builder, Node *node, int *value) {
  if (builder->state.members) return OBSTACLE_MATMUL;
  const View *a = &node_source(builder->graph, node->inputs[0])->view;
  const View *b = &node_source(builder->graph, node->inputs[1])->view;
  int a_k = a->layout.rank - 1, b_k = b->layout.rank - 2;
  Product *product = &builder->step.product;
  init_factor(&product->a, a, &builder->domain, a_k);
  init_factor(&product->b, b, &builder->domain, b_k);
  product->k = a->layout.shape[a_k];
  product->a_k_stride = product->k == 1 ? 0 : a->layout.stride[a_k];
  product->b_k_stride = product->k == 1 ? 0 : b->layout.stride[b_k];
  product->precision = node->matmul.precision;
  product->engine = node->matmul.engine;
  builder->step.program.primitive = PRIMITIVE_MATMUL;
  ATTEMPT(emit(builder, (Instruction){.op = OP_PRODUCT, .dtype = node->operand_type}, value));
  return finish_value(builder, node, value);
}

// Fixes the step's rows, or checks that they are the ones that this reduction wants.
static Obstacle agree_on_rows(Builder *builder, const Node *node) {
  const Layout *shape = &node->inputs[0]->view.layout;
  int64_t kept[MAX_RANK];
  for (int d = 0; d < shape->rank; d++) kept[d] = node->reduced_dims >> d & 1 ? 1 : shape->shape[d];
  Layout rows;
  layout_init(&rows, shape->rank, kept);
  Addressing each_row;
  if (layout_count(shape) != builder->points ||
      !addressing_follow(&builder->each_point, &builder->domain, shape, &rows, &each_row))
    return OBSTACLE_OTHER_AXIS;
  if (builder->state.reduced_dims)
    return addressing_equal(&each_row, &builder->each_row, &builder->domain) ? OBSTACLE_NONE
                                                                             : OBSTACLE_OTHER_AXIS;
  builder->each_row = each_row;
  builder->rows = layout_count(&rows);
  for (int d = 0; d < builder->domain.rank; d++)
    if (each_row.stride[d] == 0) builder->state.reduced_dims |= 1U << d;
  return OBSTACLE_NONE;
}

static Obstacle add_reduce(Builder *builder, Node *node, int *value) {
  Program *program = &builder->step.program;
  if (program->primitive == PRIMITIVE_MATMUL) return OBSTACLE_REDUCTION;
  if (builder->state.has_check) return OBSTACLE_CHECKED;
  ATTEMPT(agree_on_rows(builder, node));
  if (program->reduction_count == STEP_MAX_REDUCTIONS) return OBSTACLE_FULL;
  program->primitive = PRIMITIVE_REDUCE;
  Instruction reduction = {.op = node->op, .slot = program->reduction_count++};
  for (int i = 0; i < node->input_count; i++) {
    Node *input = node->inputs[i];
    reduction.dtype = i == 0 ? node->operand_type : input->view.dtype;
    ATTEMPT(read_input(builder, &node->inputs[0]->view.layout, &builder->each_point, input,
                       reduction.dtype, value));
    reduction.in[i] = *value;
  }
  ATTEMPT(emit(builder, reduction, value));
  return finish_value(builder, node, value);
}

// Points run in any order, so each may overwrite only what it alone has read.
static bool can_overwrite(const Builder *builder, const View *target, const Member *write) {
  for (int i = 0; i < builder->state.bindings; i++) {
    const Binding *load = &builder->bindings[i];
    if (load->node->kind != NODE_VALUE || !views_overlap(&load->node->view, target)) continue;
    if (write->per_row ||
        !is_same_memory(builder, &load->node->view, load->addressing, target, write->target))
      return false;
  }
  if (builder->step.program.primitive == PRIMITIVE_MATMUL) {
    Node *const *factors = builder->members[0].node->inputs;
    if (views_overlap(&factors[0]->view, target) || views_overlap(&factors[1]->view, target))
      return false;
  }
  return !overlapping_write(builder, target, NULL);
}

static Obstacle add_write(Builder *builder, Node *node, Member *member) {
  const Layout *shape = &node->view.layout;
  const Addressing *home = home_of(builder, member);
  const Node *target = node_source(builder->graph, node->inputs[1]);
  if (target->kind != NODE_VALUE) return OBSTACLE_UNFINISHED;
  if (builder->state.has_check) return OBSTACLE_CHECKED;
  if (!addressing_follow(home, &builder->domain, shape, &target->view.layout, &member->target))
    return OBSTACLE_VIEW;
  ATTEMPT(read_input(builder, shape, home, node->inputs[0], node->operand_type, &member->value));
  if (!can_overwrite(builder, &target->view, member)) {
    builder->cut = node->inputs[0];
    return OBSTACLE_OVERLAP;
  }
  builder->state.has_write = true;
  return OBSTACLE_NONE;
}

static Obstacle add_member(Builder *builder, Node *node, Member *member) {
  if (node->kind == NODE_MATMUL) return add_matmul(builder, node, &member->value);
  if (node->kind == NODE_REDUCE) return add_reduce(builder, node, &member->value);
  if (member->per_row && (!builder->state.reduced_dims || node_count(node) != builder->rows))
    return OBSTACLE_SHAPE;
  if (node->kind == NODE_CHECKED) return add_checked(builder, node, &member->value);
  if (node->kind == NODE_WRITE) return add_write(builder, node, member);
  return compute(builder, node, home_of(builder, member), &member->value);
}

Obstacle builder_add(Builder *builder, Node *node) {
  if (builder->state.members == COUNT_OF(builder->members)) return OBSTACLE_FULL;
  Member *member = &builder->members[builder->state.members];
  member->node = node;
  member->per_row = node->kind == NODE_REDUCE || node_count(node) != builder->points;
  ATTEMPT(add_member(builder, node, member));
  member->input_count = 0;
  for (int i = 0; i < node->input_count; i++) {
    int input = member_under(builder->graph, node->inputs[i]);
    if (input >= 0) member->inputs[member->input_count++] = input;
  }
  node->plan.member = ++builder->state.members;
  return OBSTACLE_NONE;
}

Obstacle builder_start(Builder *builder, Graph *graph, Node *seed) {
  builder->graph = graph;
  builder->domain = (seed->kind == NODE_REDUCE ? seed->inputs[0] : seed)->view.layout;
  builder->points = layout_count(&builder->domain);
  addressing_init(&builder->each_point, &builder->domain);
  builder->state = (BuilderState){0};
  builder->cut = builder->largest = NULL;
  builder->largest_span = 0;
  memset(&builder->step.program, 0, offsetof(Program, code));
  builder->step.program.primitive = PRIMITIVE_MAP;
  Obstacle obstacle = builder_add(builder, seed);
  if (obstacle == OBSTACLE_FULL) builder->cut = builder->largest;
  return obstacle;
}

Checkpoint builder_checkpoint(const Builder *builder) {
  Checkpoint checkpoint = {.state = builder->state};
  memcpy(checkpoint.program, &builder->step.program, sizeof checkpoint.program);
  return checkpoint;
}

void builder_roll_back(Builder *builder, const Checkpoint *checkpoint) {
  for (int i = checkpoint->state.members; i < builder->state.members; i++)
    builder->members[i].node->plan.member = 0;
  builder->state = checkpoint->state;
  memcpy(&builder->step.program, checkpoint->program, sizeof checkpoint->program);
}

void builder_clear(Builder *builder) {
  for (int i = 0; i < builder->state.members; i++) builder->members[i].node->plan.member = 0;
}

void builder_store(Builder *builder, const Member *member, const View *view) {
  const Addressing *addressing =
      member->node->kind == NODE_WRITE ? &member->target : home_of(builder, member);
  int slot = add_operand(builder, view, addressing);
  builder->operand_nodes[slot] = member->node;
  append(builder,
         (Instruction){.op = OP_STORE, .dtype = view->dtype, .slot = slot, .in = {member->value}});
}

const Step *builder_finish(Builder *builder) {
  Step *step = &builder->step;
  step->rank = builder->domain.rank;
  memcpy(step->shape, builder->domain.shape, sizeof builder->domain.shape);
  step_normalize(step, builder->state.reduced_dims);
  return step;
}
