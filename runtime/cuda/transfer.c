// Copies between the host and the GPU, and fills.
#include "core/transfer.h"

#include "cuda/primitives.h"

static Status download(Gpu *gpu, void *to, CUdeviceptr from, size_t bytes) {
  timer_open_gate(gpu);
  if (gpu->device.monitor.patience) TRY(gpu_wait(gpu)); // the copy would wait with no limit
  TRY(DRIVER(cuMemcpyDtoHAsync, to, from, bytes, gpu->stream));
  return gpu_finish_work(gpu);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const Transfer *transfer = dispatch_attributes(dispatch);
  char *to = dispatch->buffers[0];
  switch (transfer->kind) {
  case TRANSFER_DOWNLOAD:
    return download(gpu, to, (CUdeviceptr)dispatch->buffers[1], transfer->bytes);
  case TRANSFER_UPLOAD:
    timer_open_gate(gpu);
    return DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)to, dispatch->buffers[1], transfer->bytes,
                  gpu->stream);
  case TRANSFER_FILL: break;
  }
  return DRIVER(cuMemsetD16Async, (CUdeviceptr)to, transfer->pattern, transfer->bytes / 2,
                gpu->stream);
}

const GpuPrimitive gpu_transfer = {.run = run};
