#include "graph/reading.h"

#include <string.h>

// Leaves room for one store, so that whatever has been computed could be a step of its own.
Obstacle emit(Builder *builder, Instruction instruction, int *value) {
  if (builder->step.program.length + 2 > STEP_MAX_INSTRUCTIONS) return OBSTACLE_FULL;
  *value = builder->step.program.length++;
  builder->step.program.code[*value] = instruction;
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
  const Instruction *code = builder->step.program.code, *origin = &code[*value];
  if (origin->op == OP_CAST && origin->dtype == DTYPE_F32) origin = &code[origin->in[0]];
  if (!dtype_is_narrow(dtype) || dtype_holds(dtype, origin->dtype)) return OBSTACLE_NONE;
  return emit(builder, (Instruction){.op = OP_CAST, .dtype = dtype, .in = {*value}}, value);
}

Obstacle emit_scalar(Builder *builder, const Node *constant, Scalar number, DType type,
                     int *value) {
  Program *program = &builder->step.program;
  if (program->scalar_count == STEP_MAX_SCALARS) return OBSTACLE_FULL;
  int slot = program->scalar_count++;
  builder->scalar_nodes[slot] = constant;
  builder->scalar_meanings[slot] = SCALAR_OTHER;
  builder->step.scalars[slot] = number;
  return emit(builder, (Instruction){.op = OP_SCALAR, .dtype = type, .slot = slot}, value);
}

static uintptr_t address_of(const Node *source, const Addressing *addressing) {
  return node_base(source) + (uintptr_t)addressing->offset * dtype_size(node_stored_type(source));
}

int add_operand(Builder *builder, const Node *source, const Addressing *addressing) {
  int slot = builder->step.program.operand_count++;
  Operand *operand = &builder->step.operands[slot];
  builder->operand_nodes[slot] = source;
  operand->start =
      source->kind == NODE_POSITION ? addressing->offset : (int64_t)address_of(source, addressing);
  operand->dtype = node_stored_type(source);
  memcpy(operand->stride, addressing->stride, MAX_RANK * sizeof *addressing->stride);
  return slot;
}

Obstacle emit_operand(Builder *builder, Instruction instruction, const Node *source,
                      const Addressing *addressing, int *value) {
  if (!builder_has_room(builder, 2)) return OBSTACLE_FULL;
  instruction.dtype = node_stored_type(source);
  instruction.slot = add_operand(builder, source, addressing);
  return emit(builder, instruction, value);
}

static Span span_over(int rank, const int64_t *shape, const Node *source,
                      const Addressing *addressing) {
  int64_t elements = 1;
  for (int d = 0; d < rank; d++) elements += (shape[d] - 1) * addressing->stride[d];
  uintptr_t low = address_of(source, addressing);
  return (Span){low, low + (uintptr_t)elements * dtype_size(node_stored_type(source))};
}

Span span_of(const Builder *builder, const Node *source, const Addressing *addressing) {
  return span_over(builder->domain.rank, builder->domain.shape, source, addressing);
}

bool is_same_memory(const Builder *builder, const Node *source, Addressing addressing,
                    const Member *write) {
  if (node_stored_type(source) != node_stored_type(write->target_source) ||
      address_of(source, &addressing) != address_of(write->target_source, &write->target))
    return false;
  addressing.offset = write->target.offset;
  return addressing_equal(&addressing, &write->target, &builder->domain);
}

const Member *overlapping_write(const Builder *builder, Span span, const Member *after) {
  const Member *end = builder->members + builder->state.members;
  for (const Member *member = after ? after + 1 : builder->members; member < end; member++)
    if (member->node->kind == NODE_WRITE &&
        spans_overlap(span, span_of(builder, member->target_source, &member->target)))
      return member;
  return NULL;
}

// Reading just what a write of this step stores gives the stored value.
static Obstacle forward_write(Builder *builder, const Member *write, const Node *source,
                              const Addressing *addressing, int *value) {
  if (!is_same_memory(builder, source, *addressing, write) ||
      overlapping_write(builder, span_of(builder, source, addressing), write))
    return OBSTACLE_OVERLAP;
  *value = write->value;
  return round_to(builder, node_stored_type(source), value);
}

// Whether the offset that the remaps add fits in an i32.
static bool is_near(const Reach *reach, int first, const Addressing *addressing) {
  int64_t farthest = 0;
  for (int d = first; d < reach->rank; d++) farthest += reach->shape[d] * addressing->stride[d];
  return farthest <= INT32_MAX;
}

// A value that is in memory, or a position.
static Obstacle load(Builder *builder, const Binding *wanted, int *value) {
  const Node *node = wanted->node;
  if (node->is_symbolic)
    return builder->takes_scores
               ? emit(builder, (Instruction){.op = OP_PRODUCT, .dtype = DTYPE_F32}, value)
               : OBSTACLE_SYMBOLIC;
  bool is_position = node->kind == NODE_POSITION;
  Instruction instruction = {.op = is_position ? OP_POSITION : OP_LOAD};
  if (!wanted->shifts.count)
    return emit_operand(builder, instruction, node, &wanted->addressing, value);
  bool fits = is_near(&builder->reach, builder->domain.rank, &wanted->addressing);
  DType type = is_position ? node->view.dtype : fits ? DTYPE_I32 : DTYPE_I64;
  int offset;
  ATTEMPT(emit_offset(builder, &wanted->shifts, type, &offset));
  if (!is_position) instruction = (Instruction){.op = OP_FETCH, .in = {offset}};
  ATTEMPT(emit_operand(builder, instruction, node, &wanted->addressing, value));
  if (!is_position) return OBSTACLE_NONE;
  return emit(builder, (Instruction){.op = OP_ADD, .dtype = type, .in = {*value, offset}}, value);
}

static bool shifts_equal(const Shifts *a, const Shifts *b) {
  bool are_equal = a->count == b->count;
  for (int i = 0; are_equal && i < a->count; i++)
    are_equal = a->indices[i] == b->indices[i] && a->strides[i] == b->strides[i];
  return are_equal;
}

// Positions are alike if their addressings are, whichever nodes they come from.
static const Binding *find_binding(const Builder *builder, const Binding *wanted) {
  const Node *node = wanted->node;
  for (const Binding *known = builder->bindings;
       known < builder->bindings + builder->state.bindings; known++) {
    bool are_positions = node->kind == NODE_POSITION && known->node->kind == NODE_POSITION &&
                         node->view.dtype == known->node->view.dtype;
    if ((known->node == node || are_positions) &&
        addressing_equal(&known->addressing, &wanted->addressing, &builder->domain) &&
        shifts_equal(&known->shifts, &wanted->shifts))
      return known;
  }
  return NULL;
}

// The elements of `node`, which is no view, under `addressing`.
static Obstacle read(Builder *builder, Node *node, const Addressing *addressing, int *value) {
  Binding wanted; // not cleared, as it is large
  wanted.node = node;
  wanted.addressing = *addressing;
  ATTEMPT(find_shifts(builder, addressing, &wanted.shifts));
  const Reach *reach = &builder->reach;
  wanted.span =
      node_is_in_memory(node) ? span_over(reach->rank, reach->shape, node, addressing) : (Span){0};
  const Member *write =
      builder->state.has_write ? overlapping_write(builder, wanted.span, NULL) : NULL;
  if (write)
    return wanted.shifts.count ? OBSTACLE_OVERLAP
                               : forward_write(builder, write, node, addressing, value);
  if (node_is_pending(node) && node->plan.member) {
    const Member *member = &builder->members[node->plan.member - 1];
    *value = member->value;
    return !wanted.shifts.count && addressing_equal(addressing, &member->home, &builder->domain)
               ? OBSTACLE_NONE
               : OBSTACLE_VIEW;
  }
  const Binding *known = find_binding(builder, &wanted);
  if (known) {
    *value = known->value;
    return OBSTACLE_NONE;
  }

  int start = builder->step.program.length;
  if (node->kind == NODE_MAP && node_is_unscheduled(node)) {
    Obstacle obstacle = compute(builder, node, addressing, value);
    // A lazy gather needs a map step: that of the smallest node on the way to it.
    if (obstacle == OBSTACLE_CHECKED &&
        (!builder->cut || node_count(node) < node_count(builder->cut)))
      builder->cut = node;
    ATTEMPT(obstacle);
    int span = builder->step.program.length - start;
    if (span >= builder->largest_span) {
      builder->largest_span = span;
      builder->largest = node;
    }
  } else if (node_is_unscheduled(node)) {
    return OBSTACLE_UNFINISHED;
  } else {
    ATTEMPT(load(builder, &wanted, value));
  }
  if (builder->state.bindings == COUNT_OF(builder->bindings)) return OBSTACLE_FULL;
  wanted.value = *value;
  builder->bindings[builder->state.bindings++] = wanted;
  return OBSTACLE_NONE;
}

Obstacle read_input(Builder *builder, const Layout *shape, const Addressing *addressing,
                    Node *input, DType type, int *value) {
  if (input->kind == NODE_CONSTANT) return emit_scalar(builder, input, (Scalar){0}, type, value);
  Addressing inner;
  if (!node_is_pending(input) || !layout_same_shape(shape, &input->view.layout)) {
    if (!addressing_follow_within(addressing, &builder->reach, shape, &input->view.layout,
                                  &inner)) {
      builder->finer_domain = builder->domain;
      addressing_refine(addressing, &builder->finer_domain, shape, &input->view.layout);
      return OBSTACLE_VIEW;
    }
    addressing = &inner;
  }
  return read_source(builder, input, addressing, type, value);
}

Obstacle read_source(Builder *builder, Node *input, const Addressing *addressing, DType type,
                     int *value) {
  Node *source = node_source(builder->graph, input);
  Obstacle obstacle = read(builder, source, addressing, value);
  if (obstacle == OBSTACLE_VIEW && source != input && !builder->cut) builder->cut = source;
  return obstacle ? obstacle : convert(builder, type, value);
}

Obstacle finish_value(Builder *builder, const Node *node, int *value) {
  if (node->rounds) ATTEMPT(round_to(builder, node->view.dtype, value)); // not by way of f32
  return convert(builder, dtype_compute(node->view.dtype), value);
}

static int depth_left(Graph *graph, Node *input) {
  const Node *source = node_source(graph, input);
  return node_is_unscheduled(source) ? source->depth : 0;
}

static Obstacle compute_gather(Builder *builder, Node *node, const Addressing *addressing,
                               int *value) {
  const Layout *shape = &node->view.layout;
  const Node *whole = node_source(builder->graph, node->inputs[2]);
  if (!node_is_in_memory(whole)) return OBSTACLE_UNFINISHED;
  int index, size, stride;
  ATTEMPT(read_input(builder, shape, addressing, node->inputs[0], DTYPE_I64, &index));
  ATTEMPT(emit_scalar(builder, NULL, (Scalar){.i64 = node->gather.size}, DTYPE_I64, &size));
  ATTEMPT(emit_scalar(builder, NULL, (Scalar){.i64 = node->gather.stride}, DTYPE_I64, &stride));
  Addressing first;
  if (!addressing_follow(addressing, &builder->domain, shape, &node->inputs[1]->view.layout,
                         &first))
    return OBSTACLE_VIEW;
  Instruction gather = {.op = OP_GATHER, .in = {index, size, stride}};
  return emit_operand(builder, gather, whole, &first, value);
}

// A failed check must not spoil the target of a write, so the two never share a step.
static bool can_check(const Builder *builder) {
  return builder->step.program.primitive == PRIMITIVE_MAP && !builder->state.has_write &&
         builder->reach.rank == builder->domain.rank;
}

Obstacle compute(Builder *builder, Node *node, const Addressing *addressing, int *value) {
  if (op_can_fault(node->op)) {
    if (!can_check(builder)) return OBSTACLE_CHECKED;
    builder->state.has_check = true;
  }
  if (node->op == OP_GATHER) return compute_gather(builder, node, addressing, value);
  if (node->op == OP_REMAP) {
    ATTEMPT(compute_remap(builder, node, addressing, value));
    return finish_value(builder, node, value);
  }
  // The deepest input goes first, so that a step that overflows has finished something to store.
  int first = 0;
  for (int i = 1; i < node->input_count; i++)
    if (depth_left(builder->graph, node->inputs[i]) >
        depth_left(builder->graph, node->inputs[first]))
      first = i;
  Instruction instruction = {.op = node->op, .dtype = node->operand_type};
  for (int turn = 0; turn < node->input_count; turn++) {
    int i = turn == 0 ? first : turn - (turn <= first);
    ATTEMPT(read_input(builder, &node->view.layout, addressing, node->inputs[i], node->operand_type,
                       value));
    instruction.in[i] = *value;
  }
  if (op_is_elementwise(node->op) && OP_INFO[node->op].rule == RULE_TEST)
    instruction.dtype = DTYPE_BOOL;
  if (node->op == OP_NONZERO) instruction.slot = node->fault;
  if (node->op == OP_RANDOM) instruction.dtype = node->view.dtype;
  if (node->op != OP_CAST) ATTEMPT(emit(builder, instruction, value));
  return finish_value(builder, node, value);
}
