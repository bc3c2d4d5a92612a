// Turns elements into the keys of kernels/sort/key.h.
#pragma once
#include "cpu/loops/vector.h"

#define KEYS_OF(Element, Key, key_of)                                                              \
  do {                                                                                             \
    Key least = (Key)UINT64_MAX;                                                                   \
    for (int64_t i = 0; i < count; i++) {                                                          \
      const Key key = key_of(order, ((const Element *)from)[i * stride]);                          \
      ((Key *)keys)[i] = key;                                                                      \
      least = key < least ? key : least;                                                           \
    }                                                                                              \
    return least;                                                                                  \
  } while (0)

SPECIALISED uint64_t keys_by_stride(KeyOrder order, int64_t count, void *keys, const char *from,
                                    int64_t stride, size_t element_size) {
  switch (element_size) {
  case 1: KEYS_OF(uint8_t, uint32_t, sort_key32);
  case 2: KEYS_OF(uint16_t, uint32_t, sort_key32);
  case 4: KEYS_OF(uint32_t, uint32_t, sort_key32);
  default: KEYS_OF(uint64_t, uint64_t, sort_key64);
  }
}

static uint64_t sort_keys(KeyOrder order, int64_t count, void *keys, const char *from,
                          int64_t stride, size_t element_size) {
  return stride == 1 ? keys_by_stride(order, count, keys, from, 1, element_size)
                     : keys_by_stride(order, count, keys, from, stride, element_size);
}

#undef KEYS_OF
