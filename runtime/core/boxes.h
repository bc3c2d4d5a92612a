// Reductions in a product's step. Such a step keeps the product's shape, and its rows are boxes:
// the points that `box` covers along each dimension. The first box starts at 0, and the boxes
// divide the shape, unless they are the parts of core/box_split.h, whose last may be cut short.
//
// The operands of per_row instructions have strides over the grid of boxes. One that also feeds
// work at each point, and not by way of a reduction's result, varies only where the box is 1.
#pragma once
#include "core/step.h"

static inline int64_t boxes_along(const Step *step, int d) {
  return divide_up(step->shape[d], step->box[d]);
}
static inline int64_t box_points(const Step *step) { return product_of(step->box, step->rank); }
bool step_stores_points(const Step *step);

// Makes it the reduce step that has its boxes for rows. They must divide its shape, and its program
// must have no OP_PRODUCT.
void step_unfold_boxes(Step *step, uint64_t per_row_operands);
// The reduce step that finishes a step with boxes, whose bare product has been written to `sums`.
void step_init_box_reduction(Step *step, const Step *product, const Operand *sums);
// The step that only writes the product to `sums`.
void step_init_bare(Step *step, const Step *product, const Operand *sums);
