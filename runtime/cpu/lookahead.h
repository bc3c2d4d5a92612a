// Memory to prefetch while a chain runs. In a reduction a tile is read by one loop and written by
// another, and memory would otherwise stand idle during all those between. The chain asks for a
// little with each block, since the processor stalls when it has too many requests in flight.
#pragma once
#include "core/numbers.h"
#include "cpu/processor.h"

enum { MAX_STREAMS = 4 };

typedef struct {
  const char *next, *end;
  int64_t element_size;
} Stream;

typedef struct {
  int count;
  Stream streams[MAX_STREAMS];
} Lookahead;
