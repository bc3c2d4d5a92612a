// Indexing, in two loops: the first checks and converts the indices a vector at a time, which
// leaves the second with only loads and stores.
#pragma once
#include "cpu/loops/vector.h"

static bool add_offsets(int64_t count, int64_t *offsets, const int64_t *indices, Choices choices) {
  int64_t bad = 0;
  PRAGMA(omp simd reduction(| : bad))
  for (int64_t i = 0; i < count; i++) {
    const uint64_t place = place_of(indices[i], choices.size);
    bad |= place >= (uint64_t)choices.size;
    offsets[i] = (int64_t)((uint64_t)offsets[i] + place * (uint64_t)choices.stride);
  }
  return !bad;
}

SPECIALISED void pick_each(int64_t count, char *out, const char *from, int64_t size) {
  UNROLLED_FOR (int64_t i = 0; i < count; i++) {
    int64_t offset;
    memcpy(&offset, out + i * (int64_t)sizeof offset, sizeof offset);
    memcpy(out + i * size, from + offset * size, (size_t)size);
  }
}

static bool gather(int64_t count, char *out, const char *from, size_t element_size,
                   const int64_t *indices, Choices choices) {
  if (!add_offsets(count, (int64_t *)out, indices, choices)) return false;
  switch (element_size) {
  case 1: pick_each(count, out, from, 1); break;
  case 2: pick_each(count, out, from, 2); break;
  case 4: pick_each(count, out, from, 4); break;
  default: pick_each(count, out, from, 8); break;
  }
  return true;
}
