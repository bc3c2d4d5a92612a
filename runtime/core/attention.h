// The commands of PRIMITIVE_ATTENTION. q, k, v and the result are [batch, head, token, width], and
// dense along the width. The step, if there is one, takes the scaled scores as its OP_PRODUCT and
// "stores" those to use, over [batch..., head, query, key].
#pragma once
#include "core/view.h"

typedef struct {
  float scale;
  bool causal, has_lengths;
  uint16_t unused;
} AttentionAttributes;

// The first buffers. The lengths are i32, and contiguous.
enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_LENGTHS };
enum { TOKENS_BATCH, TOKENS_HEAD, TOKENS_TOKEN, TOKENS_WIDTH, TOKENS_RANK };

typedef struct {
  DType dtype;
  int64_t batches, heads, key_heads, queries, keys, width, value_width;
} AttentionSize;

static inline AttentionSize attention_size(DType dtype, const Layout *q, const Layout *v) {
  return (AttentionSize){dtype,
                         .batches = q->shape[TOKENS_BATCH],
                         .heads = q->shape[TOKENS_HEAD],
                         .key_heads = v->shape[TOKENS_HEAD],
                         .queries = q->shape[TOKENS_TOKEN],
                         .keys = v->shape[TOKENS_TOKEN],
                         .width = q->shape[TOKENS_WIDTH],
                         .value_width = v->shape[TOKENS_WIDTH]};
}

// Of both products, with nothing masked.
static inline double attention_flops(const AttentionSize *size) {
  return 2.0 * (double)(size->batches * size->heads * size->queries) * (double)size->keys *
         (double)(size->width + size->value_width);
}

// Whether tokens can be read 16 bytes at a time, by TMA too.
static inline bool tokens_are_aligned(const Layout *layout, DType dtype, uintptr_t address) {
  for (int d = 0; d < TOKENS_WIDTH; d++)
    if (layout->shape[d] > 1) address |= (uintptr_t)layout->stride[d] * dtype_size(dtype);
  return address % 16 == 0 && layout->shape[TOKENS_WIDTH] % 8 == 0 &&
         (layout->stride[TOKENS_TOKEN] || layout->shape[TOKENS_TOKEN] == 1);
}
