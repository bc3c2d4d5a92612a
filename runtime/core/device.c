#include "core/device.h"

void device_close(Device *device) {
  pool_trim(device);
  device->backend->close(device);
}

Status fault_status(const Fault *fault) {
  if (fault->kind == FAULT_ZERO_DIVISOR) return FAIL(STATUS_INVALID, "integer division by zero");
  return FAIL(STATUS_INVALID, "index %lld is out of range for a dimension of size %lld",
              fault->index, fault->size);
}
