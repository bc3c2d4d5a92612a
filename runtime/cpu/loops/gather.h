// Indexing, in two loops: the first checks and converts the indices a vector at a time, which
// leaves the second with only loads and stores.
#pragma once
#include "cpu/loops/vector.h"

SPECIALISED bool places_by_stride(int64_t count, uint64_t *out, const char *ids, int64_t stride,
                                  size_t id_size, int64_t end, int64_t size) {
  uint64_t signs = 0; // AVX2 has no unsigned comparison
  for (int64_t i = 0; i < count; i++) {
    out[i] = place_of(id_size == 4 ? ((const int32_t *)ids)[i * stride]
                                   : ((const int64_t *)ids)[i * stride],
                      end);
    signs |= out[i] | ((uint64_t)size - 1 - out[i]);
  }
  return !(signs >> 63);
}

static bool places(int64_t count, uint64_t *out, const char *ids, int64_t stride, size_t id_size,
                   int64_t end, int64_t size) {
  if (stride != 1) return places_by_stride(count, out, ids, stride, id_size, end, size);
  return id_size == 4 ? places_by_stride(count, out, ids, 1, 4, end, size)
                      : places_by_stride(count, out, ids, 1, 8, end, size);
}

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
                   const int64_t *indices, Choices choices, bool has_offsets) {
  if (!has_offsets && choices.stride == 1) {
    if (!places(count, (uint64_t *)out, (const char *)indices, 1, 8, choices.size, choices.size))
      return false;
  } else {
    if (!has_offsets) memset(out, 0, (size_t)count * sizeof(int64_t));
    if (!add_offsets(count, (int64_t *)out, indices, choices)) return false;
  }
  switch (element_size) {
  case 1: pick_each(count, out, from, 1); break;
  case 2: pick_each(count, out, from, 2); break;
  case 4: pick_each(count, out, from, 4); break;
  default: pick_each(count, out, from, 8); break;
  }
  return true;
}
