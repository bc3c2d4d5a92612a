// Arrays that grow.
#pragma once
#include <stdlib.h>

#include "core/status.h"

// Start from {0}, and end with free(array.items).
#define ARRAY(Item)                                                                                \
  struct {                                                                                         \
    Item *items; /* NOLINT(bugprone-macro-parentheses) */                                          \
    size_t count, capacity;                                                                        \
  }

// Makes room for `more` items after those that it has, and evaluates to a Status.
#define ARRAY_RESERVE(array, more)                                                                 \
  ((array).count + (more) <= (array).capacity                                                      \
       ? STATUS_OK                                                                                 \
       : array_grow((void *)&(array).items, &(array).capacity, (array).count + (more),             \
                    sizeof(__typeof__(*(array).items))))

// `items` points to the pointer.
Status array_grow(void *items, size_t *capacity, size_t needed, size_t item_size);
