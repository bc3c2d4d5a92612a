// How a running step reports bad data. Compiles as C and as CUDA C++.
#pragma once

enum { FAULT_NONE, FAULT_INDEX, FAULT_ZERO_DIVISOR };

typedef struct {
  long long kind;
  long long index, size; // for FAULT_INDEX
} Fault;
