// Turns a fetch, and the choices by position that surround it, into Regions.
#include "cpu/lowering.h"

static void add_with_inputs(Regions *regions, const Instruction *code, int index) {
  if (regions_compute(regions, index)) return;
  regions->arithmetic[index / 32] |= 1U << index % 32;
  for (int i = 0; i < OP_INFO[code[index].op].arity; i++)
    add_with_inputs(regions, code, code[index].in[i]);
}

// The arithmetic of offsets is known to be piecewise affine, and not to wrap.
static bool is_index(const Regions *offsets, const Instruction *code, int index) {
  const Instruction *at = &code[index];
  if (dtype_is_float(at->dtype)) return false;
  return regions_compute(offsets, index) || at->op == OP_POSITION || at->op == OP_SCALAR;
}

// Whether an instruction is a `where` that compares indices, as pad and cat make.
static bool chooses_by_position(const Program *program, int index) {
  const Instruction *code = program->code;
  if (code[index].op != OP_WHERE) return false;
  const Instruction *test = &code[code[index].in[0]];
  if (test->op == OP_CAST) test = &code[test->in[0]];
  if (test->op != OP_EQ && test->op != OP_LT) return false;
  Regions offsets = {0};
  bool fetches = false;
  for (const Instruction *at = code; at < code + index; at++) {
    if (at->op != OP_FETCH) continue;
    add_with_inputs(&offsets, code, at->in[0]);
    fetches = true;
  }
  return fetches && is_index(&offsets, code, test->in[0]) && is_index(&offsets, code, test->in[1]);
}

// A tree of such choices.
typedef struct {
  Regions regions;
  int choices, leaf_count, leaves[MAX_INPUTS];
} Tree;

static void add_choice(const Lowering *lowering, Tree *tree, int index) {
  const Program *program = &lowering->step->program;
  const Instruction *at = &program->code[index];
  tree->choices++;
  add_with_inputs(&tree->regions, program->code, at->in[0]);
  for (int side = 1; side <= 2; side++) {
    const int input = at->in[side];
    if (tree->choices < MAX_INPUTS - 1 && lowering_can_absorb(lowering, input) &&
        chooses_by_position(program, input))
      add_choice(lowering, tree, input);
    else
      tree->leaves[tree->leaf_count++] = input;
  }
}

// If every leaf is fetched from memory of one dtype, nothing needs converting until afterwards.
static DType dtype_of_tree(const Tree *tree, const Instruction *code, DType wanted) {
  const DType first = code[tree->leaves[0]].dtype;
  for (int i = 0; i < tree->leaf_count; i++)
    if (code[tree->leaves[i]].op != OP_FETCH || code[tree->leaves[i]].dtype != first) return wanted;
  return first;
}

int lower_regions(Lowering *lowering, int index, DType wanted) {
  const Program *program = &lowering->step->program;
  Tree tree = {.regions.root = (uint8_t)index};
  if (program->code[index].op == OP_FETCH)
    tree.leaves[tree.leaf_count++] = index;
  else if (chooses_by_position(program, index))
    add_choice(lowering, &tree, index);
  else
    return NO_ACTION;

  const DType dtype = dtype_of_tree(&tree, program->code, wanted);
  int count = 0, in[MAX_INPUTS];
  for (int i = 0; i < tree.leaf_count; i++) {
    const Instruction *leaf = &program->code[tree.leaves[i]];
    if (leaf->op == OP_FETCH && leaf->dtype == dtype) {
      add_with_inputs(&tree.regions, program->code, leaf->in[0]);
      continue;
    }
    tree.regions.inputs[count] = (uint8_t)tree.leaves[i];
    in[count++] = lowering_convert(lowering, lower_value(lowering, tree.leaves[i]), dtype);
  }
  Action *action = lowering_emit(lowering, ACTION_REGIONS, dtype, NO_ACTION);
  for (int i = 0; i < count; i++) action_add_input(action, in[i]);
  action->regions = tree.regions;
  return lowering_last(lowering);
}
