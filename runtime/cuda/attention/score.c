// What the host needs to know of a score function. See kernels/attention/program_score.cuh.
#include "cuda/attention/routes.h"

// A value that depends on the score has operands only if it chooses, by `where`, one that does not.
unsigned hiding_operands(const Program *program) {
  bool is_scored[STEP_MAX_INSTRUCTIONS] = {0};
  unsigned operands[STEP_MAX_INSTRUCTIONS] = {0};
  for (int value = 0; value < program->length; value++) {
    const Instruction *at = &program->code[value];
    bool has_operand =
        at->op == OP_LOAD || at->op == OP_POSITION || at->op == OP_FETCH || at->op == OP_GATHER;
    is_scored[value] = at->op == OP_PRODUCT;
    operands[value] = has_operand ? 1U << at->slot : 0;
    bool can_hide = false;
    for (int i = 0; i < OP_INFO[at->op].arity; i++) {
      is_scored[value] |= is_scored[at->in[i]];
      operands[value] |= operands[at->in[i]];
      can_hide |= i > 0 && (!is_scored[at->in[i]] || operands[at->in[i]]);
    }
    can_hide &= at->op == OP_WHERE && !is_scored[at->in[0]];
    if (at->op == OP_STORE) return operands[at->in[0]];
    if (is_scored[value] && !can_hide) operands[value] = 0;
  }
  return 0;
}

ScoreVariant describe_score(const Step *step) {
  ScoreVariant score = {.rank = step->rank, .can_hide = hiding_operands(&step->program) != 0};
  for (int i = 0; i < step->program.operand_count; i++) {
    score.by_query |= (step->operands[i].stride[step->rank - 2] != 0) << i;
    score.by_key |= (step->operands[i].stride[step->rank - 1] != 0) << i;
  }
  return score;
}

void write_score_type(Text *source, const ScoreVariant *score) {
  if (score->rank)
    text_append(source,
                "#include \"attention/program_score.cuh\"\n"
                "using Score = ProgramScore<Program, %d, %#x, %#x, %d>;\n",
                score->rank, score->by_query, score->by_key, score->can_hide);
  else
    text_append(source, "using Score = PlainScore;\n");
}
