// What the attention kernels and the host code that launches them agree on. Compiles as C and as
// CUDA C++.
#pragma once
#include "fault.h"

// [batch, head, token, width], dense along the width. Strides count elements.
typedef struct {
  const char *data;
  long long batch_stride, head_stride, token_stride;
  int width;
} Tokens;

typedef struct {
  Tokens q, k, v;
  char *output;       // contiguous
  const int *lengths; // of each batch entry's keys, or NULL if all count
  FaultReport *report;
  int batches, heads, group; // `group` heads in a row share their keys and values
  int queries, keys, causal;
  float scale;
} Attention;

// On the FMA units: a block takes a few rows that share their keys, and one split of those.
enum { ROW_WARPS = 8, LANE_ELEMENTS = 8, LEAST_SPLIT_KEYS = 256 };

// The softmax of some keys: a row's top score and total weight, then its weighted sums.
enum { PART_TOP, PART_TOTAL, PART_SUMS };

typedef struct {
  Attention attention;
  float *partials; // [row block][split][row][PART_SUMS + value width]
} AttentionRowArguments;

// On Hopper's tensor cores: a warpgroup takes 64 queries.
enum { GROUP_QUERIES = 64, BOX_COLUMNS = 64, ATTENTION_SHARED_BYTES = 227 * 1024 };

typedef struct {
  Attention attention;
  int query_tiles;
  int chunk_heads; // so many heads are worked on together, so that their keys stay in the L2 cache
  // For f32 alone, as [batch, key head, width]: what undoes each column's scale, or 0 if it is
  // empty.
  const float *k_scales, *v_scales;
} AttentionTileArguments;

// The pre-pass of f32, which splits k and v into [batch, key head, hi or lo, key, width].
enum { SPLIT_THREADS = 256, SPLIT_COLUMNS = 32 };

typedef struct {
  Attention attention;
  char *halves[2];
  float *scales[2];
  int padding; // keys past a length are made zero, up to a multiple of this
} SplitKeysArguments;
