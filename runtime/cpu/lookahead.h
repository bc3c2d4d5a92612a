// Memory to prefetch while a chain runs. In a reduction a tile is read by one loop and written by
// another, and memory would otherwise stand idle during all those between.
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

// A little at a time, since the processor stalls when it has too many requests in flight.
static inline void lookahead_advance(Lookahead *ahead, int64_t elements) {
  for (Stream *stream = ahead->streams; stream < ahead->streams + ahead->count; stream++) {
    const int64_t bytes = min_i64(elements * stream->element_size, stream->end - stream->next);
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(stream->next + at, 0, 2);
    stream->next += bytes;
  }
}
