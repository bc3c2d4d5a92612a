// Counted device memory, drawn from a caching pool.
#pragma once
#include <stddef.h>

#include "core/status.h"

typedef struct Device Device;

typedef struct Storage {
  void *data; // aligned to STORAGE_ALIGNMENT and padded to a multiple of it
  size_t bytes, capacity;
  Device *device;
  size_t references;
  struct Storage *next; // in the pool, or in a list of scratch blocks
} Storage;

enum { STORAGE_ALIGNMENT = 256, POOL_CLASSES = 8 * 64 };

// What all the devices of one runtime use together, in bytes.
typedef struct {
  size_t live, peak, cached;
  size_t limit; // on live; 0 for none
} MemoryUse;

// Released blocks by size class. A device runs its work in order, so a block can be handed out
// again at once, even while work that uses it is still queued.
typedef struct {
  Storage *free[POOL_CLASSES];
} Pool;

// Uninitialised memory, with one reference.
Status storage_allocate(Device *device, size_t bytes, Storage **storage);
static inline Storage *storage_retain(Storage *storage) {
  storage->references++;
  return storage;
}
void storage_release(Storage *storage);
// Gives the device's cached blocks back to the system.
void pool_trim(Device *device);
