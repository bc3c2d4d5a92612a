// A stable sort of unsigned keys, a byte at a time from the least.
#pragma once
#include <stdbool.h>

#include "cpu/thread_pool.h"

typedef struct {
  ThreadPool *pool; // NULL for the caller's thread alone
  const void *keys;
  bool is_wide;   // they have 64 bits, and else 32
  int64_t count;  // below 2^32
  uint64_t *room; // for twice as many
} RadixSort;

// Returns a part of `room`, in which the low half of each word is the place of the next key in
// order.
const uint64_t *radix_sort(const RadixSort *sort);
