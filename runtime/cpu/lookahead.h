// Prefetches the next tile a little before each loop over this one. A tile is otherwise read by one
// loop and written by another, and memory stands idle during all those between.
#pragma once
#include "cpu/box.h"
#include "cpu/processor.h"

enum {
  MAX_STREAMS = 4,
  UNCACHED = 1 << 19, // elements, from which a step's data is taken to come from main memory
};

typedef struct {
  int count;
  struct {
    const char *next, *end;
    int64_t share; // in bytes, for each loop
  } streams[MAX_STREAMS];
} Lookahead;

// Takes those operands whose part of the `coming` tile is one run of memory. At offset 0 it is a
// broadcast row, which is in the cache already.
static inline void lookahead_aim(Lookahead *ahead, const Step *step, const Tile *coming,
                                 bool with_stores, int loops) {
  const Instruction *at = step->program.code, *end = at + step->program.length;
  for (ahead->count = 0; at < end && ahead->count < MAX_STREAMS; at++) {
    if (at->per_row || !(at->op == OP_LOAD || (at->op == OP_STORE && with_stores))) continue;
    const Operand *operand = &step->operands[at->slot];
    const int64_t size = (int64_t)dtype_size(operand->dtype), bytes = coming->count * size;
    const int64_t offset = box_offset(coming, step->rank, operand->stride);
    if (!offset || !box_is_packed(coming, operand->stride)) continue;
    ahead->streams[ahead->count].next = operand->data + offset * size;
    ahead->streams[ahead->count].end = operand->data + offset * size + bytes;
    ahead->streams[ahead->count++].share = round_up(divide_up(bytes, loops), CACHE_LINE);
  }
}

static inline void lookahead_advance(Lookahead *ahead) {
  for (int i = 0; i < ahead->count; i++) {
    const char *next = ahead->streams[i].next;
    const int64_t bytes = min_i64(ahead->streams[i].share, ahead->streams[i].end - next);
    for (int64_t at = 0; at < bytes; at += CACHE_LINE) __builtin_prefetch(next + at, 0, 2);
    ahead->streams[i].next += bytes;
  }
}
