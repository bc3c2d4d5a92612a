#include "core/sort.h"

#include <math.h>
#include <string.h>

static KeyOrder key_order(DType dtype, bool descending) {
  const DTypeInfo *info = &DTYPE_INFO[dtype];
  uint64_t top = (uint64_t)1 << (8 * info->size - 1);
  KeyOrder order = {.flip = descending ? 2 * top - 1 : 0};
  if (info->kind == KIND_SIGNED || info->kind == KIND_FLOAT) order.sign = top;
  if (info->kind != KIND_FLOAT) return order;
  // A format with no infinity keeps only its last pattern for NaN.
  uint64_t infinity = top - ((uint64_t)1 << (info->digits - 1));
  order.largest = isinf(element_to_float(dtype, &infinity)) ? infinity : top - 2;
  return order;
}

SortProblem sort_problem(const Command *command) {
  const WholeTensors *whole = command->attributes;
  SortAttributes sort;
  memcpy(&sort, whole->attribute_words, sizeof sort);
  const TensorForm *input = &whole->tensors[SORT_INPUT];
  const Layout *result =
      &whole->tensors[whole->tensors[SORT_VALUES].is_given ? SORT_VALUES : SORT_INDICES].layout;
  SortProblem problem = {.rows.count = 1,
                         .length = input->layout.shape[sort.dim],
                         .kept = sort.kept,
                         .element_size = (int)dtype_size(input->dtype),
                         .order = key_order(input->dtype, sort.descending)};
  for (int d = 0; d < result->rank; d++) {
    Offsets stride = {{input->layout.stride[d], result->stride[d]}};
    if (d == sort.dim)
      problem.along = stride;
    else
      nest_add(&problem.rows, result->shape[d], stride);
  }
  return problem;
}
