// Runs one step, with the scratch memory that it asks for.
#include "cuda/gpu.h"

// The smallest that fits, so that blocks that served a run of steps once will serve it again.
static Storage *take_kept(Replay *replay, size_t bytes) {
  Storage **best = NULL;
  for (Storage **link = &replay->scratch; *link; link = &(*link)->next)
    if ((*link)->bytes >= bytes && (!best || (*link)->bytes < (*best)->bytes)) best = link;
  if (!best) return NULL;
  Storage *block = *best;
  *best = block->next;
  return block;
}

Status gpu_scratch(Gpu *gpu, size_t bytes, void **data) {
  Storage *block = gpu->recording ? take_kept(gpu->recording, bytes) : NULL;
  if (!block) TRY(storage_allocate(&gpu->device, bytes, &block));
  block->next = gpu->scratch;
  gpu->scratch = block;
  *data = block->data;
  return STATUS_OK;
}

static void return_scratch(Gpu *gpu) {
  while (gpu->scratch) {
    Storage *block = gpu->scratch;
    gpu->scratch = block->next;
    if (gpu->recording) {
      block->next = gpu->recording->scratch;
      gpu->recording->scratch = block;
    } else {
      storage_release(block);
    }
  }
}

Status gpu_run_step(Gpu *gpu, const Step *step) {
  static Status (*const RUN[])(Gpu *, const Step *) = {[PRIMITIVE_MAP] = gpu_run_map,
                                                       [PRIMITIVE_MATMUL] = gpu_run_matmul,
                                                       [PRIMITIVE_REDUCE] = gpu_run_reduce};
  Status status = RUN[step->program.primitive](gpu, step);
  return_scratch(gpu);
  return status;
}
