// Indexing by tensors.
#include "graph/ops.h"

Status check_ids(const Node *input, const Node *ids) {
  TRY(check_same_device(input, ids));
  if (dtype_is_integer(ids->view.dtype)) return STATUS_OK;
  return FAIL(STATUS_INVALID, "indices must be integers, not %s; %s", dtype_name(ids->view.dtype),
              ids->view.dtype == DTYPE_BOOL ? "for a mask use lf.where"
                                            : "make them with {dtype = \"i64\"}");
}

// A lookup by both the query and the key, in attention's score function, is too large to store. It
// is computed on the way, like elementwise work.
static bool is_lazy(const Graph *graph, const Layout *ids) {
  int long_dims = 0;
  for (int d = 0; d < ids->rank; d++) long_dims += ids->shape[d] > 1;
  return graph->is_rescoring && long_dims > 1;
}

// `first` has the result's shape, and addresses the element that index 1 would pick.
static Status gather(Graph *graph, Node *input, int dim, Node *ids, const Layout *first,
                     Node **result) {
  const Layout *layout = &input->view.layout;
  TRY(shape_check(first->rank, first->shape));
  if (layout->shape[dim] == 0 && layout_count(first))
    return FAIL(STATUS_INVALID, "every index is out of range for dimension %d of %s", dim + 1,
                shape_text(layout).text);
  // The whole input is listed too, since any part of it may be read.
  Node *inputs[3] = {ids, NULL, input};
  TRY(op_view(graph, input, first, &inputs[1]));
  NodeKind kind = is_lazy(graph, &ids->view.layout) ? NODE_MAP : NODE_CHECKED;
  TRY(node_create_work(graph, kind, OP_GATHER, input->device, input->view.dtype, first, inputs, 3,
                       result));
  (*result)->gather.size = layout->shape[dim];
  (*result)->gather.stride = layout->stride[dim];
  return STATUS_OK;
}

Status index_layout(const Layout *input, int dim, const Layout *ids, Layout *first) {
  *first = *input;
  layout_remove_dim(first, dim);
  for (int d = 0; d < ids->rank; d++) {
    TRY(layout_insert_dim(first, dim + d));
    first->shape[dim + d] = ids->shape[d];
    first->stride[dim + d] = 0;
  }
  return STATUS_OK;
}

Status op_index(Graph *graph, Node *input, int dim, Node *ids, Node **result) {
  TRY(check_ids(input, ids));
  Layout first, spread = ids->view.layout;
  TRY(index_layout(&input->view.layout, dim, &spread, &first));
  while (dim + spread.rank < first.rank) TRY(layout_insert_dim(&spread, spread.rank));
  TRY(op_view(graph, ids, &spread, &ids));
  return gather(graph, input, dim, ids, &first, result);
}

Status check_ids_fit(const Layout *input, int dim, const Layout *ids) {
  bool fits = ids->rank == input->rank;
  for (int d = 0; fits && d < input->rank; d++) fits = d == dim || ids->shape[d] <= input->shape[d];
  if (fits) return STATUS_OK;
  return FAIL(STATUS_INVALID,
              "indices %s do not fit %s: they need as many dimensions, and only "
              "dimension %d may be larger",
              shape_text(ids).text, shape_text(input).text, dim + 1);
}

Status op_gather(Graph *graph, Node *input, int dim, Node *ids, Node **result) {
  TRY(check_ids(input, ids));
  Layout first = input->view.layout;
  TRY(check_ids_fit(&first, dim, &ids->view.layout));
  for (int d = 0; d < first.rank; d++) first.shape[d] = ids->view.layout.shape[d];
  first.stride[dim] = 0;
  return gather(graph, input, dim, ids, &first, result);
}
