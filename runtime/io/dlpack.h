// What DLPack's types mean here.
#pragma once
#include "core/view.h"
#include "io/dlpack_abi.h"

DLDataType dlpack_type_of(DType dtype);
Status dlpack_dtype(DLDataType type, DType *dtype);
