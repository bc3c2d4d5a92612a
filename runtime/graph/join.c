// cat and stack. A few parts that are cheap to read become elementwise work, which chooses among
// them. Otherwise each part is a write, so that inside a fused function it is computed in its
// place.
#include "graph/ops.h"

enum { MOST_LAZY_PARTS = 4, EPILOGUE_SEARCH_DEPTH = 4 };

// Whether the step of a matmul or the like could store the part where it belongs.
static bool ends_primitive(Graph *graph, Node *part, int depth) {
  const Node *source = node_source(graph, part);
  if (!node_is_pending(source) || node_count(source) != node_count(part)) return false;
  if (source->kind == NODE_PRIMITIVE) return true;
  for (int i = 0; i < source->input_count && depth && source->op != OP_REMAP; i++)
    if (node_count(source->inputs[i]) == node_count(source) &&
        ends_primitive(graph, source->inputs[i], depth - 1))
      return true;
  return false;
}

Status join_start(Join *join, const Node *first, int dim, bool stacks, bool may_have_reader) {
  *join = (Join){.first = first,
                 .dim = dim,
                 .stacks = stacks,
                 .is_lazy = may_have_reader,
                 .shape = first->view.layout};
  join->dtype = first->view.dtype;
  if (stacks) TRY(layout_insert_dim(&join->shape, dim));
  join->shape.shape[dim] = 0;
  return STATUS_OK;
}

Status join_measure(Graph *graph, Join *join, Node *part, int64_t number) {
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
  join->is_lazy = join->is_lazy && number <= MOST_LAZY_PARTS && length &&
                  !ends_primitive(graph, part, EPILOGUE_SEARCH_DEPTH);
  join->shape.shape[join->dim] += length;
  return shape_check(join->shape.rank, join->shape.shape);
}

static Status place_lazily(Graph *graph, Join *join, Node *part) {
  Layout layout = part->view.layout;
  int dim = join->dim;
  int64_t first = join->placed, length = join->shape.shape[dim];
  if (join->stacks) {
    TRY(layout_insert_dim(&layout, dim));
    TRY(op_view(graph, part, &layout, &part));
  }
  if (part->view.dtype != join->dtype) TRY(op_copy(graph, part, join->dtype, &part));
  TRY(op_remap(graph, part, dim, BOUNDARY_CLAMP, -first, length, &part));
  join->placed += layout.shape[dim];
  Node *choices[3] = {NULL, join->result, part}, *edge;
  join->result = part;
  if (!first) return STATUS_OK;
  TRY(op_coordinate(graph, part, dim, length, &choices[0]));
  TRY(op_integer_constant(graph, first, &edge));
  TRY(op_binary(graph, OP_LT, choices[0], edge, &choices[0]));
  return op_elementwise(graph, OP_WHERE, choices, &join->result);
}

Status join_place(Graph *graph, Join *join, Node *part) {
  if (join->is_lazy) return place_lazily(graph, join, part);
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
