// Element types, and single values of them.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// In order of promotion, except that f16 with bf16 gives f32.
typedef enum {
  DTYPE_BOOL, // one byte, 0 or 1
  DTYPE_U8,
  DTYPE_I32,
  DTYPE_I64,
  DTYPE_F16,
  DTYPE_BF16,
  DTYPE_F32,
  DTYPE_F64,
} DType;
enum { DTYPE_COUNT = DTYPE_F64 + 1 };

// One value, in the member for dtype_compute of its type; bool is in u8.
typedef union {
  uint8_t u8;
  int32_t i32;
  int64_t i64;
  float f32;
  double f64;
} Scalar;

// Also the type's name in Lua and in device code.
const char *dtype_name(DType dtype);
bool dtype_from_name(const char *name, DType *dtype);

static inline size_t dtype_size(DType dtype) {
  static const uint8_t sizes[DTYPE_COUNT] = {1, 1, 4, 8, 2, 2, 4, 8};
  return sizes[dtype];
}
static inline bool dtype_is_float(DType dtype) { return dtype >= DTYPE_F16; }
static inline bool dtype_is_half(DType dtype) { return dtype == DTYPE_F16 || dtype == DTYPE_BF16; }
// The type in which values of `dtype` are computed.
static inline DType dtype_compute(DType dtype) { return dtype_is_half(dtype) ? DTYPE_F32 : dtype; }

static inline DType dtype_promote(DType a, DType b) {
  if (a != b && dtype_is_half(a) && dtype_is_half(b)) return DTYPE_F32;
  return a > b ? a : b;
}

static inline bool dtype_holds_integer(DType dtype, int64_t value) {
  switch (dtype) {
  case DTYPE_BOOL: return value == 0 || value == 1;
  case DTYPE_U8: return value >= 0 && value <= UINT8_MAX;
  case DTYPE_I32: return value >= INT32_MIN && value <= INT32_MAX;
  default: return true;
  }
}

// Access to one element in host memory, converting as a cast does.
double element_to_float(DType dtype, const void *element);
int64_t element_to_integer(DType dtype, const void *element); // not for float types
void element_from_float(DType dtype, void *element, double value);
void element_from_integer(DType dtype, void *element, int64_t value);
