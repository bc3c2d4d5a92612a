// A product of a few rows with weights that are computed on the way, such as 8-bit ones that are
// cast and scaled. A matmul would have them written out first, and moving them is all its cost. So
// each row becomes a sum of products, which fuses with whatever work the weights need.
#include "graph/addressing.h"
#include "graph/ops.h"
#include "graph/planner.h"

enum { MOST_ROWS = STEP_MAX_REDUCTIONS, MOST_COST = HEAVY_COST, MOST_NODES = 24 };

// The pending work on a factor.
typedef struct {
  int64_t count;       // of the factor's source
  int nodes, cost;     // the latter for each element
  const Node *largest; // of the tensors that it starts from
  int edge_count;
  int64_t edges[MAX_RANK]; // the strides that it has, in the shapes that it passes through
} Recipe;

static void note_edges(Recipe *recipe, const Layout *layout) {
  for (int d = 0; d < layout->rank; d++) {
    int at = 0;
    while (at < recipe->edge_count && recipe->edges[at] != layout->stride[d]) at++;
    if (at == recipe->edge_count && at < MAX_RANK)
      recipe->edges[recipe->edge_count++] = layout->stride[d];
  }
}

// False if the work is too much to repeat for each product that reads it.
static bool read_recipe(Graph *graph, Node *node, Recipe *recipe) {
  if (node->kind == NODE_CONSTANT || node->kind == NODE_POSITION) return true;
  const Node *source = node_source(graph, node);
  if (source->kind != NODE_MAP) {
    if (!recipe->largest || node_count(source) > node_count(recipe->largest))
      recipe->largest = source;
    return true;
  }
  if (node_count(source) == recipe->count) {
    note_edges(recipe, &source->view.layout);
    recipe->cost += source->op == OP_CAST ? 0 : OP_INFO[source->op].cost;
  }
  if (++recipe->nodes > MOST_NODES || recipe->cost > MOST_COST || op_is_random(source->op))
    return false;
  for (int i = 0; i < source->input_count; i++)
    if (!read_recipe(graph, source->inputs[i], recipe)) return false;
  return true;
}

// Cuts dimension d of a layout at each edge inside it, so that a scale for each group of weights
// can be followed by strides alone.
static void split_at_edges(Layout *layout, int d, const Recipe *recipe) {
  for (int i = 0; i < recipe->edge_count && layout->rank < MAX_RANK; i++) {
    int64_t size = layout->shape[d], stride = layout->stride[d], edge = recipe->edges[i];
    if (!stride || edge <= stride || edge >= stride * size || edge % stride || size * stride % edge)
      continue;
    layout_insert_dim(layout, d);
    layout->shape[d] = size * stride / edge, layout->stride[d] = edge;
    layout->shape[d + 1] = edge / stride;
    split_at_edges(layout, d + 1, recipe);
    split_at_edges(layout, d, recipe);
    return;
  }
}

static bool suits(Graph *graph, Node *rows, Node *weights, int64_t k, Recipe *recipe) {
  const Node *source = node_source(graph, weights);
  if (source->kind != NODE_MAP || source->requested || weights->view.layout.rank != 2 || k < 2 ||
      node_count(rows) > MOST_ROWS * k || node_count(rows) >= node_count(weights) ||
      !node_count(rows))
    return false;
  *recipe = (Recipe){.count = node_count(source)};
  return read_recipe(graph, weights, recipe) && recipe->largest &&
         recipe->largest->kind == NODE_VALUE && dtype_size(recipe->largest->view.dtype) <= 2;
}

// An input of the work that `weights` is a view of, seen through the same view. NULL if strides
// cannot express that.
static Status input_in_view(Graph *graph, const Node *weights, const Node *work, int i,
                            Node **result) {
  *result = work->inputs[i];
  if ((*result)->kind == NODE_CONSTANT) return STATUS_OK;
  Layout layout = weights->view.layout;
  Addressing own = {.offset = layout.offset, .stride = {layout.stride[0], layout.stride[1]}}, inner;
  if ((*result)->kind == NODE_POSITION ||
      !addressing_follow(&own, &layout, &work->view.layout, &(*result)->view.layout, &inner)) {
    *result = NULL;
    return STATUS_OK;
  }
  layout.offset = inner.offset;
  layout.stride[0] = inner.stride[0], layout.stride[1] = inner.stride[1];
  return op_view(graph, *result, &layout, result);
}

// Takes out of [n, k] weights a last factor that is the same along k, to be applied to the n sums.
// At a byte a weight, a GPU has time for only a few instructions on each.
static Status factor_out_scale(Graph *graph, Node **weights, Node **scale) {
  const Node *work = node_source(graph, *weights);
  *scale = NULL;
  if (work->op != OP_MUL || work->rounds) return STATUS_OK;
  Node *factors[2];
  for (int i = 0; i < 2; i++) TRY(input_in_view(graph, *weights, work, i, &factors[i]));
  for (int i = 0; i < 2 && factors[0] && factors[1]; i++) {
    Layout layout = factors[i]->view.layout;
    if ((layout.rank && layout.stride[1]) || !factors[!i]->view.layout.rank) continue;
    *weights = factors[!i], *scale = factors[i];
    if (!layout.rank) return STATUS_OK;
    layout_remove_dim(&layout, 1);
    return op_view(graph, *scale, &layout, scale);
  }
  return STATUS_OK;
}

static Status stack(Graph *graph, Node *const *parts, int count, int dim, Node **result) {
  Join join;
  TRY(join_start(&join, parts[0], dim, true, false));
  for (int i = 0; i < count; i++) TRY(join_measure(graph, &join, parts[i], i + 1));
  for (int i = 0; i < count; i++) TRY(join_place(graph, &join, parts[i]));
  *result = join.result;
  return STATUS_OK;
}

// `rows` is [m, k] and `weights` [n, k]. The sums are joined along `dim`.
static Status sum_products(Graph *graph, Node *rows, Node *weights, const Recipe *recipe, int dim,
                           Node **result) {
  const int64_t m = rows->view.layout.shape[0], n = weights->view.layout.shape[0];
  const DType dtype = rows->view.dtype;
  graph_request(graph, rows, NEED_EXACT); // or it would be computed again for each output
  Node *scale = NULL;
  if (dtype_size(recipe->largest->view.dtype) == 1) TRY(factor_out_scale(graph, &weights, &scale));
  Layout split = weights->view.layout, row = {0};
  split_at_edges(&split, 1, recipe);
  row.rank = split.rank - 1;
  for (int64_t d = row.rank - 1, stride = rows->view.layout.stride[1]; d >= 0; d--) {
    row.shape[d] = split.shape[d + 1], row.stride[d] = stride;
    stride *= row.shape[d];
  }
  split_at_edges(&split, 0, recipe);
  TRY(op_view(graph, weights, &split, &weights));

  const unsigned along_k = ((1U << row.rank) - 1) << (split.rank - row.rank);
  Node *sums[MOST_ROWS] = {rows};
  for (int i = 0; i < m; i++) {
    row.offset = rows->view.layout.offset + i * rows->view.layout.stride[0];
    TRY(op_view(graph, rows, &row, &sums[i]));
    TRY(op_binary(graph, OP_MUL, weights, sums[i], &sums[i]));
    TRY(op_reduce(graph, OP_SUM, sums[i], along_k, false, &sums[i]));
    TRY(op_reshape(graph, sums[i], &(Layout){.rank = 1, .shape = {n}}, &sums[i]));
    if (scale) TRY(op_binary(graph, OP_MUL, sums[i], scale, &sums[i]));
    if (m > 1) TRY(op_copy(graph, sums[i], dtype_compute(dtype), &sums[i]));
  }
  *result = sums[0];
  if (m > 1) TRY(stack(graph, sums, (int)m, dim, result));
  if ((*result)->view.dtype == dtype) return STATUS_OK;
  return op_convert(graph, *result, rows->device, dtype, &(*result)->view.layout, result);
}

static Status transposed(Graph *graph, Node *matrix, Node **result) {
  Layout layout = matrix->view.layout;
  layout_transpose(&layout, 0, 1);
  return op_view(graph, matrix, &layout, result);
}

Status op_thin_product(Graph *graph, Node *a, Node *b, const Layout *shape, Node **result) {
  const int64_t k = a->view.layout.shape[a->view.layout.rank - 1];
  Recipe recipe;
  *result = NULL;
  if (suits(graph, a, b, k, &recipe)) {
    TRY(op_reshape(graph, a, &(Layout){.rank = 2, .shape = {-1, k}}, &a));
    TRY(transposed(graph, b, &b));
    TRY(sum_products(graph, a, b, &recipe, 0, result));
  } else if (b->view.layout.rank == 2 && suits(graph, b, a, k, &recipe)) {
    TRY(transposed(graph, b, &b));
    TRY(sum_products(graph, b, a, &recipe, 1, result));
  }
  return *result ? op_reshape(graph, *result, shape, result) : STATUS_OK;
}
