// How a running step reports bad data. Compiles as C and as CUDA C++.
#pragma once

enum { FAULT_NONE, FAULT_INDEX, FAULT_ZERO_DIVISOR, FAULT_WEIGHTS };

typedef struct {
  long long kind;
  long long index, size; // for FAULT_INDEX
} Fault;

// In the host's memory, where a kernel can write to it.
typedef struct {
  Fault fault;
  unsigned char *halt; // on the GPU: set too, so that the writes that are queued can hold back
} FaultReport;
