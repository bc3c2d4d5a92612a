// The commands of PRIMITIVE_ATTENTION. q, k, v and the result are [batch..., head, token, width],
// dense along the width; the batches of k and v may broadcast. Any step takes the scaled scores as
// its OP_PRODUCT and "stores" those to use, over [batch..., head, query, key].
#pragma once
#include "core/numbers.h"
#include "core/view.h"

typedef struct {
  float scale;
  bool causal, has_lengths;
  uint16_t unused;
} AttentionAttributes;

// The first buffers. The lengths are i32, and contiguous.
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_LENGTHS };
// The last dimensions, counted from the end.
enum { TOKENS_WIDTH = 1, TOKENS_TOKEN, TOKENS_HEAD };

static inline int batch_rank(const Layout *tokens) { return tokens->rank - TOKENS_HEAD; }
static inline int64_t tokens_size(const Layout *tokens, int from_end) {
  return tokens->shape[tokens->rank - from_end];
}
// It is 0 along a dimension that has a size of 1, or is not there.
static inline int64_t tokens_stride(const Layout *tokens, int from_end) {
  int d = tokens->rank - from_end;
  return d >= 0 && tokens->shape[d] > 1 ? tokens->stride[d] : 0;
}

typedef struct {
  DType dtype;
  int64_t batches, heads, key_heads, queries, keys, width, value_width;
} AttentionSize;

static inline AttentionSize attention_size(DType dtype, const Layout *q, const Layout *v) {
  return (AttentionSize){dtype,
                         .batches = product_of(q->shape, batch_rank(q)),
                         .heads = tokens_size(q, TOKENS_HEAD),
                         .key_heads = tokens_size(v, TOKENS_HEAD),
                         .queries = tokens_size(q, TOKENS_TOKEN),
                         .keys = tokens_size(v, TOKENS_TOKEN),
                         .width = tokens_size(q, TOKENS_WIDTH),
                         .value_width = tokens_size(v, TOKENS_WIDTH)};
}

// Of both products, with nothing masked.
static inline double attention_flops(const AttentionSize *size) {
  return 2.0 * (double)(size->batches * size->heads * size->queries) * (double)size->keys *
         (double)(size->width + size->value_width);
}

// Whether tokens can be read 16 bytes at a time, by TMA too.
static inline bool tokens_are_aligned(const Layout *layout, DType dtype, uintptr_t address) {
  for (int d = TOKENS_TOKEN; d <= layout->rank; d++)
    address |= (uintptr_t)tokens_stride(layout, d) * dtype_size(dtype);
  return address % 16 == 0 && tokens_size(layout, TOKENS_WIDTH) % 8 == 0 &&
         (tokens_stride(layout, TOKENS_TOKEN) || tokens_size(layout, TOKENS_TOKEN) == 1);
}
