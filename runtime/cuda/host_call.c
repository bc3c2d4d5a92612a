// Work that an extension's host code has left in a capture.
#include "core/host_call.h"

#include "cuda/primitives.h"

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  (void)gpu;
  return host_call_prepare(preparation);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  return host_call_run(dispatch, gpu->stream);
}

const GpuPrimitive gpu_host_call = {.prepare = prepare, .run = run};
