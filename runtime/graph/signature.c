#include "graph/signature.h"

#include <string.h>

// The most that one node adds: itself, and its inputs, each a view of something new.
enum {
  INPUT_WORDS = 2 * (2 + 2 * MAX_RANK),
  NODE_WORDS = 2 + ATTRIBUTE_WORDS + MAX_RANK + NODE_MAX_INPUTS * INPUT_WORDS,
};

static void give_slot(Signature *signature, Node *node) {
  node->signed_in = signature->serial;
  node->slot = (uint32_t)signature->nodes.count;
  signature->nodes.items[signature->nodes.count++] = node;
}

static uint64_t *write_layout(uint64_t *word, const Layout *layout, uint64_t start) {
  *word++ = start;
  for (int d = 0; d < layout->rank; d++) {
    *word++ = (uint64_t)layout->shape[d];
    *word++ = (uint64_t)layout->stride[d];
  }
  return word;
}

static uint64_t tag_of(const Node *node, uint64_t slot) {
  return node->kind | node->view.dtype << 8 | (unsigned)node->view.layout.rank << 16 | slot << 32;
}

// A node that has a slot is told by that alone.
static uint64_t *write_input(uint64_t *word, Graph *graph, Node *input) {
  Signature *signature = &graph->signature;
  Node *source = node_source(graph, input);
  if (source != input) {
    *word++ = tag_of(input, 0);
    word = write_layout(word, &input->view.layout, (uint64_t)input->view.layout.offset);
  }
  bool is_new = source->signed_in != signature->serial;
  if (is_new) give_slot(signature, source);
  *word++ = tag_of(source, source->slot);
  if (!is_new || source->kind == NODE_CONSTANT) return word;
  const View *view = &source->view;
  return write_layout(word, &view->layout,
                      view->storage ? (uintptr_t)view_data(view) & KNOWN_ADDRESS_BITS
                                    : (uint64_t)view->layout.offset);
}

static uint64_t *write_work(uint64_t *word, Graph *graph, Node *node) {
  const Layout *layout = &node->view.layout;
  *word++ = tag_of(node, (uint64_t)node->op | node->operand_type << 8 | node->primitive << 16 |
                             (unsigned)node->input_count << 24 | (unsigned)node->result << 28) |
            node->requested << 20 | (unsigned)node->rounds << 22;
  *word++ = (uintptr_t)node->device ^ (uint64_t)node->depth << 48;
  bool has_attributes = node->kind != NODE_MAP || node->op == OP_REMAP || node->op == OP_GATHER;
  for (int i = 0; has_attributes && i < ATTRIBUTE_WORDS; i++) *word++ = node->attribute_words[i];
  for (int d = 0; d < layout->rank; d++) *word++ = (uint64_t)layout->shape[d];
  for (int i = 0; i < node->input_count; i++) word = write_input(word, graph, node->inputs[i]);
  give_slot(&graph->signature, node);
  return word;
}

// Laid over the signature's words, three to each.
typedef struct {
  uint64_t low, high, slot;
} Range;

static int by_address(const void *a, const void *b) {
  const Range *first = a, *second = b;
  if (first->low != second->low) return first->low < second->low ? -1 : 1;
  return first->slot < second->slot ? -1 : 1;
}

// For each value in a chain of overlapping ones: the first of the chain, and how far on it lies.
static Status write_overlaps(Signature *signature) {
  size_t slots = signature->nodes.count, count = 0;
  TRY(ARRAY_RESERVE(signature->words, 5 * slots));
  uint64_t *places = signature->words.items + signature->words.count;
  Range *ranges = (Range *)(places + 2 * slots);
  for (size_t slot = 0; slot < slots; slot++) {
    const Node *node = signature->nodes.items[slot];
    if (node->kind != NODE_VALUE) continue;
    Span span = view_span(&node->view);
    ranges[count++] = (Range){span.low, span.high, slot};
  }
  qsort(ranges, count, sizeof *ranges, by_address);
  memset(places, 0, 2 * slots * sizeof *places);
  Range chain = {0};
  for (const Range *range = ranges; range < ranges + count; range++) {
    if (range->low >= chain.high) {
      chain = *range;
      continue;
    }
    places[2 * range->slot] = chain.slot + 1;
    places[2 * range->slot + 1] = range->low - chain.low;
    if (range->high > chain.high) chain.high = range->high;
  }
  signature->words.count += 2 * slots;
  return STATUS_OK;
}

Status signature_take(Graph *graph, Occasion occasion) {
  Signature *signature = &graph->signature;
  signature->serial++;
  signature->nodes.count = signature->words.count = 0;
  TRY(ARRAY_RESERVE(signature->words, 1));
  signature->words.items[signature->words.count++] = occasion;
  bool has_writes = false;
  for (Node *node = graph->pending.next; node != &graph->pending; node = node->next) {
    TRY(ARRAY_RESERVE(signature->words, NODE_WORDS));
    TRY(ARRAY_RESERVE(signature->nodes, 1 + NODE_MAX_INPUTS));
    uint64_t *words = signature->words.items;
    signature->words.count =
        (size_t)(write_work(words + signature->words.count, graph, node) - words);
    has_writes |= node->kind == NODE_WRITE;
  }
  return has_writes ? write_overlaps(signature) : STATUS_OK;
}
