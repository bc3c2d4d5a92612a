// What the host needs to know of a score function. See kernels/attention/program_score.cuh.
#include "cuda/attention/routes.h"

// What a verdict on a value rests on. It follows each `where` whose condition does not read the
// score, and gives up on any other operation on the score.
typedef struct {
  bool is_scored, can_hide;
  unsigned operands;
} Grounds;

static Grounds grounds_of_result(const Program *program) {
  Grounds grounds[STEP_MAX_INSTRUCTIONS];
  for (int value = 0; value < program->length; value++) {
    const Instruction *at = &program->code[value];
    if (at->op == OP_STORE) return grounds[at->in[0]];
    bool has_operand =
        at->op == OP_LOAD || at->op == OP_POSITION || at->op == OP_FETCH || at->op == OP_GATHER;
    Grounds own = {.is_scored = at->op == OP_PRODUCT, .operands = has_operand ? 1U << at->slot : 0};
    for (int i = 0; i < OP_INFO[at->op].arity; i++) {
      const Grounds *input = &grounds[at->in[i]];
      own.is_scored |= input->is_scored;
      own.operands |= input->operands;
      own.can_hide |= i > 0 && (!input->is_scored || input->can_hide);
    }
    bool is_followed = at->op == OP_WHERE && !grounds[at->in[0]].is_scored;
    grounds[value] = own.is_scored && !is_followed ? (Grounds){.is_scored = true} : own;
  }
  return (Grounds){0};
}

unsigned verdict_operands(const Program *program) {
  Grounds result = grounds_of_result(program);
  return result.can_hide || !result.is_scored ? result.operands : 0;
}

ScoreVariant describe_score(const Step *step) {
  ScoreVariant score = {.rank = step->rank, .can_hide = verdict_operands(&step->program) != 0};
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
