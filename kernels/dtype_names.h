// The identifiers that dtypes.def uses. Both C and CUDA compile this.
#pragma once

typedef enum {
#define DTYPE(identifier, ...) identifier,
#include "dtypes.def"
#undef DTYPE
} DType;

typedef enum { KIND_BOOL, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT } NumberKind; // a bool is 0 or 1
