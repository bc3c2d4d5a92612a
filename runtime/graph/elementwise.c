// Elementwise operations and casts: broadcasting and promotion, as in PyTorch.
#include <inttypes.h>

#include "graph/ops.h"

Status check_same_device(const Node *a, const Node *b) {
  if (a->device == b->device || !a->device || !b->device) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "tensors are on different devices: %s and %s; move one with :to(\"%s\")",
              a->device->name, b->device->name, a->device->name);
}

bool broadcast_shapes(Layout *shape, const Layout *other, int rank) {
  int added = rank - shape->rank;
  if (added > 0) {
    for (int d = rank - 1; d >= 0; d--) shape->shape[d] = d < added ? 1 : shape->shape[d - added];
    shape->rank = rank;
  }
  for (int d = 0; d < rank; d++) {
    int64_t *size = &shape->shape[d + shape->rank - rank];
    if (*size == 1)
      *size = other->shape[d];
    else if (other->shape[d] != *size && other->shape[d] != 1)
      return false;
  }
  return true;
}

// Tensors with dimensions decide, then 0-d tensors, then constants: a later group matters only
// when it brings a higher category of number.
static DType promoted_type(Node *const *inputs, int count) {
  DType groups[3] = {DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL};
  for (int i = 0; i < count; i++) {
    DType dtype = inputs[i]->view.dtype;
    int group = inputs[i]->kind == NODE_CONSTANT ? 2 : inputs[i]->view.layout.rank == 0;
    if (group == 2 && dtype == DTYPE_F64) dtype = DTYPE_F32;
    groups[group] = dtype_promote(groups[group], dtype);
  }
  DType result = groups[0];
  for (int group = 1; group < 3; group++)
    if (dtype_category(groups[group]) > dtype_category(result)) result = groups[group];
  return result;
}

static bool is_constant(const Node *node, DType type) {
  return node->kind == NODE_CONSTANT && node->view.dtype == type;
}

// Wide enough for every integer constant, so that u8 < 300 is true.
static DType operand_type(OpRule rule, DType promoted, Node *const *inputs, int count) {
  if (promoted == DTYPE_BOOL && rule == RULE_PROMOTE) return DTYPE_U8;
  for (int i = 0; i < count; i++)
    if (is_constant(inputs[i], DTYPE_I64) &&
        !dtype_holds_integer(promoted, inputs[i]->constant.i64))
      return DTYPE_I64;
  return dtype_compute(promoted);
}

static Status check_types(Op op, DType promoted, Node *const *inputs) {
  OpRule rule = OP_INFO[op].rule;
  if (rule == RULE_BITS && dtype_is_float(promoted))
    return FAIL(STATUS_INVALID, "needs bool or integer tensors, not %s", dtype_name(promoted));
  if (rule == RULE_SELECT && inputs[0]->view.dtype != DTYPE_BOOL)
    return FAIL(STATUS_INVALID, "the condition must be bool, not %s; compare it, as in t:ne(0)",
                dtype_name(inputs[0]->view.dtype));
  if (promoted == DTYPE_BOOL && (op == OP_SUB || op == OP_NEG))
    return FAIL(STATUS_INVALID, "is not defined for bool; use ~, or convert with :to(\"i64\")");
  if (op == OP_POW && !dtype_is_float(promoted) && is_constant(inputs[1], DTYPE_I64) &&
      inputs[1]->constant.i64 < 0)
    return FAIL(STATUS_INVALID,
                "%s to the negative power %" PRId64 "; convert it with :to(\"f32\")",
                dtype_name(promoted), inputs[1]->constant.i64);
  return STATUS_OK;
}

// A constant is checked now, a tensor when it is computed.
static Status checked_divisor(Graph *graph, Node *divisor, DType type, Node **result) {
  *result = divisor;
  if (divisor->kind == NODE_CONSTANT)
    return divisor->constant.i64 ? STATUS_OK : fault_status(&(Fault){.kind = FAULT_ZERO_DIVISOR});
  return node_create_work(graph, NODE_CHECKED, OP_DIVISOR, divisor->device, type,
                          &divisor->view.layout, &divisor, 1, result);
}

static bool is_two(const Node *node) {
  return (is_constant(node, DTYPE_I64) && node->constant.i64 == 2) ||
         (is_constant(node, DTYPE_F64) && node->constant.f64 == 2);
}

static Status broadcast_inputs(Node *const *inputs, int count, const Node *first, Layout *shape) {
  *shape = first->view.layout;
  for (int i = 0; i < count; i++) {
    const Layout *layout = &inputs[i]->view.layout;
    TRY(check_same_device(first, inputs[i]));
    Layout before = *shape;
    if (!broadcast_shapes(shape, layout, layout->rank))
      return FAIL(STATUS_INVALID, "shapes do not broadcast: %s and %s", shape_text(&before).text,
                  shape_text(layout).text);
  }
  return shape_check(shape->rank, shape->shape);
}

// Whether `other` leaves the float tensor's device, dtype and shape as they are.
static bool defers_to(const Node *other, const Node *tensor) {
  if (other->kind == NODE_CONSTANT) return true;
  const Layout *own = &other->view.layout, *shape = &tensor->view.layout;
  int added = shape->rank - own->rank;
  if (other->device != tensor->device || other->view.dtype != tensor->view.dtype || added < 0)
    return false;
  for (int d = 0; d < own->rank; d++)
    if (own->shape[d] != shape->shape[d + added] && own->shape[d] != 1) return false;
  return true;
}

// Nearly every call is of this kind, and small tensors spend their time here.
static bool is_plain_float_work(Op op, Node *const *inputs) {
  const OpInfo *info = &OP_INFO[op];
  return inputs[0]->device && dtype_is_float(inputs[0]->view.dtype) && op != OP_POW &&
         (info->rule == RULE_PROMOTE || info->rule == RULE_FLOAT) &&
         (info->arity == 1 || defers_to(inputs[1], inputs[0]));
}

Status op_elementwise(Graph *graph, Op op, Node *const *given, Node **result) {
  const OpInfo *info = &OP_INFO[op];
  int count = info->arity;
  Node *tensor = given[0], *inputs[3] = {tensor, tensor, tensor};
  if (is_plain_float_work(op, given))
    return node_create_work(graph, NODE_MAP, op, tensor->device, tensor->view.dtype,
                            &tensor->view.layout, given, count, result);

  for (int i = 0; i < count; i++) {
    inputs[i] = given[i];
    if (!tensor->device) tensor = given[i];
  }
  Layout shape;
  TRY(broadcast_inputs(inputs, count, tensor, &shape));
  DType promoted =
      info->rule == RULE_SELECT ? promoted_type(inputs + 1, 2) : promoted_type(inputs, count);
  if (info->rule == RULE_FLOAT && !dtype_is_float(promoted)) promoted = DTYPE_F32;
  TRY(check_types(op, promoted, inputs));
  DType type = operand_type(info->rule, promoted, inputs, count);
  if ((op == OP_FLOOR_DIV || op == OP_MOD) && !dtype_is_float(type))
    TRY(checked_divisor(graph, inputs[1], type, &inputs[1]));
  if (op == OP_POW && is_two(inputs[1])) { // exact where pow is only close, and far quicker
    op = OP_MUL;
    inputs[1] = inputs[0];
  }

  DType dtype = info->rule == RULE_TEST ? DTYPE_BOOL : promoted;
  TRY(node_create_work(graph, NODE_MAP, op, tensor->device, dtype, &shape, inputs, count, result));
  (*result)->operand_type = type;
  return STATUS_OK;
}

Status op_copy(Graph *graph, Node *input, DType dtype, Node **result) {
  bool changes_type = dtype != input->view.dtype;
  TRY(node_create_work(graph, NODE_MAP, OP_CAST, input->device, dtype, &input->view.layout, &input,
                       1, result));
  (*result)->rounds = changes_type;
  return STATUS_OK;
}

Status op_cast(Graph *graph, Node *input, DType dtype, Node **result) {
  if (dtype != input->view.dtype) return op_copy(graph, input, dtype, result);
  node_source(graph, input)->rounds = true;
  *result = input;
  return STATUS_OK;
}
