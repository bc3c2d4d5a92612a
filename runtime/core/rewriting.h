// Writes a new step out of parts of an old one. Each function returns the place of its result, and
// adds nothing that the new program has already.
#pragma once
#include "core/step.h"

typedef struct Rewriter Rewriter;
struct Rewriter {
  const Step *from;
  Step *to;
  // Called in place of copying a reduction, or NULL.
  int (*replace_reduction)(Rewriter *rewriter, const Instruction *reduction);
  bool is_full; // something did not fit, so the new step is of no use
  uint64_t per_row_operands;
  uint64_t own_scalars;                  // those that are not the old step's
  uint8_t copies[STEP_MAX_INSTRUCTIONS]; // one more than the new place of each old instruction
};

// Leaves `to` as `from`, but with an empty program.
void rewriter_init(Rewriter *rewriter, const Step *from, Step *to);
// An old instruction, with all that it needs.
int rewrite_copy(Rewriter *rewriter, int value);
// A load or a store; only a store has a `value`.
int rewrite_access(Rewriter *rewriter, Op op, const Operand *operand, bool per_row, int value);
int rewrite_gather(Rewriter *rewriter, const Operand *operand, const int inputs[3]);
int rewrite_number(Rewriter *rewriter, DType type, double number);
int rewrite_cast(Rewriter *rewriter, DType type, int value);
// An elementwise operation or a reduction, with as many inputs as it takes.
int rewrite_apply(Rewriter *rewriter, Op op, const int inputs[3]);
#define REWRITE(rewriter, op, ...) rewrite_apply(rewriter, op, (const int[3]){__VA_ARGS__})
// The same, on a value and a number.
int rewrite_with(Rewriter *rewriter, Op op, int value, double number);

static inline DType rewritten_type(const Rewriter *rewriter, int value) {
  return dtype_compute(rewriter->to->program.code[value].dtype);
}
