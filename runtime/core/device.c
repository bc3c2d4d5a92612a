#include "core/device.h"

void device_init(Device *device, const Backend *backend, MemoryUse *memory) {
  device->backend = backend;
  device->memory = memory;
  device->prepared = (Memo){.budget = 8 * MIB, .release = prepared_release};
}

void device_close(Device *device) {
  if (!device->closed) device->backend->wait(device); // a failure changes nothing that follows
  loans_give_back(device, true);
  pool_trim(device);
  memo_clear(&device->prepared);
  if (!device->exports) {
    device->backend->close(device);
  } else if (!device->closed) {
    device->closed = true;
    device->last_accounts = *device->memory;
    device->memory = &device->last_accounts;
  }
}

Status fault_status(const Fault *fault) {
  if (fault->kind == FAULT_ZERO_DIVISOR) return FAIL(STATUS_INVALID, "integer division by zero");
  if (fault->kind == FAULT_WEIGHTS)
    return FAIL(STATUS_INVALID,
                "the weights to sample by must be finite and not negative, and each "
                "row needs a positive one: without replacement, one for each draw");
  return FAIL(STATUS_INVALID, "index %lld is out of range for a dimension of size %lld",
              fault->index, fault->size);
}
