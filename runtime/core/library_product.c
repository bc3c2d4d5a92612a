#include "core/library_product.h"

static bool is_loaded(const Step *step, const Operand *operand) {
  const Program *program = &step->program;
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (at->op == OP_LOAD && step->operands[at->slot].data == operand->data) return true;
  return false;
}

void pieces_choose_output(Pieces *pieces, const Step *step, bool rounds,
                          bool (*can_write)(const Step *step, const Operand *operand)) {
  DType factors = step->product.a.dtype;
  bool may_round = rounds && step_bare_product_target(step);
  pieces->output = -1;
  for (const Instruction *at = &step->program.code[step->program.length - 1];
       at->op == OP_STORE && pieces->output < 0; at--) {
    const Operand *operand = &step->operands[at->slot];
    bool holds_sums =
        operand->dtype == dtype_compute(factors) || (may_round && operand->dtype == factors);
    if (holds_sums && can_write(step, operand) && !is_loaded(step, operand))
      pieces->output = at->slot;
  }
}

int64_t pieces_place_sums(Pieces *pieces, const Step *step) {
  if (pieces->output >= 0) return 0;
  pieces->scratch = (Operand){.dtype = dtype_compute(step->product.a.dtype)};
  int64_t elements = 1;
  for (int d = step->rank - 1; d >= 0; d--) {
    pieces->scratch.stride[d] = pieces->extent[d] > 1 ? elements : 0;
    elements *= pieces->extent[d];
  }
  return elements * (int64_t)dtype_size(pieces->scratch.dtype);
}

Status pieces_run(const Pieces *pieces, const Step *step, char *scratch, ProductLibrary *library) {
  bool needs_map = pieces->output < 0 || !step_bare_product_target(step);
  int64_t at[STEP_MAX_RANK] = {0};
  do {
    Step piece, map;
    step_cut(&piece, step, at, pieces->extent);
    Operand sums = pieces->output < 0 ? pieces->scratch : piece.operands[pieces->output];
    if (pieces->output < 0) sums.data = scratch;
    TRY(library->multiply(library, &piece, &sums));
    if (!needs_map) continue;
    step_init_epilogue(&map, &piece, &sums);
    TRY(library->map(library, &map));
  } while (step_next_piece(step, pieces->extent, at));
  return STATUS_OK;
}
