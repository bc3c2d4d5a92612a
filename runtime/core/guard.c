#include "core/guard.h"

#include "core/device.h"

// Repeated, each of 0xfff1 to 0xffff is a NaN in every float dtype. Storages take them in turn, so
// that a kernel which copies one margin to another changes it.
enum { FIRST_POISON = 0xfff1, POISONS = 15 };

Status guard_arm(Storage *storage) {
  Device *device = storage->device;
  storage->poison = (uint16_t)(FIRST_POISON + device->monitor.guarded_count++ % POISONS);
  void *block = storage->data;
  storage->data = (char *)block + GUARD_MARGIN;
  return device_fill(device, block, storage->poison, storage->capacity);
}

// The bytes from `start`, which may be negative, on.
static Status search(const Storage *storage, ptrdiff_t start, size_t bytes, bool *breached,
                     ptrdiff_t *offset) {
  Device *device = storage->device;
  uint8_t margin[GUARD_MARGIN];
  TRY(device_download(device, margin, (char *)storage->data + start, bytes));
  const uint8_t *poison = (const uint8_t *)&storage->poison;
  for (size_t i = 0; i < bytes && !*breached; i++) {
    *offset = start + (ptrdiff_t)i;
    *breached = margin[i] != poison[*offset & 1];
  }
  return STATUS_OK;
}

Status guard_find_breach(const Storage *storage, bool *breached, ptrdiff_t *offset) {
  *breached = false;
  if (!storage->poison) return STATUS_OK;
  TRY(search(storage, (ptrdiff_t)(storage->bytes + storage->overdrawn),
             GUARD_MARGIN - storage->overdrawn, breached, offset));
  return search(storage, -GUARD_MARGIN, GUARD_MARGIN, breached, offset);
}

Status guard_copy(const Storage *from, const Storage *to) {
  if (!from->bytes) return STATUS_OK;
  Step step;
  step_init_copy(&step, 1, (int64_t[]){(int64_t)from->bytes},
                 &(Operand){.data = from->data, .dtype = DTYPE_U8, .stride = {1}},
                 &(Operand){.data = to->data, .dtype = DTYPE_U8, .stride = {1}});
  Monitor monitor = from->device->monitor;
  from->device->monitor.trace = NULL; // the copy is none of the candidate's work
  Status status = device_run_step(from->device, &step);
  from->device->monitor = monitor;
  return status;
}
