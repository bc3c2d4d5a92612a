// Copies between the host and the GPU, and fills.
#include "core/transfer.h"

#include <stdlib.h>
#include <string.h>

#include "cuda/primitives.h"

static Status download(Gpu *gpu, void *to, CUdeviceptr from, size_t bytes) {
  timer_open_gate(gpu);
  if (gpu->device.monitor.patience) TRY(gpu_wait(gpu)); // the copy would wait with no limit
  TRY(DRIVER(cuMemcpyDtoHAsync, to, from, bytes, gpu->stream));
  return gpu_finish_work(gpu);
}

// The caller may reuse its memory at once, but the driver may read it as late as the copy's turn,
// even if it is pageable. So a small upload goes from a copy of ours, and a large one is waited
// for.
static Status upload(Gpu *gpu, CUdeviceptr to, const void *from, size_t bytes) {
  enum { MOST_COPIED_BYTES = 128 << 10, ROOM = 8 * MOST_COPIED_BYTES };
  timer_open_gate(gpu);
  if (bytes > MOST_COPIED_BYTES) {
    TRY(DRIVER(cuMemcpyHtoDAsync, to, from, bytes, gpu->stream));
    return gpu_wait(gpu);
  }
  if (!gpu->uploads && !(gpu->uploads = malloc(ROOM))) return FAIL_NO_HOST_MEMORY();
  if (gpu->upload_bytes + bytes > ROOM) {
    TRY(gpu_wait(gpu));
    gpu->upload_bytes = 0;
  }
  from = memcpy(gpu->uploads + gpu->upload_bytes, from, bytes);
  gpu->upload_bytes += (size_t)round_up((int64_t)bytes, 64);
  return DRIVER(cuMemcpyHtoDAsync, to, from, bytes, gpu->stream);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const Transfer *transfer = dispatch_attributes(dispatch);
  char *to = dispatch->buffers[0];
  switch (transfer->kind) {
  case TRANSFER_DOWNLOAD:
    return download(gpu, to, (CUdeviceptr)dispatch->buffers[1], transfer->bytes);
  case TRANSFER_UPLOAD: return upload(gpu, (CUdeviceptr)to, dispatch->buffers[1], transfer->bytes);
  case TRANSFER_FILL: break;
  }
  return DRIVER(cuMemsetD16Async, (CUdeviceptr)to, transfer->pattern, transfer->bytes / 2,
                gpu->stream);
}

const GpuPrimitive gpu_transfer = {.run = run};
