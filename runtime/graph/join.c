// cat and stack. Each part is a write, so inside a fused function it is computed in its place.
#include "graph/ops.h"

Status join_start(Join *join, const Node *first, int dim, bool stacks) {
  *join = (Join){.first = first, .dim = dim, .stacks = stacks, .shape = first->view.layout};
  join->dtype = first->view.dtype;
  if (stacks) TRY(layout_insert_dim(&join->shape, dim));
  join->shape.shape[dim] = 0;
  return STATUS_OK;
}

Status join_measure(Join *join, const Node *part, int64_t number) {
  const Layout *first = &join->first->view.layout;
  Layout layout = part->view.layout;
  TRY(check_same_device(join->first, part));
  int64_t length = 1;
  if (!join->stacks && layout.rank == first->rank) {
    length = layout.shape[join->dim];
    layout.shape[join->dim] = first->shape[join->dim];
  }
  if (!layout_same_shape(&layout, first)) {
    set_failure_message("entry %lld is %s and entry 1 is %s", (long long)number,
                        shape_text(&part->view.layout).text, shape_text(first).text);
    return join->stacks ? FAIL(STATUS_INVALID, "%s; they must be alike", failure_message())
                        : FAIL(STATUS_INVALID, "%s; only dimension %d may differ",
                               failure_message(), join->dim + 1);
  }
  join->dtype = dtype_promote(join->dtype, part->view.dtype);
  join->shape.shape[join->dim] += length;
  return shape_check(join->shape.rank, join->shape.shape);
}

Status join_place(Graph *graph, Join *join, Node *part) {
  if (!join->result) TRY(op_reserve(graph, part->device, join->dtype, &join->shape, &join->result));
  int64_t length = join->stacks ? 1 : part->view.layout.shape[join->dim];
  Layout layout = join->result->view.layout;
  layout_narrow(&layout, join->dim, join->placed, length);
  if (join->stacks) layout_remove_dim(&layout, join->dim);
  join->placed += length;
  Node *target;
  TRY(op_view(graph, join->result, &layout, &target));
  return op_write(graph, target, part);
}
