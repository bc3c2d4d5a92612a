// The commands of PRIMITIVE_SORT. Each sorts the rows of its input, keeping the order of ties, and
// gives the first values of each row and their indices.
#pragma once
#include "core/whole_tensors.h"
#include "loop_nest.h"
#include "sort/key.h"

// Places within a row are kept in 32 bits.
#define MAX_SORTED_LENGTH 4000000000LL

typedef struct {
  int dim, descending;
  int64_t kept;
} SortAttributes;

enum { SORT_INPUT, SORT_VALUES, SORT_INDICES }; // the buffers

// The results have the same strides. Those of `rows` and `along` are by the order of the buffers.
typedef struct {
  LoopNest rows;
  Offsets along;
  int64_t length, kept;
  int element_size;
  KeyOrder order;
} SortProblem;

SortProblem sort_problem(const Command *command);
