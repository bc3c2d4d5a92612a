// Element types, and single values of them.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/status.h"
#include "dtype_names.h"

enum {
#define DTYPE(...) +1 // NOLINT(bugprone-macro-parentheses)
  DTYPE_COUNT = 0
#include "dtypes.def"
#undef DTYPE
};

// A row of kernels/dtypes.def.
typedef struct {
  const char *name;
  NumberKind kind;
  uint8_t size, digits, exponent_bits;
  DType compute;
} DTypeInfo;

// In the header, so that a question about a known dtype is answered when compiling.
static const DTypeInfo DTYPE_INFO[DTYPE_COUNT] = {
#define DTYPE(identifier, name, kind, size, digits, exponent_bits, compute, ...)                   \
  [identifier] = {#name, kind, size, digits, exponent_bits, compute},
#include "dtypes.def"
#undef DTYPE
};

// One value, in the member for dtype_compute of its type; bool is in u8.
typedef union {
  uint8_t u8;
  int32_t i32;
  int64_t i64;
  float f32;
  double f64;
} Scalar;

static inline const char *dtype_name(DType dtype) { return DTYPE_INFO[dtype].name; }
bool dtype_from_name(const char *name, DType *dtype);
// Every name, with commas between them, for messages.
const char *dtype_names(void);

static inline size_t dtype_size(DType dtype) { return DTYPE_INFO[dtype].size; }
static inline bool dtype_is_float(DType dtype) { return DTYPE_INFO[dtype].kind == KIND_FLOAT; }
static inline bool dtype_is_integer(DType dtype) {
  return DTYPE_INFO[dtype].kind == KIND_SIGNED || DTYPE_INFO[dtype].kind == KIND_UNSIGNED;
}
// The type in which values of `dtype` are computed.
static inline DType dtype_compute(DType dtype) { return DTYPE_INFO[dtype].compute; }
// A float that is only stored, and is computed in f32.
static inline bool dtype_is_narrow(DType dtype) { return dtype_compute(dtype) != dtype; }
static inline bool dtype_is_half(DType dtype) {
  return dtype_is_float(dtype) && dtype_size(dtype) == 2;
}
static inline bool dtype_is_f8(DType dtype) {
  return dtype_is_float(dtype) && dtype_size(dtype) == 1;
}
// The dtype of what is computed from `dtype`. Eight bits are too few for a result.
static inline DType dtype_of_arithmetic(DType dtype) {
  return dtype_is_f8(dtype) ? DTYPE_F32 : dtype;
}

// Bools, then integers, then floats.
static inline int dtype_category(DType dtype) {
  return dtype_is_float(dtype) ? 2 : dtype_is_integer(dtype);
}
// Whether `dtype` has every value of `other`.
bool dtype_holds(DType dtype, DType other);
// The one of the higher category, or else the smallest dtype that holds both.
DType dtype_promote(DType a, DType b);

// Whether a value is within the dtype's range. A float dtype may still round it.
static inline bool dtype_holds_integer(DType dtype, int64_t value) {
  const DTypeInfo *info = &DTYPE_INFO[dtype];
  if (info->kind == KIND_FLOAT) return true;
  return (value < 0 && info->kind == KIND_SIGNED ? ~value : value) >> info->digits == 0;
}

// Access to one element in host memory, converting as a cast does, with one rounding.
double element_to_float(DType dtype, const void *element);
int64_t element_to_integer(DType dtype, const void *element); // not for float types
void element_from_float(DType dtype, void *element, double value);
void element_from_integer(DType dtype, void *element, int64_t value);

// A caller's number has the type f64, i64 or bool; the last is kept in i64.
// Refuses one that an integer dtype cannot hold.
Status number_check_fits(DType type, Scalar number, DType dtype);
void number_convert(DType type, Scalar number, DType dtype, void *element);
