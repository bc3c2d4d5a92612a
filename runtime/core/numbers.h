// Small integer helpers.
#pragma once
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIB ((int64_t)1 << 20)

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t n, int64_t unit) { return (n + unit - 1) / unit; }
static inline int64_t round_up(int64_t n, int64_t unit) { return divide_up(n, unit) * unit; }

static inline int64_t greatest_common_divisor(int64_t a, int64_t b) {
  while (b) {
    int64_t remainder = a % b;
    a = b;
    b = remainder;
  }
  return a;
}

static inline int64_t product_of(const int64_t *sizes, int count) {
  int64_t product = 1;
  for (int i = 0; i < count; i++) product *= sizes[i];
  return product;
}
