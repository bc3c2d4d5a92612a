// An element's key: the unsigned integer that sorts as it should. Compiles as C and as CUDA C++.
#pragma once
#include "op_support.h"

// All are as wide as the element.
typedef struct {
  unsigned long long sign;    // the bit, if the type has one
  unsigned long long largest; // for a float, the greatest magnitude that is not NaN; else 0
  unsigned long long flip;    // every bit, for a descending order
} KeyOrder;

// Both zeros have one key, and every NaN has the one after that of the largest number.
#define DEFINE_SORT_KEY(name, Key)                                                                 \
  OP_FUNCTION Key name(KeyOrder order, Key bits) {                                                 \
    const Key sign = (Key)order.sign, largest = (Key)order.largest, magnitude = bits & (sign - 1); \
    const Key of_number = bits & sign ? sign - magnitude : sign + magnitude;                       \
    const Key of_float = magnitude > largest ? sign + largest + 1 : of_number;                     \
    return (largest ? of_float : bits ^ sign) ^ (Key)order.flip;                                   \
  }
DEFINE_SORT_KEY(sort_key32, unsigned)
DEFINE_SORT_KEY(sort_key64, unsigned long long)
