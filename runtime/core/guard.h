// Memory for a candidate under test. While a device is guarded, each new storage is full of NaN and
// lies between two margins, which show whether anything wrote outside it.
#pragma once
#include <stdbool.h>

#include "core/storage.h"

enum { GUARD_MARGIN = 4096 };

// Takes a block with room for both margins, moves its data past the first, and fills it.
Status guard_arm(Storage *storage);

// Where the margins were written to, in bytes from the storage's start: negative before it, and at
// least its size after it. Waits.
Status guard_find_breach(const Storage *storage, bool *breached, ptrdiff_t *offset);
// Copies to or from guarded storage that stands in for another of its size.
Status guard_copy(const Storage *from, const Storage *to);
