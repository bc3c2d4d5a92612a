#include "core/boxes.h"

bool step_stores_points(const Step *step) {
  for (const Instruction *at = &step->program.code[step->program.length - 1]; at->op == OP_STORE;
       at--)
    if (!at->per_row) return true;
  return false;
}

void step_unfold_boxes(Step *step, uint64_t per_row_operands) {
  const Step boxed = *step;
  unsigned reduced_dims = 0;
  step->program.primitive = PRIMITIVE_REDUCE;
  step->rank = 0;
  for (int d = 0; d < boxed.rank; d++) {
    for (int within = 0; within < 2; within++) {
      int64_t size = within ? boxed.box[d] : boxes_along(&boxed, d);
      if (size == 1) continue;
      for (int i = 0; i < boxed.program.operand_count; i++) {
        int64_t steps = per_row_operands >> i & 1 ? !within : within ? 1 : boxed.box[d];
        step->operands[i].stride[step->rank] = steps * boxed.operands[i].stride[d];
      }
      reduced_dims |= (unsigned)within << step->rank;
      step->shape[step->rank++] = size;
    }
  }
  step_normalize(step, reduced_dims);
}

void step_init_box_reduction(Step *step, const Step *product, const Operand *sums) {
  *step = *product;
  step_load_product(step, sums);
  step_unfold_boxes(step, step_per_row_operands(product));
}

void step_init_bare(Step *step, const Step *product, const Operand *sums) {
  *step = *product;
  step->program = (Program){
      .primitive = product->program.primitive,
      .length = 2,
      .operand_count = 1,
      .code = {{.op = OP_PRODUCT, .dtype = sums->dtype}, {.op = OP_STORE, .dtype = sums->dtype}}};
  step->operands[0] = *sums;
  step_normalize(step, 0);
}
