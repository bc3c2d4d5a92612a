#include "core/rewriting.h"

#include <string.h>

void rewriter_init(Rewriter *rewriter, const Step *from, Step *to) {
  *rewriter = (Rewriter){.from = from, .to = to};
  *to = *from;
  memset(&to->program, 0, offsetof(Program, code));
  to->program.primitive = from->program.primitive;
}

static int take_slot(Rewriter *rewriter, uint8_t *count, int most) {
  rewriter->is_full |= *count == most;
  return *count == most ? 0 : (*count)++;
}

static bool does_the_same(const Instruction *a, const Instruction *b) {
  return a->op == b->op && a->dtype == b->dtype && memcmp(a->in, b->in, sizeof a->in) == 0 &&
         (a->slot == b->slot || op_is_reduction(a->op));
}

static int put(Rewriter *rewriter, Instruction instruction) {
  Program *program = &rewriter->to->program;
  for (int i = 0; i < program->length; i++)
    if (does_the_same(&program->code[i], &instruction)) return i;
  if (op_is_reduction(instruction.op))
    instruction.slot = take_slot(rewriter, &program->reduction_count, STEP_MAX_REDUCTIONS);
  int value = take_slot(rewriter, &program->length, STEP_MAX_INSTRUCTIONS);
  program->code[value] = instruction;
  return value;
}

// One always stays free, for the sums of a product.
static int add_operand(Rewriter *rewriter, const Operand *operand, bool per_row) {
  int slot = take_slot(rewriter, &rewriter->to->program.operand_count, STEP_MAX_OPERANDS - 1);
  rewriter->to->operands[slot] = *operand;
  rewriter->per_row_operands |= (uint64_t)per_row << slot;
  return slot;
}

static int add_scalar(Rewriter *rewriter, Scalar scalar) {
  int slot = take_slot(rewriter, &rewriter->to->program.scalar_count, STEP_MAX_SCALARS);
  rewriter->to->scalars[slot] = scalar;
  return slot;
}

static int copy_instruction(Rewriter *rewriter, const Instruction *old) {
  if (op_is_reduction(old->op) && rewriter->replace_reduction)
    return rewriter->replace_reduction(rewriter, old);
  Instruction copy = {.op = old->op, .dtype = old->dtype};
  for (int i = 0; i < OP_INFO[old->op].arity; i++) copy.in[i] = rewrite_copy(rewriter, old->in[i]);
  if (old->op == OP_SCALAR) copy.slot = add_scalar(rewriter, rewriter->from->scalars[old->slot]);
  if (old->op == OP_LOAD || old->op == OP_POSITION || old->op == OP_STORE)
    copy.slot = add_operand(rewriter, &rewriter->from->operands[old->slot], old->per_row);
  return put(rewriter, copy);
}

int rewrite_copy(Rewriter *rewriter, int value) {
  if (!rewriter->copies[value])
    rewriter->copies[value] = copy_instruction(rewriter, &rewriter->from->program.code[value]) + 1;
  return rewriter->copies[value] - 1;
}

int rewrite_access(Rewriter *rewriter, Op op, const Operand *operand, bool per_row, int value) {
  int slot = add_operand(rewriter, operand, per_row);
  return put(rewriter,
             (Instruction){.op = op, .dtype = operand->dtype, .slot = slot, .in = {value}});
}

int rewrite_gather(Rewriter *rewriter, const Operand *operand, const int inputs[3]) {
  return put(rewriter, (Instruction){.op = OP_GATHER,
                                     .dtype = operand->dtype,
                                     .slot = add_operand(rewriter, operand, false),
                                     .in = {inputs[0], inputs[1], inputs[2]}});
}

int rewrite_number(Rewriter *rewriter, DType type, double number) {
  const Program *program = &rewriter->to->program;
  Scalar scalar = {.i64 = 0};
  number_convert(DTYPE_F64, (Scalar){.f64 = number}, type, &scalar);
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (at->op == OP_SCALAR && at->dtype == type && rewriter->own_scalars >> at->slot & 1 &&
        rewriter->to->scalars[at->slot].i64 == scalar.i64)
      return (int)(at - program->code);
  int slot = add_scalar(rewriter, scalar);
  rewriter->own_scalars |= (uint64_t)1 << slot;
  return put(rewriter, (Instruction){.op = OP_SCALAR, .dtype = type, .slot = slot});
}

int rewrite_cast(Rewriter *rewriter, DType type, int value) {
  if (rewritten_type(rewriter, value) == type) return value;
  return put(rewriter, (Instruction){.op = OP_CAST, .dtype = type, .in = {value}});
}

int rewrite_apply(Rewriter *rewriter, Op op, const int inputs[3]) {
  int arity = OP_INFO[op].arity;
  bool tests = op_is_elementwise(op) && OP_INFO[op].rule == RULE_TEST;
  Instruction instruction = {
      .op = op, .dtype = tests ? DTYPE_BOOL : rewritten_type(rewriter, inputs[arity - 1])};
  for (int i = 0; i < arity; i++) instruction.in[i] = inputs[i];
  if (op == OP_WHERE) instruction.in[0] = rewrite_cast(rewriter, instruction.dtype, inputs[0]);
  return put(rewriter, instruction);
}

int rewrite_with(Rewriter *rewriter, Op op, int value, double number) {
  return REWRITE(rewriter, op, value,
                 rewrite_number(rewriter, rewritten_type(rewriter, value), number));
}
