#include "core/monitor.h"

#include "core/attention.h"
#include "core/whole_tensors.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static void trace_add_step(Trace *trace, const Step *step) {
  size_t size = (size_t)step->rank * sizeof(int64_t);
  uint64_t digest = XXH64(&step->program, program_size(&step->program), trace->step_digest);
  for (int i = 0; i < step->program.operand_count; i++)
    digest = XXH64(step->operands[i].stride, size, digest);
  if (step_has_product(step)) {
    const Product *product = &step->product;
    int64_t facts[] = {product->k,       product->a_k_stride, product->b_k_stride,
                       product->a.dtype, product->precision,  product->engine};
    digest = XXH64(facts, sizeof facts, digest);
    digest = XXH64(&product->window, sizeof product->window, digest);
    digest = XXH64(product->b.stride, size, XXH64(product->a.stride, size, digest));
  }
  if (step_has_boxes(step)) digest = XXH64(step->box, size, digest);
  trace->step_digest = XXH64(step->shape, size, digest);
}

void trace_free(Trace *trace) {
  for (int i = 0; i < trace->count; i++) {
    text_free(&trace->kernels[i].name);
    text_free(&trace->kernels[i].source);
  }
  trace->count = 0;
}

void monitor_count(Monitor *monitor, const Command *command) {
  if (command->primitive == PRIMITIVE_TRANSFER || command->primitive == PRIMITIVE_NORMAL) return;
  monitor->steps_and_launches++;
  const Step *step = command->step;
  const WholeTensors *whole = command_tensors(command);
  if (monitor->trace && whole)
    monitor->trace->step_digest =
        XXH64(command->attributes, command->attribute_size, monitor->trace->step_digest);
  if (whole && command->primitive == PRIMITIVE_ATTENTION) {
    const TensorForm *forms = whole->tensors;
    AttentionSize size = attention_size(forms->dtype, &forms->layout, &forms[ATTENTION_V].layout);
    monitor->product_flops += attention_flops(&size);
  }
  if (!step) return;
  if (monitor->trace) trace_add_step(monitor->trace, step);
  if (step_has_product(step))
    monitor->product_flops += 2.0 * (double)product_of(step->shape, step->rank) * step_terms(step);
}
