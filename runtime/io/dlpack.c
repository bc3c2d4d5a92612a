#include "io/dlpack.h"

enum {
  DL_INT = 0,
  DL_UINT = 1,
  DL_FLOAT = 2,
  DL_BFLOAT = 4,
  DL_BOOL = 6,
  DL_FLOAT8_E4M3FN = 10,
  DL_FLOAT8_E5M2 = 12
};

DLDataType dlpack_type_of(DType dtype) {
  static const uint8_t CODES[DTYPE_COUNT] = {
#define DTYPE(identifier, name, kind, size, digits, exponent_bits, compute, public, safetensors,   \
              numpy, dlpack)                                                                       \
  [identifier] = (dlpack),
#include "dtypes.def"
#undef DTYPE
  };
  return (DLDataType){.code = CODES[dtype], .bits = 8 * dtype_size(dtype), .lanes = 1};
}

Status dlpack_dtype(DLDataType type, DType *dtype) {
  for (*dtype = 0; (int)*dtype < DTYPE_COUNT; ++*dtype) {
    DLDataType known = dlpack_type_of(*dtype);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return STATUS_OK;
  }
  return FAIL(STATUS_INVALID,
              "there is no dtype for DLPack's type code %d with %d bits and %d lanes", type.code,
              type.bits, type.lanes);
}
