#include "core/user_kernel.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

Status sequence_run(const Sequence *sequence, Device *device, StepRunner run, LaunchRunner launch) {
  for (size_t step = 0, next = 0;; step++) {
    while (next < sequence->launch_count && sequence->launches[next].after_steps == step)
      TRY(launch(device, &sequence->launches[next++]));
    if (step == sequence->step_count) return STATUS_OK;
    TRY(run(device, &sequence->steps[step]));
  }
}

void trace_add_step(Trace *trace, const Step *step) {
  size_t size = (size_t)step->rank * sizeof(int64_t);
  uint64_t digest = XXH64(&step->program, program_size(&step->program), trace->step_digest);
  for (int i = 0; i < step->program.operand_count; i++)
    digest = XXH64(step->operands[i].stride, size, digest);
  if (step->program.kind == STEP_MATMUL) {
    const Product *product = &step->product;
    int64_t facts[] = {product->k,       product->a_k_stride, product->b_k_stride,
                       product->a.dtype, product->precision,  product->engine};
    digest = XXH64(facts, sizeof facts, digest);
    digest = XXH64(product->b.stride, size, XXH64(product->a.stride, size, digest));
  }
  trace->step_digest = XXH64(step->shape, size, digest);
}

void trace_free(Trace *trace) {
  for (int i = 0; i < trace->count; i++) {
    text_free(&trace->kernels[i].name);
    text_free(&trace->kernels[i].source);
  }
  trace->count = 0;
}
