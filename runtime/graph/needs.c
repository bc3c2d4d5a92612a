#include "graph/needs.h"

// Kernels address these directly, so they cannot be computed on the way.
static bool must_be_in_memory(const Node *reader, int input) {
  if (reader->kind == NODE_MATMUL) return true;
  return input > 0 && (reader->kind == NODE_WRITE || reader->op == OP_GATHER);
}

static bool overwrites(Graph *graph, Node *write, Node *read) {
  const Node *target = node_source(graph, write->inputs[1]), *source = node_source(graph, read);
  if (target->kind != NODE_VALUE || source->kind != NODE_VALUE) return target == source;
  return views_overlap(&target->view, &source->view);
}

// Whether a write changes what the node reads, at a time when it could still be computed.
static bool is_spoiled_before(Graph *graph, const Node *node, Node *first_write, uint64_t horizon) {
  for (Node *write = first_write; write && write->serial < horizon; write = write->plan.next_write)
    for (int i = 0; i < node->input_count; i++)
      if (overwrites(graph, write, node->inputs[i])) return true;
  return false;
}

static void use_inputs(Graph *graph, const Node *node) {
  uint64_t horizon = node->plan.need || node_is_heavy(node) ? node->serial : node->plan.horizon;
  for (int i = 0; i < node->input_count; i++) {
    Node *source = node_source(graph, node->inputs[i]);
    if (!node_is_pending(source)) continue;
    source->plan.uses++;
    if (horizon > source->plan.horizon) source->plan.horizon = horizon;
    if (must_be_in_memory(node, i)) source->plan.need = NEED_EXACT;
  }
}

static bool reads_memory(Graph *graph, const Node *node) {
  for (int i = 0; i < node->input_count; i++) {
    const Node *source = node_source(graph, node->inputs[i]);
    if (source->kind == NODE_VALUE || source->requested == NEED_EXACT) return true;
  }
  return false;
}

int mark_needs(Graph *graph, Occasion occasion) {
  bool more_to_come = occasion != EVALUATE_LAST;
  Node *head = &graph->pending, *next_write = NULL;
  for (Node *node = head->next; node != head; node = node->next) node->plan = (Plan){0};
  int reductions = 0;
  for (Node *node = head->previous; node != head; node = node->previous) {
    Plan *plan = &node->plan;
    if (node->requested > plan->need) plan->need = node->requested;
    if (!plan->need && occasion == EVALUATE_BARRIER && reads_memory(graph, node))
      plan->need = NEED_WIDE;
    uint64_t horizon = more_to_come ? UINT64_MAX : node_is_heavy(node) ? 0 : plan->horizon;
    if (next_write && !plan->need && is_spoiled_before(graph, node, next_write, horizon))
      plan->need = NEED_WIDE;
    if (node->kind == NODE_WRITE) {
      plan->need = NEED_EXACT;
      plan->next_write = next_write;
      next_write = node;
    }
    if (!node_is_live(node)) continue;
    use_inputs(graph, node);
    reductions += node->kind == NODE_REDUCE;
  }
  return reductions;
}

// Recursion is bounded, because what dies here was computed within one step.
void retire_inputs(Graph *graph, Node *node) {
  for (int i = 0; i < node->input_count; i++) {
    Node *source = node_source(graph, node->inputs[i]);
    if (node_is_pending(source) && --source->plan.uses == 0 && !source->plan.need)
      retire_inputs(graph, source);
  }
}
