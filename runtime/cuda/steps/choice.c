#include "cuda/steps/choice.h"

static bool keeps_order(const int *order, int rank) {
  for (int d = 0; order && d < rank; d++)
    if (order[d] != d) return false;
  return true;
}

void choice_init(Choice *choice, StepKernel kernel, const Step *step, const int *order) {
  choice->step = step;
  if (!keeps_order(order, step->rank)) {
    choice->step = &choice->reordered;
    choice->reordered = *step;
    for (int d = 0; d < step->rank; d++) {
      choice->reordered.shape[d] = step->shape[order[d]];
      for (int i = 0; i < step->program.operand_count; i++)
        choice->reordered.operands[i].stride[d] = step->operands[i].stride[order[d]];
    }
  }
  tiling_init(&choice->tiling, kernel, choice->step);
  choice->parts = 1;
  choice->shared_bytes = 0;
  choice->partial_bytes = 0;
  choice->dynamic = (DynamicTiling){0};
  choice->dynamic_threads = 0;
}

const Step *choice_pad(Choice *choice, int rank) {
  if (choice->step != &choice->reordered) choice->reordered = *choice->step;
  step_pad(&choice->reordered, rank);
  choice->tiling.rank = (uint8_t)choice->reordered.rank;
  return choice->step = &choice->reordered;
}

int64_t heavy_cost(const Program *program) {
  int64_t cost = 0;
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (!at->per_row && OP_INFO[at->op].cost >= HEAVY_COST) cost += OP_INFO[at->op].cost;
  return cost;
}

int largest_load(const Step *step, unsigned operands) {
  int largest = -1;
  int64_t most = 0;
  const Program *program = &step->program;
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (at->op != OP_LOAD || !(operands >> at->slot & 1)) continue;
    int64_t bytes = (int64_t)dtype_size(at->dtype);
    for (int d = 0; d < step->rank; d++)
      if (step->operands[at->slot].stride[d]) bytes *= step->shape[d];
    if (bytes <= most) continue;
    most = bytes;
    largest = at->slot;
  }
  return largest;
}

bool is_full_size(const Step *step, const Operand *operand) {
  for (int d = 0; d < step->rank; d++)
    if (operand->stride[d] == 0 && step->shape[d] > 1) return false;
  return true;
}

void sort_by_stride(int *dims, int count, const Operand *operand) {
  for (int end = 1; end < count; end++) {
    int dim = dims[end], at = end;
    for (; at > 0 && distance_along(operand, dims[at - 1]) < distance_along(operand, dim); at--)
      dims[at] = dims[at - 1];
    dims[at] = dim;
  }
}
