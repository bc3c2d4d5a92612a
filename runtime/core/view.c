#include "core/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

Status shape_check(int rank, const int64_t *shape) {
  if (rank > MAX_RANK)
    return FAIL(STATUS_INVALID, "a tensor has at most %d dimensions, not %d", MAX_RANK, rank);
  int64_t bound = 64; // leaves room for the widest element, and for rounding a size up
  for (int d = 0; d < rank; d++) {
    if (shape[d] < 0)
      return FAIL(STATUS_INVALID, "the shape %s has a negative size", sizes_text(rank, shape).text);
    if (__builtin_mul_overflow(bound, max_i64(shape[d], 1), &bound))
      return FAIL(STATUS_INVALID, "the shape %s is too large: its size overflows",
                  sizes_text(rank, shape).text);
  }
  return STATUS_OK;
}

bool layout_is_contiguous(const Layout *layout) {
  int64_t expected = 1;
  for (int d = layout->rank - 1; d >= 0; d--) {
    if (layout->shape[d] != 1 && layout->stride[d] != expected) return layout_count(layout) == 0;
    expected *= layout->shape[d];
  }
  return true;
}

// None do if each dimension steps past all that those with shorter steps reach.
bool layout_repeats_elements(const Layout *layout) {
  for (int d = 0; d < layout->rank; d++) {
    int64_t reach = 0;
    for (int other = 0; other < layout->rank; other++)
      if (other != d && layout->stride[other] <= layout->stride[d])
        reach += (layout->shape[other] - 1) * layout->stride[other];
    if (layout->shape[d] > 1 && layout->stride[d] <= reach) return layout_count(layout) > 0;
  }
  return false;
}

void layout_permute(Layout *layout, const int *order) {
  Layout before = *layout;
  for (int d = 0; d < layout->rank; d++) {
    layout->shape[d] = before.shape[order[d]];
    layout->stride[d] = before.stride[order[d]];
  }
}

void layout_transpose(Layout *layout, int first, int second) {
  int64_t size = layout->shape[first], stride = layout->stride[first];
  layout->shape[first] = layout->shape[second];
  layout->stride[first] = layout->stride[second];
  layout->shape[second] = size;
  layout->stride[second] = stride;
}

void layout_narrow(Layout *layout, int dim, int64_t first, int64_t count) {
  if (count) layout->offset += first * layout->stride[dim];
  layout->shape[dim] = count;
}

void layout_step(Layout *layout, int dim, int64_t step) {
  if (layout->shape[dim]) layout->shape[dim] = (layout->shape[dim] - 1) / step + 1;
  if (layout->shape[dim] > 1) layout->stride[dim] *= step;
}

void layout_remove_dim(Layout *layout, int dim) {
  for (int d = dim; d + 1 < layout->rank; d++) layout_transpose(layout, d, d + 1);
  layout->rank--;
}

Status layout_insert_dim(Layout *layout, int dim) {
  if (layout->rank == MAX_RANK) return shape_check(MAX_RANK + 1, layout->shape);
  int last = layout->rank++;
  layout->shape[last] = 1;
  layout->stride[last] = dim < last ? layout->stride[dim] * layout->shape[dim] : 1;
  for (int d = last; d > dim; d--) layout_transpose(layout, d, d - 1);
  return STATUS_OK;
}

bool layout_expand(Layout *layout, int rank, const int64_t *shape) {
  int added = rank - layout->rank;
  if (added < 0) return false;
  for (int d = 0; d < layout->rank; d++)
    if (layout->shape[d] != shape[d + added] && layout->shape[d] != 1) return false;
  for (int d = rank - 1; d >= 0; d--) {
    bool kept = d >= added && layout->shape[d - added] == shape[d];
    layout->stride[d] = kept ? layout->stride[d - added] : 0;
    layout->shape[d] = shape[d];
  }
  layout->rank = rank;
  return true;
}

// From the right, each new dimension takes its share of a run of old ones that are evenly spaced.
bool layout_reshape(Layout *layout, int rank, const int64_t *shape) {
  Layout result;
  layout_init(&result, rank, shape);
  result.offset = layout->offset;
  int old = layout_count(layout) ? layout->rank : 0;
  int64_t run = 1, stride = 1;
  for (int d = old ? rank - 1 : -1; d >= 0; d--) {
    while (run % shape[d]) {
      if (layout->shape[--old] == 1) continue;
      if (run == 1)
        stride = layout->stride[old];
      else if (layout->stride[old] != run * stride)
        return false;
      run *= layout->shape[old];
    }
    result.stride[d] = stride;
    stride *= shape[d];
    run /= shape[d];
  }
  *layout = result;
  return true;
}

ShapeText sizes_text(int rank, const int64_t *shape) {
  ShapeText result = {"["};
  char *end = result.text + 1;
  for (int d = 0; d < rank; d++) end += sprintf(end, "%s%" PRId64, d ? ", " : "", shape[d]);
  memcpy(end, "]", 2);
  return result;
}

Status view_allocate(Device *device, DType dtype, int rank, const int64_t *shape, View *view) {
  TRY(shape_check(rank, shape));
  view->dtype = dtype;
  layout_init(&view->layout, rank, shape);
  size_t bytes = (size_t)layout_count(&view->layout) * dtype_size(dtype);
  return storage_allocate(device, bytes, &view->storage);
}

int64_t layout_span(const Layout *layout) {
  int64_t span = 1;
  for (int d = 0; d < layout->rank; d++) span += (layout->shape[d] - 1) * layout->stride[d];
  return layout_count(layout) ? span : 0;
}

Span layout_span_from(uintptr_t base, DType dtype, const Layout *layout) {
  uintptr_t low = base + (uintptr_t)layout->offset * dtype_size(dtype);
  return (Span){low, low + (uintptr_t)layout_span(layout) * dtype_size(dtype)};
}

bool views_overlap(const View *a, const View *b) {
  return a->storage->device == b->storage->device && spans_overlap(view_span(a), view_span(b));
}
