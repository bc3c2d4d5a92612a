// A scatter, as both back ends see it. Compiles as C and as CUDA C++.
//
// Each batch has `count` ids of its own. An id with its batch is an entry, which moves one value
// for each column to one of `size` places.
#pragma once
#include "loop_nest.h"

enum { SCATTER_SOURCE, SCATTER_TARGET, SCATTER_IDS }; // the buffers, and the order of all strides

typedef struct {
  LoopNest batches, columns;
  Offsets along;
  long long count, size;
  long long end;     // from which a negative id counts: the size, or 0 if it is an error
  long long id_size; // 4 or 8 bytes
} ScatterShape;

// The id at an offset in elements.
OP_FUNCTION long long scatter_id(const ScatterShape *shape, const char *ids, long long offset) {
  return shape->id_size == 4 ? ((const int *)ids)[offset] : ((const long long *)ids)[offset];
}
