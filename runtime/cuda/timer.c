// Times queued work with a pair of events. A gate kernel in front of them holds the stream until
// all of the work is queued, so that the time it takes to launch is not counted.
#include <stdlib.h>

#include "cuda/launch.h"

struct Timer {
  CUevent start, stop;
  CUdeviceptr flood;         // overwritten to push everything else out of the L2 cache
  volatile uint64_t *opened; // host memory: the ticket of the last gate that may let work through
  uint64_t ticket;
  bool is_profiled;
};

static void instantiate_gate(Text *source, const void *variant) {
  (void)variant;
  text_append(source, "#include \"gate.cuh\"\n"
                      "extern \"C\" __global__ void gate(const u64 *opened, u64 ticket) {\n"
                      "  wait_at_gate(opened, ticket);\n"
                      "}\n");
}

static Status close_gate(Gpu *gpu, Timer *timer) {
  static const KernelFamily GATE = {"gate", instantiate_gate};
  if (!timer->opened) {
    TRY(DRIVER(cuMemAllocHost, (void **)&timer->opened, sizeof *timer->opened));
    *timer->opened = 0;
  }
  Kernel *gate;
  TRY(kernel_request(gpu, &(KernelKey){.family = &GATE}, NULL, &gate));
  timer->ticket++;
  return gpu_launch(gpu, gate, &(LaunchShape){.threads = 1},
                    (void *[]){(void *)&timer->opened, &timer->ticket});
}

void timer_open_gate(Gpu *gpu) {
  if (gpu->timer && gpu->timer->opened) *gpu->timer->opened = gpu->timer->ticket;
}

Status gpu_start_timer(Gpu *gpu, TimerMode mode) {
  if (!gpu->timer && !(gpu->timer = calloc(1, sizeof *gpu->timer))) return FAIL_NO_HOST_MEMORY();
  Timer *timer = gpu->timer;
  size_t flood_bytes = 5 * (size_t)gpu->traits.l2_bytes;
  if (!timer->start) TRY(DRIVER(cuEventCreate, &timer->start, CU_EVENT_DEFAULT));
  if (!timer->stop) TRY(DRIVER(cuEventCreate, &timer->stop, CU_EVENT_DEFAULT));
  if (mode.cold && !timer->flood) TRY(DRIVER(cuMemAlloc, &timer->flood, flood_bytes));
  timer->is_profiled = mode.profiled;
  if (mode.profiled) TRY(driver_status(driver.cuProfilerStart(), "cuProfilerStart"));
  if (mode.gated) TRY(close_gate(gpu, timer));
  if (mode.cold) TRY(DRIVER(cuMemsetD8Async, timer->flood, 0, flood_bytes, gpu->stream));
  return DRIVER(cuEventRecord, timer->start, gpu->stream);
}

Status gpu_stop_timer(Gpu *gpu, double *seconds) {
  const Timer *timer = gpu->timer;
  float milliseconds;
  TRY(DRIVER(cuEventRecord, timer->stop, gpu->stream));
  TRY(gpu_finish_work(gpu));
  if (timer->is_profiled) TRY(driver_status(driver.cuProfilerStop(), "cuProfilerStop"));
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
  if (timer->opened) driver.cuMemFreeHost((void *)timer->opened);
  free(timer);
}
