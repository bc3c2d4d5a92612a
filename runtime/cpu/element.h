// Single elements of any size.
#pragma once
#include <stddef.h>
#include <string.h>

// With each size a constant, this is a move and no call.
static inline void copy_element(void *to, const void *from, size_t size) {
  switch (size) {
  case 1: memcpy(to, from, 1); break;
  case 2: memcpy(to, from, 2); break;
  case 4: memcpy(to, from, 4); break;
  default: memcpy(to, from, 8);
  }
}
