// Views, which share their input's memory.
#include <inttypes.h>

#include "bind/exports.h"

// Turns the layout of argument 1 into that of its view.
typedef void (*LayoutChange)(const Call *call, Layout *layout);

static void transpose(const Call *call, Layout *layout) {
  if (!lua_isnil(call->L, 2) || !lua_isnil(call->L, 3)) {
    int first = dim_argument(call, 2, layout, 0);
    layout_transpose(layout, first, dim_argument(call, 3, layout, 0));
  } else if (layout->rank >= 2) {
    layout_transpose(layout, layout->rank - 2, layout->rank - 1);
  }
}

static void permute(const Call *call, Layout *layout) {
  Layout given = sizes_argument(call, 2, "the order");
  int order[MAX_RANK];
  unsigned seen = 0;
  for (int d = 0; d < given.rank; d++) {
    lua_pushinteger(call->L, given.shape[d]);
    order[d] = dim_argument(call, -1, layout, 0);
    lua_pop(call->L, 1);
    seen |= 1U << order[d];
  }
  if (given.rank != layout->rank || __builtin_popcount(seen) != layout->rank)
    raise_error(call, "the order %s must name each dimension of %s once", shape_text(&given).text,
                shape_text(layout).text);
  layout_permute(layout, order);
}

static void narrow(const Call *call, Layout *layout) {
  int dim = dim_argument(call, 2, layout, 0);
  int64_t size = layout->shape[dim], count = integer_argument(call, 4, "the count");
  bool is_empty_at_end = count == 0 && integer_argument(call, 3, "an index") == size + 1;
  int64_t first = is_empty_at_end ? size : index_argument(call, 3, layout, dim);
  if (count < 0 || count > size - first)
    raise_error(
        call, "%" PRId64 " elements from index %" PRId64 " are out of range for dimension %d of %s",
        count, first + 1, dim + 1, shape_text(layout).text);
  layout_narrow(layout, dim, first, count);
}

static void select_one(const Call *call, Layout *layout) {
  int dim = dim_argument(call, 2, layout, 0);
  layout_narrow(layout, dim, index_argument(call, 3, layout, dim), 1);
  layout_remove_dim(layout, dim);
}

static void expand(const Call *call, Layout *layout) {
  Layout shape = sizes_argument(call, 2, "the shape");
  for (int d = shape.rank - 1, own = layout->rank - 1; d >= 0 && own >= 0; d--, own--)
    if (shape.shape[d] == -1) shape.shape[d] = layout->shape[own];
  check(call, shape_check(shape.rank, shape.shape));
  if (!layout_expand(layout, shape.rank, shape.shape))
    raise_error(call, "cannot expand %s to %s: only sizes of 1 can grow", shape_text(layout).text,
                shape_text(&shape).text);
}

static void squeeze(const Call *call, Layout *layout) {
  int only = lua_isnil(call->L, 2) ? -1 : dim_argument(call, 2, layout, layout->rank == 0);
  for (int d = layout->rank - 1; d >= 0; d--)
    if (layout->shape[d] == 1 && (only < 0 || d == only)) layout_remove_dim(layout, d);
}

static void unsqueeze(const Call *call, Layout *layout) {
  check(call, layout_insert_dim(layout, dim_argument(call, 2, layout, 1)));
}

static void unfold(const Call *call, Layout *layout) {
  int dim = dim_argument(call, 2, layout, 0);
  int64_t size = integer_argument(call, 3, "the size"),
          step = integer_argument(call, 4, "the step");
  if (size < 0 || size > layout->shape[dim] || step < 1)
    raise_error(call,
                "cannot take windows of %" PRId64 ", in steps of %" PRId64
                ", along dimension %d of %s",
                size, step, dim + 1, shape_text(layout).text);
  check(call, layout_insert_dim(layout, layout->rank));
  layout->shape[layout->rank - 1] = size;
  layout->stride[layout->rank - 1] = layout->stride[dim];
  layout->shape[dim] -= size - 1;
  layout_step(layout, dim, step);
  check(call, shape_check(layout->rank, layout->shape));
}

static Status view(const Call *call, LayoutChange change, Node **result) {
  Node *input = tensor_argument(call, 1);
  Layout layout = input->view.layout;
  change(call, &layout);
  return op_view(call->graph, input, &layout, result);
}

static Status transposed(const Call *call, Node **result) { return view(call, transpose, result); }
static Status permuted(const Call *call, Node **result) { return view(call, permute, result); }
static Status narrowed(const Call *call, Node **result) { return view(call, narrow, result); }
static Status selected(const Call *call, Node **result) { return view(call, select_one, result); }
static Status expanded(const Call *call, Node **result) { return view(call, expand, result); }
static Status unfolded(const Call *call, Node **result) { return view(call, unfold, result); }
static Status squeezed(const Call *call, Node **result) { return view(call, squeeze, result); }
static Status unsqueezed(const Call *call, Node **result) { return view(call, unsqueeze, result); }

static Status reshaped(const Call *call, Node **result) {
  Node *input = tensor_argument(call, 1);
  Layout shape = sizes_argument(call, 2, "the shape");
  return op_reshape(call->graph, input, &shape, result);
}

const Export VIEW_METHODS[] = {
    {.name = "t", .operation = transposed, .arity = 3},
    {.name = "transpose", .operation = transposed, .arity = 3},
    {.name = "permute", .operation = permuted, .arity = 2},
    {.name = "reshape", .operation = reshaped, .arity = 2},
    {.name = "narrow", .operation = narrowed, .arity = 4},
    {.name = "select", .operation = selected, .arity = 3},
    {.name = "expand", .operation = expanded, .arity = 2},
    {.name = "unfold", .operation = unfolded, .arity = 4},
    {.name = "squeeze", .operation = squeezed, .arity = 2},
    {.name = "unsqueeze", .operation = unsqueezed, .arity = 2},
    {0},
};
