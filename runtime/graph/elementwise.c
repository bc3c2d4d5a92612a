// Elementwise operations: broadcasting and promotion, as in PyTorch.
#include <inttypes.h>

#include "float_bits.h"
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

// Whether the result jumps, so that an input's last bit can change all of it.
static bool jumps(Op op) {
  return OP_INFO[op].rule == RULE_TEST || op == OP_SIGN || op == OP_FLOOR || op == OP_CEIL ||
         op == OP_ROUND || op == OP_FLOOR_DIV || op == OP_MOD;
}

// Whether the result is one of the inputs.
static bool selects(Op op) { return op == OP_WHERE || op == OP_MINIMUM || op == OP_MAXIMUM; }

// Integers are compared as they are: u8 < 300 is true, and 16777217 is not 16777216.0.
static DType operand_type(Op op, DType promoted, Node *const *inputs, int count) {
  OpRule rule = OP_INFO[op].rule;
  DType type = promoted == DTYPE_BOOL && rule == RULE_PROMOTE ? DTYPE_U8 : dtype_compute(promoted);
  for (int i = 0; i < count; i++) {
    DType own = inputs[i]->view.dtype;
    if (!dtype_is_integer(own)) continue;
    if (inputs[i]->kind == NODE_CONSTANT) {
      if (!dtype_holds_integer(promoted, inputs[i]->constant.i64)) return DTYPE_I64;
    } else if (!dtype_is_float(promoted)) {
      if (jumps(op) || selects(op)) type = dtype_promote(type, own);
    } else if (rule == RULE_TEST && is_constant(inputs[!i], DTYPE_F64)) {
      return dtype_holds(DTYPE_F32, own) ? type : DTYPE_F64;
    }
  }
  return type;
}

// A number that would be the result must fit it. A bound that nothing can reach is harmless.
static Status check_selected_numbers(Op op, DType promoted, Node *const *inputs, int count) {
  for (int i = 0; i < count; i++) {
    if (!is_constant(inputs[i], DTYPE_I64)) continue;
    int64_t number = inputs[i]->constant.i64;
    if (op == OP_WHERE || (op == OP_MAXIMUM) == (number > 0))
      TRY(number_check_fits(DTYPE_I64, inputs[i]->constant, promoted));
  }
  return STATUS_OK;
}

// An input of a test on a narrow float, as a tensor of that dtype would hold it.
static Status round_for_test(Graph *graph, DType dtype, Node **input) {
  Node *node = *input;
  if (node->kind == NODE_CONSTANT) return op_rounded_constant(graph, node, dtype, input);
  if (dtype_holds(dtype, node->view.dtype)) return op_rounded(graph, node, input);
  return op_copy(graph, node, dtype, input);
}

// An input that may become a narrow result, such that passing through f32 does not round it twice.
static Status round_for_selection(Graph *graph, DType dtype, Node **input) {
  Node *node = *input;
  if (dtype_holds(DTYPE_F32, node->view.dtype)) return STATUS_OK;
  if (node->kind != NODE_CONSTANT) return op_copy(graph, node, dtype, input);
  float odd = node->view.dtype == DTYPE_F64 ? odd_f32_of_f64(node->constant.f64)
                                            : odd_f32_of_i64(node->constant.i64);
  return op_float_constant(graph, odd, input);
}

static Status round_inputs(Graph *graph, Op op, DType promoted, Node **inputs) {
  for (Node **input = inputs; input < inputs + OP_INFO[op].arity; input++) {
    if (dtype_is_narrow(promoted) && OP_INFO[op].rule == RULE_TEST)
      TRY(round_for_test(graph, promoted, input));
    else if (dtype_is_narrow(promoted) && selects(op))
      TRY(round_for_selection(graph, promoted, input));
    else if (jumps(op))
      TRY(op_rounded(graph, *input, input));
  }
  return STATUS_OK;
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

Status op_nonzero(Graph *graph, Node *input, DType type, uint8_t fault, Node **result) {
  TRY(node_create_work(graph, NODE_CHECKED, OP_NONZERO, input->device, type, &input->view.layout,
                       &input, 1, result));
  (*result)->fault = fault;
  return STATUS_OK;
}

// A constant is checked now, a tensor when it is computed.
static Status checked_divisor(Graph *graph, Node *divisor, DType type, Node **result) {
  *result = divisor;
  if (divisor->kind == NODE_CONSTANT)
    return divisor->constant.i64 ? STATUS_OK : fault_status(&(Fault){.kind = FAULT_ZERO_DIVISOR});
  return op_nonzero(graph, divisor, type, FAULT_ZERO_DIVISOR, result);
}

static bool is_number(const Node *node, int number) {
  return (is_constant(node, DTYPE_I64) && node->constant.i64 == number) ||
         (is_constant(node, DTYPE_F64) && node->constant.f64 == number);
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
  DType dtype = inputs[0]->view.dtype;
  if (dtype_is_narrow(dtype) && (dtype_is_f8(dtype) || jumps(op) || selects(op))) return false;
  return inputs[0]->device && dtype_is_float(dtype) && op != OP_POW &&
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
  if (info->rule != RULE_TEST) promoted = dtype_of_arithmetic(promoted);
  TRY(check_types(op, promoted, inputs));
  if (selects(op)) TRY(check_selected_numbers(op, promoted, inputs, count));
  DType type = operand_type(op, promoted, inputs, count);
  TRY(round_inputs(graph, op, promoted, inputs));
  if ((op == OP_FLOOR_DIV || op == OP_MOD) && !dtype_is_float(type))
    TRY(checked_divisor(graph, inputs[1], type, &inputs[1]));
  // Products are far quicker than pow, and no less accurate.
  if (op == OP_POW && is_number(inputs[1], 3)) {
    op = OP_MUL;
    TRY(node_create_work(graph, NODE_MAP, op, tensor->device, promoted, &shape,
                         (Node *[]){inputs[0], inputs[0]}, 2, &inputs[1]));
    inputs[1]->operand_type = type;
  } else if (op == OP_POW && is_number(inputs[1], 2)) {
    op = OP_MUL;
    inputs[1] = inputs[0];
  }

  DType dtype = info->rule == RULE_TEST ? DTYPE_BOOL : promoted;
  TRY(node_create_work(graph, NODE_MAP, op, tensor->device, dtype, &shape, inputs, count, result));
  (*result)->operand_type = type;
  return STATUS_OK;
}
