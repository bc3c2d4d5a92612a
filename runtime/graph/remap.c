// flip, roll and pad. Each is a remap: elementwise work that reads its input at another place along
// one dimension, so a step can compute it on the way.
#include <inttypes.h>

#include "graph/ops.h"

Status op_coordinate(Graph *graph, const Node *tensor, int dim, int64_t length, Node **result) {
  Layout layout = {.rank = tensor->view.layout.rank - dim};
  for (int d = 0; d < layout.rank; d++) layout.shape[d] = 1;
  layout.shape[0] = length;
  layout.stride[0] = 1;
  return op_position(graph, tensor->device, &layout, result);
}

// `filling` is a tensor of no dimensions with BOUNDARY_FILL, and otherwise NULL.
static Status remap(Graph *graph, Node *input, Remap how, int64_t length, Node *filling,
                    Node **result) {
  Layout shape = input->view.layout;
  shape.shape[how.dim] = length;
  TRY(shape_check(shape.rank, shape.shape));
  Node *inputs[3] = {input, NULL, filling};
  TRY(op_coordinate(graph, input, how.dim, length, &inputs[1]));
  TRY(node_create_work(graph, NODE_MAP, OP_REMAP, input->device, input->view.dtype, &shape, inputs,
                       filling ? 3 : 2, result));
  (*result)->remap = how;
  return STATUS_OK;
}

Status op_remap(Graph *graph, Node *input, int dim, Boundary boundary, int64_t start,
                int64_t length, Node **result) {
  return remap(graph, input, (Remap){start, dim, boundary}, length, NULL, result);
}

static bool is_flip(const Node *node, int dim) {
  int64_t size = node->view.layout.shape[dim];
  return node->kind == NODE_MAP && node->op == OP_REMAP && node->remap.dim == dim &&
         node->remap.boundary == BOUNDARY_REFLECT && node->remap.start == 1 - size &&
         node->inputs[0]->view.layout.shape[dim] == size;
}

// Whether the node scans a flip, and nothing has come between or since that could write.
static bool scans_flip(const Graph *graph, const Node *node, int dim) {
  return node->kind == NODE_PRIMITIVE && node->primitive == PRIMITIVE_SCAN &&
         node->reduced_dims == 1U << dim && node->next == &graph->pending &&
         node->previous == node->inputs[0] && is_flip(node->inputs[0], dim);
}

Status op_flip(Graph *graph, Node *input, int dim, Node **result) {
  if (scans_flip(graph, input, dim)) { // between two flips, a scan runs the other way
    TRY(op_scan(graph, input->op, input->inputs[0]->inputs[0], dim, result));
    (*result)->runs_backward = !input->runs_backward;
    return STATUS_OK;
  }
  int64_t size = input->view.layout.shape[dim];
  return op_remap(graph, input, dim, BOUNDARY_REFLECT, 1 - size, size, result);
}

Status op_roll(Graph *graph, Node *input, int dim, int64_t shift, Node **result) {
  int64_t size = input->view.layout.shape[dim];
  int64_t start = size ? (size - shift % size) % size : 0;
  return op_remap(graph, input, dim, BOUNDARY_WRAP, start, size, result);
}

static Status check_padding(const Layout *layout, int dim, int64_t before, int64_t after) {
  const int64_t most = (int64_t)1 << 60, size = layout->shape[dim];
  if (before <= most && after <= most && before >= -size && after >= -size &&
      size + min_i64(before, 0) + min_i64(after, 0) >= 0)
    return STATUS_OK;
  return FAIL(STATUS_INVALID, "cannot pad dimension %d of %s by %" PRId64 " and %" PRId64, dim + 1,
              shape_text(layout).text, before, after);
}

// Takes off the elements that negative amounts stand for, and leaves those 0.
static Status crop(Graph *graph, Node **input, int dim, int64_t *before, int64_t *after) {
  if (*before >= 0 && *after >= 0) return STATUS_OK;
  Layout layout = (*input)->view.layout;
  int64_t first = max_i64(-*before, 0);
  layout_narrow(&layout, dim, first, layout.shape[dim] - first + min_i64(*after, 0));
  *before = max_i64(*before, 0);
  *after = max_i64(*after, 0);
  return op_view(graph, *input, &layout, input);
}

Status op_pad(Graph *graph, Node *input, int dim, int64_t before, int64_t after, Boundary boundary,
              Node **result) {
  TRY(check_padding(&input->view.layout, dim, before, after));
  if (boundary == BOUNDARY_WRAP) TRY(crop(graph, &input, dim, &before, &after));
  const Layout *layout = &input->view.layout;
  int64_t size = layout->shape[dim], widest = max_i64(before, after);
  int64_t most = boundary == BOUNDARY_WRAP      ? size
                 : boundary == BOUNDARY_REFLECT ? size - 1
                 : size                         ? widest
                                                : 0;
  if (widest > max_i64(most, 0))
    return FAIL(STATUS_INVALID,
                "in this mode, dimension %d of %s can be padded by at most %" PRId64
                ", not %" PRId64,
                dim + 1, shape_text(layout).text, max_i64(most, 0), widest);
  return op_remap(graph, input, dim, boundary, -before, before + size + after, result);
}

Status op_pad_with(Graph *graph, Node *input, int dim, int64_t before, int64_t after, Node *value,
                   Node **result) {
  TRY(check_padding(&input->view.layout, dim, before, after));
  TRY(crop(graph, &input, dim, &before, &after));
  Layout shape = input->view.layout;
  int64_t size = shape.shape[dim], length = shape.shape[dim] += before + after;
  if (!size) return op_full(graph, input->device, input->view.dtype, &shape, value, result);
  TRY(op_full(graph, input->device, input->view.dtype, &(Layout){0}, value, &value));
  return remap(graph, input, (Remap){-before, dim, BOUNDARY_FILL}, length, value, result);
}
