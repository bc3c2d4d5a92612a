// Strided views of storage.
#pragma once
#include "core/dtype.h"
#include "core/numbers.h"
#include "core/storage.h"

enum { MAX_RANK = 8 };

// Where a tensor's elements lie. Dimensions count from 0 here; strides and the offset count
// elements. Strides are never negative.
typedef struct {
  int rank;
  int64_t offset;
  int64_t shape[MAX_RANK], stride[MAX_RANK];
} Layout;

typedef struct {
  Storage *storage;
  DType dtype;
  Layout layout;
} View;

// A row-major layout, for a shape that has passed shape_check.
static inline void layout_init(Layout *layout, int rank, const int64_t *shape) {
  layout->rank = rank;
  layout->offset = 0;
  int64_t stride = 1;
  for (int d = rank - 1; d >= 0; d--) {
    layout->shape[d] = shape[d];
    layout->stride[d] = stride;
    stride *= max_i64(shape[d], 1);
  }
}
// Refuses negative sizes, and shapes whose size in bytes could overflow.
Status shape_check(int rank, const int64_t *shape);

static inline int64_t layout_count(const Layout *layout) {
  return product_of(layout->shape, layout->rank);
}
// How many elements lie from the first to the last.
int64_t layout_span(const Layout *layout);
bool layout_is_contiguous(const Layout *layout);
static inline bool layout_same_shape(const Layout *a, const Layout *b) {
  if (a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++)
    if (a->shape[d] != b->shape[d]) return false;
  return true;
}
// Whether two coordinates may name one element, as in an expanded or an unfolded view.
bool layout_repeats_elements(const Layout *layout);

// These change a layout in place. The caller has checked dimensions and ranges.
void layout_permute(Layout *layout, const int *order);
void layout_transpose(Layout *layout, int first, int second);
void layout_narrow(Layout *layout, int dim, int64_t first, int64_t count);
// Keeps the first element, and each `step` further on.
void layout_step(Layout *layout, int dim, int64_t step);
void layout_remove_dim(Layout *layout, int dim);
Status layout_insert_dim(Layout *layout, int dim);
// These two leave the layout alone and return false if strides cannot express the change.
bool layout_expand(Layout *layout, int rank, const int64_t *shape);
bool layout_reshape(Layout *layout, int rank, const int64_t *shape);

// "[2, 3]", for messages: FAIL(..., "%s", shape_text(layout).text).
typedef struct {
  char text[MAX_RANK * 22 + 3];
} ShapeText;
ShapeText sizes_text(int rank, const int64_t *shape);
static inline ShapeText shape_text(const Layout *layout) {
  return sizes_text(layout->rank, layout->shape);
}

// A contiguous, uninitialised tensor. The caller releases view->storage.
Status view_allocate(Device *device, DType dtype, int rank, const int64_t *shape, View *view);
static inline char *view_data(const View *view) {
  return (char *)view->storage->data + view->layout.offset * (int64_t)dtype_size(view->dtype);
}
// The addresses from `low` up to `high`.
typedef struct {
  uintptr_t low, high;
} Span;
static inline bool spans_overlap(Span a, Span b) {
  return a.low < b.high && b.low < a.high && a.low != a.high && b.low != b.high;
}
// From the first element of a layout over memory that starts at `base`, to the end of the last.
Span layout_span_from(uintptr_t base, DType dtype, const Layout *layout);
static inline Span view_span(const View *view) {
  return layout_span_from((uintptr_t)view->storage->data, view->dtype, &view->layout);
}
// Whether the two views' ranges of addresses meet.
bool views_overlap(const View *a, const View *b);
