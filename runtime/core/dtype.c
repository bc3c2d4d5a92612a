#include "core/dtype.h"

#include "core/half.h"
#include "op_support.h"

static const char *const NAMES[DTYPE_COUNT] = {
    [DTYPE_BOOL] = "bool", [DTYPE_U8] = "u8",     [DTYPE_I32] = "i32", [DTYPE_I64] = "i64",
    [DTYPE_F16] = "f16",   [DTYPE_BF16] = "bf16", [DTYPE_F32] = "f32", [DTYPE_F64] = "f64",
};

const char *dtype_name(DType dtype) { return NAMES[dtype]; }

bool dtype_from_name(const char *name, DType *dtype) {
  for (*dtype = 0; *dtype <= DTYPE_F64; ++*dtype)
    if (strcmp(name, NAMES[*dtype]) == 0) return true;
  return false;
}

double element_to_float(DType dtype, const void *element) {
  switch (dtype) {
  case DTYPE_F16: return f32_of_f16(*(const uint16_t *)element);
  case DTYPE_BF16: return f32_of_bf16(*(const uint16_t *)element);
  case DTYPE_F32: return *(const float *)element;
  case DTYPE_F64: return *(const double *)element;
  default: return (double)element_to_integer(dtype, element);
  }
}

int64_t element_to_integer(DType dtype, const void *element) {
  if (dtype == DTYPE_I64) return *(const int64_t *)element;
  return dtype == DTYPE_I32 ? *(const int32_t *)element : *(const uint8_t *)element;
}

void element_from_float(DType dtype, void *element, double value) {
  switch (dtype) {
  case DTYPE_BOOL: *(uint8_t *)element = value != 0; break;
  case DTYPE_U8: *(uint8_t *)element = (uint8_t)FLOAT_TO_I32(value); break;
  case DTYPE_I32: *(int32_t *)element = FLOAT_TO_I32(value); break;
  case DTYPE_I64: *(int64_t *)element = FLOAT_TO_I64(value); break;
  case DTYPE_F16: *(uint16_t *)element = f16_of_f32((float)value); break;
  case DTYPE_BF16: *(uint16_t *)element = bf16_of_f32((float)value); break;
  case DTYPE_F32: *(float *)element = (float)value; break;
  case DTYPE_F64: *(double *)element = value; break;
  }
}

void element_from_integer(DType dtype, void *element, int64_t value) {
  switch (dtype) {
  case DTYPE_U8: *(uint8_t *)element = (uint8_t)value; break;
  case DTYPE_I32: *(int32_t *)element = (int32_t)value; break;
  case DTYPE_I64: *(int64_t *)element = value; break;
  case DTYPE_F32: *(float *)element = (float)value; break;
  default: element_from_float(dtype, element, (double)value);
  }
}
