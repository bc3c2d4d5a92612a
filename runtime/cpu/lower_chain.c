// Joins elementwise instructions, each of which is read only by the next, into one Chain.
#include "cpu/lowering.h"

static bool is_link(const Instruction *at) {
  return op_is_elementwise(at->op) && OP_INFO[at->op].arity <= 2 && dtype_size(at->dtype) > 1 &&
         !at->per_row;
}

// Which input of a link is another link that nothing else wants, or -1. One that is broadcast stays
// out, so that it is not computed again for each element.
static int linked_side(const Lowering *lowering, int index) {
  const Instruction *code = lowering->step->program.code, *at = &code[index];
  for (int side = 0; side < OP_INFO[at->op].arity; side++) {
    const int input = at->in[side];
    if (is_link(&code[input]) && lowering_can_absorb(lowering, input) &&
        lowering->varies[input] == lowering->varies[index])
      return side;
  }
  return -1;
}

// Appends an instruction to the chain, after at most `room` links that lead up to it.
static void add_links(Lowering *lowering, int index, int room, Chain *chain, int *in) {
  const Instruction *code = lowering->step->program.code, *at = &code[index];
  int side = room ? linked_side(lowering, index) : -1;
  if (side < 0) {
    side = 0;
    in[0] = lower_value(lowering, at->in[0]);
  } else {
    lowering_count_time(lowering, code[at->in[side]].op);
    add_links(lowering, at->in[side], room - 1, chain, in);
  }
  chain->links[chain->length++] = (uint8_t)LINK(at->op, side);
  in[chain->length] = OP_INFO[at->op].arity == 1 ? in[0] : lower_value(lowering, at->in[!side]);
}

// A lone link is worth a chain only to round its result on the way.
int lower_chain(Lowering *lowering, int index, DType result) {
  const Instruction *last = &lowering->step->program.code[index];
  if (!is_link(last)) return NO_ACTION;
  const bool rounds = dtype_is_half(result);
  if (rounds ? OP_INFO[last->op].cost >= HEAVY_COST && !IS_ROOT(last->op)
             : linked_side(lowering, index) < 0)
    return NO_ACTION;
  const Plan *plan = lowering->plan;
  Chain chain = {.result = result};
  int in[MAX_INPUTS] = {0};
  add_links(lowering, index, MAX_LINKS - 1, &chain, in);
  Action *action = lowering_emit(lowering, ACTION_CHAIN, result, NO_ACTION);
  for (int i = 0; i <= chain.length; i++) {
    action_add_input(action, plan_before_widening(plan, in[i]));
    const bool is_read = i == 0 || OP_INFO[chain.links[i - 1] / 2].arity == 2;
    chain.inputs[i] = is_read ? plan->actions[action->in[i]].dtype : (DType)UNUSED_INPUT;
  }
  action->chain = chain;
  return lowering_last(lowering);
}
