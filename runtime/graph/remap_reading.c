// Reading through a remap. Its input's coordinate along the remapped dimension is known only when
// the step runs. So that coordinate becomes one more dimension of the builder's reach, which
// addressings follow like any other, and memory that moves along it is fetched at a computed
// offset.
#include <string.h>

#include "graph/reading.h"

// A stencil's remaps repeat each other's arithmetic, which would soon fill the step.
static Obstacle emit_shared(Builder *builder, Instruction wanted, int *value) {
  const Program *program = &builder->step.program;
  for (*value = 0; *value < program->length; ++*value)
    if (memcmp(&program->code[*value], &wanted, sizeof wanted) == 0) return OBSTACLE_NONE;
  return emit(builder, wanted, value);
}

static Obstacle emit_cast(Builder *builder, DType type, int *value) {
  if (builder->step.program.code[*value].dtype == type) return OBSTACLE_NONE;
  return emit_shared(builder, (Instruction){.op = OP_CAST, .dtype = type, .in = {*value}}, value);
}

// Only numbers with the same meaning are shared, so that a program seldom depends on which sizes
// happen to be equal.
static Obstacle emit_number(Builder *builder, ScalarMeaning meaning, int64_t number, DType type,
                            int *value) {
  const Program *program = &builder->step.program;
  Scalar scalar = {.i64 = 0};
  element_from_integer(type, &scalar, number);
  for (*value = 0; *value < program->length; ++*value) {
    const Instruction *at = &program->code[*value];
    if (at->op == OP_SCALAR && at->dtype == type && builder->scalar_meanings[at->slot] == meaning &&
        builder->step.scalars[at->slot].i64 == scalar.i64)
      return OBSTACLE_NONE;
  }
  ATTEMPT(emit_scalar(builder, NULL, scalar, type, value));
  builder->scalar_meanings[program->scalar_count - 1] = meaning;
  return OBSTACLE_NONE;
}

// Sets `value` to op(value, other).
static Obstacle apply(Builder *builder, Op op, int other, int *value) {
  DType type =
      OP_INFO[op].rule == RULE_TEST ? DTYPE_BOOL : builder->step.program.code[*value].dtype;
  Instruction instruction = {
      .op = op, .dtype = type, .in = {*value, OP_INFO[op].arity > 1 ? other : 0}};
  return emit_shared(builder, instruction, value);
}

static Obstacle apply_number(Builder *builder, Op op, ScalarMeaning meaning, int64_t number,
                             int *value) {
  int other;
  ATTEMPT(emit_number(builder, meaning, number, builder->step.program.code[*value].dtype, &other));
  return apply(builder, op, other, value);
}

// Moves an index by one size, if it passes the test against `edge`.
static Obstacle wrap(Builder *builder, Op test, ScalarMeaning meaning, int64_t edge, Op move,
                     int64_t size, int *index) {
  DType type = builder->step.program.code[*index].dtype;
  int outside = *index, moved = *index;
  ATTEMPT(apply_number(builder, test, meaning, edge, &outside));
  ATTEMPT(emit_cast(builder, type, &outside));
  ATTEMPT(apply_number(builder, move, SCALAR_SIZE, size, &moved));
  return emit_shared(
      builder, (Instruction){.op = OP_WHERE, .dtype = type, .in = {outside, moved, *index}}, index);
}

// Brings an index that may be below 0, or past the last element, within the size.
static Obstacle bound(Builder *builder, Boundary boundary, int64_t size, bool below, bool past,
                      int *index) {
  switch (boundary) {
  case BOUNDARY_WRAP:
    if (below) ATTEMPT(wrap(builder, OP_LT, SCALAR_ZERO, 0, OP_ADD, size, index));
    return past ? wrap(builder, OP_GE, SCALAR_SIZE, size, OP_SUB, size, index) : OBSTACLE_NONE;
  case BOUNDARY_FILL:
  case BOUNDARY_CLAMP:
    if (below) ATTEMPT(apply_number(builder, OP_MAXIMUM, SCALAR_ZERO, 0, index));
    return past ? apply_number(builder, OP_MINIMUM, SCALAR_LAST, size - 1, index) : OBSTACLE_NONE;
  case BOUNDARY_REFLECT: break;
  }
  if (below) ATTEMPT(apply(builder, OP_ABS, 0, index));
  if (!past) return OBSTACLE_NONE;
  int mirrored;
  ATTEMPT(emit_number(builder, SCALAR_MIRROR, 2 * (size - 1),
                      builder->step.program.code[*index].dtype, &mirrored));
  ATTEMPT(apply(builder, OP_SUB, *index, &mirrored));
  return apply(builder, OP_MINIMUM, mirrored, index);
}

static int64_t input_size(const Node *remap) {
  return remap->inputs[0]->view.layout.shape[remap->remap.dim];
}

// The coordinate in the input, before and after it is brought within bounds.
static Obstacle compute_index(Builder *builder, const Shift *shift, int *unbounded, int *index) {
  const Node *node = shift->remap;
  int64_t longest = max_i64(input_size(node), node->view.layout.shape[node->remap.dim]);
  DType type = longest < INT32_MAX / 4 ? DTYPE_I32 : DTYPE_I64;
  ATTEMPT(read_source(builder, node->inputs[1], &shift->positions, type, unbounded));
  if (shift->start) ATTEMPT(apply_number(builder, OP_ADD, SCALAR_START, shift->start, unbounded));
  *index = *unbounded;
  return bound(builder, node->remap.boundary, input_size(node), shift->below, shift->past, index);
}

// An index is computed only when something moves along it, as every instruction must be used.
Obstacle find_shifts(Builder *builder, const Addressing *addressing, Shifts *shifts) {
  int rank = builder->reach.rank;
  shifts->count = 0;
  for (int d = builder->domain.rank; d < rank; d++) {
    if (!addressing->stride[d]) continue;
    int unbounded, index;
    builder->reach.rank = d;
    Obstacle obstacle = compute_index(builder, &builder->shifts[d], &unbounded, &index);
    builder->reach.rank = rank;
    ATTEMPT(obstacle);
    shifts->indices[shifts->count] = index;
    shifts->strides[shifts->count++] = addressing->stride[d];
  }
  return OBSTACLE_NONE;
}

Obstacle emit_offset(Builder *builder, const Shifts *shifts, DType type, int *offset) {
  for (int i = 0; i < shifts->count; i++) {
    int term = (int)shifts->indices[i];
    ATTEMPT(emit_cast(builder, type, &term));
    if (shifts->strides[i] != 1)
      ATTEMPT(apply_number(builder, OP_MUL, SCALAR_STRIDE, shifts->strides[i], &term));
    if (i) ATTEMPT(apply(builder, OP_ADD, *offset, &term));
    *offset = term;
  }
  return OBSTACLE_NONE;
}

// Puts the remap's fill in place of `value`, wherever the coordinate is out of bounds.
static Obstacle fill(Builder *builder, const Shift *shift, int *value) {
  Node *node = shift->remap;
  int unbounded, inside, filling;
  ATTEMPT(compute_index(builder, shift, &unbounded, &inside));
  ATTEMPT(apply(builder, OP_EQ, unbounded, &inside));
  ATTEMPT(emit_cast(builder, node->operand_type, &inside));
  ATTEMPT(read_source(builder, node->inputs[2], &(Addressing){0}, node->operand_type, &filling));
  return emit(
      builder,
      (Instruction){.op = OP_WHERE, .dtype = node->operand_type, .in = {inside, *value, filling}},
      value);
}

static bool find_shift(const Builder *builder, Node *node, const Addressing *addressing,
                       Shift *shift) {
  const Reach *reach = &builder->reach;
  *shift = (Shift){.remap = node};
  Addressing *positions = &shift->positions;
  if (!addressing_follow_within(addressing, reach, &node->view.layout,
                                &node->inputs[1]->view.layout, positions))
    return false;
  int64_t last = shift->start = node->remap.start + positions->offset;
  positions->offset = 0;
  for (int d = 0; d < reach->rank; d++) last += (reach->shape[d] - 1) * positions->stride[d];
  int64_t size = input_size(node);
  if (node->remap.boundary == BOUNDARY_WRAP && (last < 0 || shift->start >= size)) {
    int64_t turn = last < 0 ? size : -size;
    shift->start += turn;
    last += turn;
  }
  shift->below = shift->start < 0;
  shift->past = last >= size;
  return true;
}

Obstacle compute_remap(Builder *builder, Node *node, const Addressing *addressing, int *value) {
  Reach *reach = &builder->reach;
  Node *input = node->inputs[0];
  int added = reach->rank;
  int64_t stride = input_size(node) > 1 ? input->view.layout.stride[node->remap.dim] : 0;
  // The input, as if every coordinate along the dimension were the first.
  Layout first = input->view.layout;
  first.shape[node->remap.dim] = 1;
  Addressing inner;
  Shift shift;
  if (!addressing_follow_within(addressing, reach, &node->view.layout, &first, &inner) ||
      !find_shift(builder, node, addressing, &shift))
    return OBSTACLE_VIEW;
  if (!shift.below && !shift.past) { // then it is only a view
    inner.offset += shift.start * stride;
    for (int d = 0; d < added; d++) inner.stride[d] += shift.positions.stride[d] * stride;
    return read_source(builder, input, &inner, node->operand_type, value);
  }
  if (added == REACH_MAX_RANK || step_info(&builder->step)->after != AFTER_ANY) {
    builder->cut = node;
    return OBSTACLE_REMAP;
  }
  inner.stride[added] = stride;
  reach->shape[reach->rank++] = input_size(node);
  builder->shifts[added] = shift;
  Obstacle obstacle = read_source(builder, input, &inner, node->operand_type, value);
  reach->rank = added;
  return obstacle || node->remap.boundary != BOUNDARY_FILL ? obstacle
                                                           : fill(builder, &shift, value);
}
