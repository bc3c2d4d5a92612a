// Stands in for every header of torch, ATen, c10 and pybind11: the names that published extensions
// use, over lunafuse's tensors.
#pragma once
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <limits>

#include "cuda.hpp"
#include "dispatch.hpp"
#include "functions.hpp"
#include "indexing.hpp"
#include "module.hpp"

namespace torch {
using namespace at;
using Dtype = ScalarType;
constexpr Dtype kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble, kU8 = kByte, kI8 = kChar,
                kI32 = kInt, kI64 = kLong, kF16 = kHalf, kF32 = kFloat, kF64 = kDouble;
// There is no autograd to turn off.
struct NoGradGuard {};
namespace cuda {
using namespace at::cuda;
}
} // namespace torch
