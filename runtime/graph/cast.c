// Casts. Pending work on a narrow float is held in f32, and these say where it is rounded.
#include <math.h>

#include "graph/ops.h"

Status op_rounded(Graph *graph, Node *input, Node **result) {
  *result = input;
  if (!dtype_is_narrow(input->view.dtype)) return STATUS_OK;
  const Node *source = node_source(graph, input);
  if (!node_is_pending(source) || source->rounds) return STATUS_OK;
  TRY(op_copy(graph, input, input->view.dtype, result));
  (*result)->rounds = true;
  return STATUS_OK;
}

static double converted_number(const Node *constant, DType dtype) {
  Scalar element;
  number_convert(constant->view.dtype, constant->constant, dtype, &element);
  return element_to_float(dtype, &element);
}

Status op_rounded_constant(Graph *graph, const Node *constant, DType dtype, Node **result) {
  double exact = converted_number(constant, DTYPE_F64), rounded = converted_number(constant, dtype);
  // Saturating is no rounding: the largest f8_e4m3 is still less than 1000.
  bool saturates = isfinite(rounded) && fabs(rounded) > 1 &&
                   fabs(exact - rounded) > ldexp(fabs(rounded), -DTYPE_INFO[dtype].digits);
  return op_float_constant(graph, saturates ? exact : rounded, result);
}

Status op_convert(Graph *graph, Node *input, Device *device, DType dtype, const Layout *shape,
                  Node **result) {
  bool is_number = input->kind == NODE_CONSTANT;
  if (!dtype_is_float(dtype)) TRY(op_rounded(graph, input, &input));
  if (is_number && dtype_is_narrow(dtype))
    TRY(op_float_constant(graph, converted_number(input, dtype), &input));
  TRY(node_create_work(graph, NODE_MAP, OP_CAST, device, dtype, shape, &input, 1, result));
  if (!is_number && dtype_is_narrow(dtype) && !dtype_holds(DTYPE_F32, input->view.dtype)) {
    (*result)->operand_type = input->view.dtype; // by way of f32 it would be rounded twice
    (*result)->rounds = true;
  }
  return STATUS_OK;
}

Status op_copy(Graph *graph, Node *input, DType dtype, Node **result) {
  bool changes_type = dtype != input->view.dtype;
  TRY(op_convert(graph, input, input->device, dtype, &input->view.layout, result));
  (*result)->rounds = changes_type;
  return STATUS_OK;
}

Status op_cast(Graph *graph, Node *input, DType dtype, Node **result) {
  if (dtype != input->view.dtype) return op_copy(graph, input, dtype, result);
  node_source(graph, input)->rounds = true;
  *result = input;
  return STATUS_OK;
}
