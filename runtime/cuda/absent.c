// The CUDA back end of a build that has none.
#include "cuda/cuda_device.h"

#define REASON "this build is CPU-only; build again without -Dcuda=disabled"

Status cuda_open(MemoryUse *memory, int ordinal, Device **device) {
  (void)memory;
  (void)device;
  return FAIL(STATUS_UNAVAILABLE, "cuda:%d is not usable: " REASON, ordinal);
}

bool cuda_has_driver(void) { return false; }
bool cuda_has_gpu(void) { return false; }
int cuda_count(void) { return 0; }

void cuda_describe(Text *text) { text_append(text, "CUDA: not usable: " REASON "\n"); }
