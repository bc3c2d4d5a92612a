// How a step would run, for lf.explain.
#include "cpu/small_product.h"
#include "cpu/state.h"

static void list_program(Text *text, const Program *program) {
  for (int i = 0; i < program->length; i++) {
    const Instruction *at = &program->code[i];
    const OpInfo *info = &OP_INFO[at->op];
    const bool has_operand =
        at->op == OP_LOAD || at->op == OP_STORE || at->op == OP_GATHER || at->op == OP_POSITION;
    if (at->op != OP_STORE) text_append(text, "%s v%d = ", dtype_name(at->dtype), i);
    text_append(text, "%s(", info->name);
    if (has_operand) text_append(text, "operand %d%s", at->slot, info->arity ? ", " : "");
    if (at->op == OP_SCALAR) text_append(text, "%d", at->slot);
    for (int j = 0; j < info->arity; j++) text_append(text, "%sv%d", j ? ", " : "", at->in[j]);
    text_append(text, ")%s\n", at->per_row ? " once a row" : "");
  }
}

static void name_kernel(Text *text, Cpu *cpu, const Step *step) {
  const Primitive kind = step->program.primitive;
  if (kind == PRIMITIVE_MATMUL && !product_is_small(step)) {
    text_append(text, "matmul by OpenBLAS%s",
                step_bare_product_target(step) ? "" : ", then its epilogue as a map");
    return;
  }
  if (kind == PRIMITIVE_REDUCE) {
    reduce_plan(cpu, step);
    text_append(text, "reduce %s rows", cpu->plan.across ? "across" : "along");
  } else {
    map_plan(cpu, step);
    text_append(text, "%s", kind == PRIMITIVE_MAP ? "map" : "small matmul");
  }
  text_append(text, ", %s, tiles of ", cpu->loops->name);
  for (int d = 0; d < step->rank; d++)
    text_append(text, "%s%d", d ? " x " : "", (int)cpu->plan.tiling.extent[d]);
}

Status cpu_describe(Device *device, const Step *step, StepDescription *description) {
  name_kernel(&description->kernel, (Cpu *)device, step);
  list_program(&description->source, &step->program);
  TRY(text_status(&description->kernel));
  return text_status(&description->source);
}
