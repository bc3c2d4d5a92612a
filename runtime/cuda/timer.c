// Times queued work with a pair of events.
#include <stdlib.h>

#include "cuda/gpu.h"

struct Timer {
  CUevent start, stop;
  CUdeviceptr flood; // overwritten to push everything else out of the L2 cache
};

Status gpu_start_timer(Gpu *gpu, bool cold) {
  if (!gpu->timer && !(gpu->timer = calloc(1, sizeof *gpu->timer))) return FAIL_NO_HOST_MEMORY();
  Timer *timer = gpu->timer;
  if (!timer->start) TRY(DRIVER(cuEventCreate, &timer->start, CU_EVENT_DEFAULT));
  if (!timer->stop) TRY(DRIVER(cuEventCreate, &timer->stop, CU_EVENT_DEFAULT));
  if (cold) {
    size_t bytes = 5 * (size_t)gpu->traits.l2_bytes;
    if (!timer->flood) TRY(DRIVER(cuMemAlloc, &timer->flood, bytes));
    TRY(DRIVER(cuMemsetD8Async, timer->flood, 0, bytes, gpu->stream));
  }
  return DRIVER(cuEventRecord, timer->start, gpu->stream);
}

Status gpu_stop_timer(Gpu *gpu, double *seconds) {
  const Timer *timer = gpu->timer;
  float milliseconds;
  TRY(DRIVER(cuEventRecord, timer->stop, gpu->stream));
  TRY(DRIVER(cuEventSynchronize, timer->stop));
  TRY(DRIVER(cuEventElapsedTime, &milliseconds, timer->start, timer->stop));
  *seconds = milliseconds * 1e-3;
  return STATUS_OK;
}

void timer_close(Gpu *gpu) {
  Timer *timer = gpu->timer;
  if (!timer) return;
  if (timer->start) driver.cuEventDestroy(timer->start);
  if (timer->stop) driver.cuEventDestroy(timer->stop);
  if (timer->flood) driver.cuMemFree(timer->flood);
  free(timer);
}
