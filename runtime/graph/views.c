// Views, and writes through them.
#include "graph/capture.h"
#include "graph/ops.h"

Status op_view(Graph *graph, Node *input, const Layout *layout, Node **result) {
  if (input->is_symbolic) return refuse_symbolic();
  Node *source = node_source(graph, input);
  NodeKind kind = source->kind == NODE_VALUE ? NODE_VALUE : NODE_VIEW;
  TRY(node_create(graph, kind, source->device, source->view.dtype, 0, NULL, result));
  Node *view = *result;
  view->view.layout = *layout;
  view->origin = source->origin;
  if (kind == NODE_VALUE) {
    view->view.storage = storage_retain(source->view.storage);
  } else {
    view->inputs[view->input_count++] = node_retain(source);
    view->depth = source->depth;
  }
  return STATUS_OK;
}

Status op_contiguous(Graph *graph, Node *input, Node **result) {
  if (!layout_is_contiguous(&input->view.layout))
    return op_copy(graph, input, input->view.dtype, result);
  *result = input;
  return STATUS_OK;
}

static Status infer_size(const Layout *from, const Layout *wanted, Layout *shape) {
  *shape = *wanted;
  int unknown = 0;
  while (unknown < shape->rank && shape->shape[unknown] != -1) unknown++;
  if (unknown < shape->rank) shape->shape[unknown] = 1;
  if (shape_check(shape->rank, shape->shape) == STATUS_OK) {
    int64_t count = layout_count(from), known = layout_count(shape);
    if (unknown == shape->rank && known == count) return STATUS_OK;
    if (unknown < shape->rank && known && count % known == 0) {
      shape->shape[unknown] = count / known;
      return STATUS_OK;
    }
  }
  return FAIL(STATUS_INVALID, "cannot give %s the shape %s", shape_text(from).text,
              shape_text(wanted).text);
}

Status op_reshape(Graph *graph, Node *input, const Layout *wanted, Node **result) {
  Layout shape, layout = input->view.layout;
  TRY(infer_size(&layout, wanted, &shape));
  if (!layout_reshape(&layout, shape.rank, shape.shape)) {
    TRY(op_copy(graph, input, input->view.dtype, &input));
    layout_init(&layout, shape.rank, shape.shape);
  }
  return op_view(graph, input, &layout, result);
}

static bool layout_has_zero_stride(const Layout *layout) {
  for (int d = 0; d < layout->rank; d++)
    if (layout->shape[d] > 1 && !layout->stride[d]) return true;
  return false;
}

Status check_writable(const Node *target) {
  const Layout *layout = &target->view.layout;
  if (target->view.storage && target->view.storage->loan.read_only)
    return FAIL(STATUS_INVALID, "cannot write to memory that the host lent for reading, or whose "
                                "elements overlap; clone it first");
  if (layout_repeats_elements(layout))
    return FAIL(STATUS_INVALID,
                "cannot write to the %s %s, whose elements share memory; clone it first",
                layout_has_zero_stride(layout) ? "expanded view" : "overlapping windows",
                shape_text(layout).text);
  return STATUS_OK;
}

Status broadcast_source(const Node *source, const Layout *shape, Layout *spread) {
  *spread = source->view.layout;
  while (spread->rank > shape->rank && spread->shape[0] == 1) layout_remove_dim(spread, 0);
  if (layout_expand(spread, shape->rank, shape->shape)) return STATUS_OK;
  return FAIL(STATUS_INVALID, "cannot broadcast %s to %s", shape_text(&source->view.layout).text,
              shape_text(shape).text);
}

Status op_write(Graph *graph, Node *target, Node *source) {
  const Layout *layout = &target->view.layout;
  DType dtype = target->view.dtype;
  TRY(check_same_device(target, source));
  TRY(check_writable(target));
  if (scatter_in_place(graph, target, source)) return STATUS_OK;
  Layout spread;
  TRY(broadcast_source(source, layout, &spread));
  if (spread.rank < source->view.layout.rank) TRY(op_view(graph, source, &spread, &source));
  if (source->kind == NODE_CONSTANT)
    TRY(number_check_fits(source->view.dtype, source->constant, dtype));

  // The copy gives the planner something to store first, should the source overlap the target.
  Node *inputs[3] = {NULL, target, NULL}, *write;
  TRY(op_convert(graph, source, target->device, dtype, &source->view.layout, &inputs[0]));
  const Capture *capture = graph_capture(graph);
  Storage *halt = capture ? capture_halt_flag(capture, graph, target) : NULL;
  if (halt)
    TRY(node_create_value(graph, &(View){.storage = storage_retain(halt), .dtype = DTYPE_BOOL},
                          &inputs[2]));
  return node_create_work(graph, NODE_WRITE, OP_STORE, target->device, dtype, layout, inputs,
                          halt ? 3 : 2, &write);
}
