#include "cuda/gpu.h"

Status gpu_run_matmul(Gpu *gpu, const Step *step) {
  (void)step;
  return FAIL(STATUS_UNAVAILABLE, "%s has no matmul yet", gpu->device.name);
}

void cublas_close(Gpu *gpu) { (void)gpu; }
