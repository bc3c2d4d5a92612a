#include "core/array.h"

#include <string.h>

Status array_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
  void *memory;
  memcpy((void *)&memory, items, sizeof memory);
  if (needed < 2 * *capacity) needed = 2 * *capacity;
  if (!(memory = reallocarray(memory, needed, item_size))) return FAIL_NO_HOST_MEMORY();
  memcpy(items, (void *)&memory, sizeof memory);
  *capacity = needed;
  return STATUS_OK;
}
