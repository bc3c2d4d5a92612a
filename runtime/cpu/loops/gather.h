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

SPECIALISED int64_t offset_at(const void *offsets, bool wide, int64_t i) {
  return wide ? ((const int64_t *)offsets)[i] : ((const int32_t *)offsets)[i];
}

// Whether `count` offsets are evenly spaced by `step`.
SPECIALISED bool is_run(const void *offsets, bool wide, int64_t count, int64_t step) {
  if (wide) return false;
  const uint32_t *run = offsets;
  uint32_t differs = 0, expected = run[0];
  for (int64_t i = 0; i < count; i++, expected += (uint32_t)step) differs |= run[i] ^ expected;
  return !differs;
}

// LANES elements, from `last` backwards.
SPECIALISED void reverse(char *restrict to, const char *restrict last, int64_t size) {
#define REVERSE(T)                                                                                 \
  SIMD_FOR (int i = 0; i < LANES; i++) ((T *)to)[i] = ((const T *)last)[-i]
  switch (size) {
  case 1: REVERSE(uint8_t); break;
  case 2: REVERSE(uint16_t); break;
  case 4: REVERSE(uint32_t); break;
  default: REVERSE(uint64_t); break;
  }
#undef REVERSE
}

// Away from the edges, a shifted or reversed read takes neighbours, and so whole vectors.
SPECIALISED void fetch_each(int64_t count, char *restrict out, const char *restrict from,
                            int64_t stride, int64_t size, Values offsets, bool wide) {
  if (!offsets.step && stride == 1) {
    memcpy(out, from + offset_at(offsets.data, wide, 0) * size, (size_t)(count * size));
    return;
  }
  int64_t first = 0;
  if (offsets.step && count >= LANES) {
    const int64_t start = offset_at(offsets.data, wide, 0);
    const bool descends =
        offset_at(offsets.data, wide, count - 1) == start - (count - 1) * (1 + stride);
    if (descends && is_run(offsets.data, wide, count, -1 - stride))
      for (; first + LANES <= count; first += LANES)
        reverse(out + first * size, from + (start - first) * size, size);
  }
  for (; first < count; first += LANES) {
    const char *group = offsets.data + first / LANES * offsets.step * (wide ? 8 : 4);
    const char *base = from + first * stride * size,
               *start = base + offset_at(group, wide, 0) * size;
    const bool is_whole = first + LANES <= count;
    char *to = out + first * size;
    if (is_whole && is_run(group, wide, LANES, 1 - stride)) {
      memcpy(to, start, (size_t)(LANES * size));
    } else if (is_whole && is_run(group, wide, LANES, -stride)) {
      for (int64_t i = 0; i < LANES; i++) memcpy(to + i * size, start, (size_t)size);
    } else if (is_whole && is_run(group, wide, LANES, -1 - stride)) {
      reverse(to, start, size);
    } else {
      for (int64_t i = 0; i < min_i64(LANES, count - first); i++)
        memcpy(to + i * size, base + (i * stride + offset_at(group, wide, i)) * size, (size_t)size);
    }
  }
}

static void fetch(int64_t count, char *out, const char *from, int64_t stride, size_t element_size,
                  Values offsets, DType offset_type) {
  if (offset_type == DTYPE_I64) {
    fetch_each(count, out, from, stride, (int64_t)element_size, offsets, true);
    return;
  }
  switch (element_size) {
  case 1: fetch_each(count, out, from, stride, 1, offsets, false); break;
  case 2: fetch_each(count, out, from, stride, 2, offsets, false); break;
  case 4: fetch_each(count, out, from, stride, 4, offsets, false); break;
  default: fetch_each(count, out, from, stride, 8, offsets, false); break;
  }
}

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
