#include "core/storage.h"

#include <stdlib.h>

#include "core/device.h"
#include "core/guard.h"

// Eight classes to each doubling, so that a block serves requests within an eighth of its size.
static size_t class_width(size_t bytes) {
  return bytes <= (size_t)8 * STORAGE_ALIGNMENT ? STORAGE_ALIGNMENT
                                                : (size_t)1 << (60 - __builtin_clzll(bytes - 1));
}

static int class_of(size_t capacity) {
  int shift = __builtin_ctzll(class_width(capacity));
  return 8 * (shift - 8) + (int)((capacity - 1) >> shift);
}

// A block fills its class, unless that would waste megabytes.
static size_t capacity_for(size_t bytes) {
  int64_t unit = min_i64((int64_t)class_width(bytes), 2 * MIB);
  return (size_t)((max_i64((int64_t)bytes, 1) + unit - 1) & -unit);
}

static Storage *take_cached(Device *device, size_t capacity) {
  Storage **link = &device->pool.free[class_of(capacity)];
  while (*link && (*link)->capacity < capacity) link = &(*link)->next;
  Storage *block = *link;
  if (!block) return NULL;
  *link = block->next;
  device->memory->cached -= block->capacity;
  return block;
}

// Changing sizes would otherwise fill the cache with blocks that nothing asks for again.
static bool cache_is_too_large(const MemoryUse *memory, size_t capacity) {
  if (memory->limit && memory->live + memory->cached + capacity > memory->limit) return true;
  if (!memory_fits(memory, memory->cached + capacity)) return true;
  return memory->cached > 2 * memory->peak + 64 * MIB;
}

static Status take_fresh(Device *device, size_t capacity, Storage **block) {
  if (cache_is_too_large(device->memory, capacity)) pool_trim(device);
  void *data;
  Status status = device->backend->allocate(device, capacity, &data);
  if (status == STATUS_NO_MEMORY && device->memory->cached) {
    pool_trim(device);
    status = device->backend->allocate(device, capacity, &data);
  }
  if (status == STATUS_NO_MEMORY)
    return FAIL(status, "out of memory on %s: %zu bytes are needed, and %zu are in use",
                device->name, capacity, device->memory->live);
  TRY(status);
  *block = malloc(sizeof **block);
  if (!*block) {
    device->backend->free(device, data, capacity);
    return FAIL_NO_HOST_MEMORY();
  }
  device->memory->allocations++;
  **block = (Storage){.data = data, .capacity = capacity, .device = device};
  return STATUS_OK;
}

Status memory_check_fits(const MemoryUse *memory, size_t more) {
  if (memory_fits(memory, more)) return STATUS_OK;
  return FAIL(STATUS_NO_MEMORY,
              "out of memory: %zu bytes are needed, %zu are in use and the host's limit is %zu",
              more, memory->live + memory->bookkeeping, memory->ceiling);
}

Status storage_allocate(Device *device, size_t bytes, Storage **storage) {
  MemoryUse *memory = device->memory;
  if (memory->limit && memory->live + bytes > memory->limit)
    return FAIL(STATUS_NO_MEMORY,
                "out of memory: %zu bytes are needed, %zu are in use and the memory limit is %zu",
                bytes, memory->live, memory->limit);
  if (memory->ceiling) TRY(memory_check_fits(memory, bytes));
  size_t capacity =
      capacity_for(device->monitor.guarded ? bytes + (size_t)2 * GUARD_MARGIN : bytes);
  if (device->monitor.exact && !device->monitor.guarded && bytes) capacity = bytes;
  Storage *block = device->monitor.exact ? NULL : take_cached(device, capacity);
  if (!block) TRY(take_fresh(device, capacity, &block));
  block->bytes = bytes;
  block->references = 1;
  block->next = NULL;
  memory->live += bytes;
  if (memory->live > memory->peak) memory->peak = memory->live;
  block->poison = block->overdrawn = 0;
  Status status = device->monitor.guarded ? guard_arm(block) : STATUS_OK;
  if (status == STATUS_OK)
    *storage = block;
  else
    storage_release(block);
  return status;
}

Status storage_promise(Device *device, size_t bytes, void *stand_in, Storage **storage) {
  if (!(*storage = malloc(sizeof **storage))) return FAIL_NO_HOST_MEMORY();
  **storage = (Storage){.data = stand_in, .bytes = bytes, .device = device, .references = 1};
  return STATUS_OK;
}

Status storage_fulfil(Storage *storage) {
  if (!storage_is_promised(storage)) return STATUS_OK;
  Storage *block;
  TRY(storage_allocate(storage->device, storage->bytes, &block));
  storage->data = block->data;
  storage->capacity = block->capacity;
  storage->poison = block->poison;
  free(block);
  return STATUS_OK;
}

void storage_release(Storage *storage) {
  if (--storage->references) return;
  if (storage->is_loan) {
    loan_end(storage);
    return;
  }
  if (storage_is_promised(storage)) {
    free(storage);
    return;
  }
  Device *device = storage->device;
  storage->revoked = false;
  if (storage->poison) storage->data = (char *)storage->data - GUARD_MARGIN;
  device->memory->live -= storage->bytes;
  Storage **list = &device->pool.free[class_of(storage->capacity)];
  storage->next = *list;
  *list = storage;
  device->memory->cached += storage->capacity;
}

void pool_trim(Device *device) {
  for (int i = 0; i < POOL_CLASSES; i++) {
    while (device->pool.free[i]) {
      Storage *block = device->pool.free[i];
      device->pool.free[i] = block->next;
      device->memory->cached -= block->capacity;
      device->backend->free(device, block->data, block->capacity);
      free(block);
    }
  }
}
