#include "graph/needs.h"

// Kernels address these directly, so they cannot be computed on the way.
static bool must_be_in_memory(const Node *reader, int input) {
  if (primitive_info(reader->primitive)->before == BEFORE_NOTHING) return true;
  return input > 0 && (reader->kind == NODE_WRITE || reader->op == OP_GATHER);
}

static bool overwrites(Graph *graph, Node *write, Node *read) {
  const Node *target = node_source(graph, write->inputs[1]), *source = node_source(graph, read);
  if (target->kind != NODE_VALUE || source->kind != NODE_VALUE) return target == source;
  return views_overlap(&target->view, &source->view);
}

// The writes that come after some node.
typedef struct {
  Node *first;
  uintptr_t low, high; // the addresses that they can reach, which rules most readers out at once
  bool to_pending;
} Writes;

static void add_write(Graph *graph, Writes *writes, Node *write) {
  write->plan.next_write = writes->first;
  writes->first = write;
  const Storage *target = node_source(graph, write->inputs[1])->view.storage;
  writes->to_pending |= !target;
  if (!target) return;
  if ((uintptr_t)target->data < writes->low) writes->low = (uintptr_t)target->data;
  if ((uintptr_t)target->data + target->bytes > writes->high)
    writes->high = (uintptr_t)target->data + target->bytes;
}

static bool may_reach(const Writes *writes, const Node *source) {
  const Storage *storage = source->view.storage;
  if (!storage) return writes->to_pending && node_is_pending(source);
  return (uintptr_t)storage->data < writes->high &&
         (uintptr_t)storage->data + storage->bytes > writes->low;
}

// Whether a write changes what the node reads, at a time when it could still be computed.
static bool is_spoiled_before(Graph *graph, const Node *node, const Writes *writes,
                              uint64_t horizon) {
  for (int i = 0; i < node->input_count; i++) {
    if (!may_reach(writes, node_source(graph, node->inputs[i]))) continue;
    for (Node *write = writes->first; write && write->serial < horizon;
         write = write->plan.next_write)
      if (overwrites(graph, write, node->inputs[i])) return true;
  }
  return false;
}

static bool is_random(Graph *graph, const Node *node) {
  if (node->kind != NODE_MAP) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *source = node_source(graph, node->inputs[i]);
    if (node_is_pending(source) && source->plan.is_random) return true;
  }
  return op_is_random(node->op);
}

enum { MOST_FETCHES = 8 };

static int count_fetches(Graph *graph, const Node *node) {
  if (node->kind != NODE_MAP) return 0;
  int fetches = node->op == OP_REMAP;
  for (int i = 0; i < node->input_count; i++) {
    const Node *source = node_source(graph, node->inputs[i]);
    if (node_is_pending(source)) fetches += source->plan.fetches;
  }
  return (int)min_i64(fetches, MOST_FETCHES + 1);
}

// A stencil of stencils would be computed again for each of its points.
static bool is_fetched_too_often(const Node *node) {
  const Plan *plan = &node->plan;
  if (!plan->is_remapped || plan->uses < 2) return false;
  return plan->is_random || plan->fetches * plan->uses > MOST_FETCHES;
}

// Random numbers are too slow to make again for each element that they are broadcast to.
static bool is_worth_storing(const Node *reader, const Node *input, const Node *source) {
  return source->plan.is_random && node_count(source) > 1 &&
         max_i64(node_count(reader), node_count(input)) > node_count(source);
}

static void use_inputs(Graph *graph, const Node *node) {
  uint64_t horizon = node->plan.need || node_is_heavy(node) ? node->serial : node->plan.horizon;
  for (int i = 0; i < node->input_count; i++) {
    Node *source = node_source(graph, node->inputs[i]);
    if (!node_is_pending(source)) continue;
    source->plan.uses++;
    source->plan.is_remapped |= node->op == OP_REMAP && i == 0;
    if (horizon > source->plan.horizon) source->plan.horizon = horizon;
    if (!source->plan.need && is_worth_storing(node, node->inputs[i], source))
      source->plan.need = NEED_WIDE;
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
  Node *head = &graph->pending;
  Writes writes = {.low = UINTPTR_MAX};
  for (Node *node = head->next; node != head; node = node->next)
    node->plan = (Plan){.is_random = is_random(graph, node), .fetches = count_fetches(graph, node)};
  int reductions = 0;
  for (Node *node = head->previous; node != head; node = node->previous) {
    Plan *plan = &node->plan;
    if (node->requested > plan->need) plan->need = node->requested;
    if (!plan->need && occasion == EVALUATE_BARRIER && reads_memory(graph, node))
      plan->need = NEED_WIDE;
    if (!plan->need && is_fetched_too_often(node)) plan->need = NEED_WIDE;
    uint64_t horizon = more_to_come ? UINT64_MAX : node_is_heavy(node) ? 0 : plan->horizon;
    if (writes.first && !plan->need && is_spoiled_before(graph, node, &writes, horizon))
      plan->need = NEED_WIDE;
    if (node->kind == NODE_WRITE) {
      plan->need = NEED_EXACT;
      add_write(graph, &writes, node);
    }
    if (occasion == EVALUATE_SHED && !node_is_live(node)) plan->need = NEED_WIDE;
    // Scores cannot be stored, so their reader runs before anything can change what they read.
    if (node->is_symbolic) plan->need = node->requested;
    if (node_takes_scores(node)) plan->need = NEED_EXACT;
    if (!node_is_live(node)) continue;
    use_inputs(graph, node);
    reductions += node->primitive == PRIMITIVE_REDUCE;
  }
  return reductions;
}

// Recursion is bounded, because what dies here was computed within one step.
void retire_inputs(Graph *graph, Node *node) {
  for (int i = 0; i < node->input_count; i++) {
    Node *source = node_source(graph, node->inputs[i]);
    if (node_is_unscheduled(source) && --source->plan.uses == 0 && !source->plan.need)
      retire_inputs(graph, source);
  }
}

void retire(Graph *graph, Node *node) {
  retire_inputs(graph, node);
  node->plan.is_scheduled = true;
  node->plan.need = NEED_NONE;
  node->plan.uses = 0;
}

void place_in_memory(Node *node, DType stored_as, uintptr_t *next_address) {
  node->plan.stored_as = stored_as;
  node->plan.address = *next_address;
  *next_address +=
      (uintptr_t)round_up(node_count(node) * (int64_t)dtype_size(stored_as), STORAGE_ALIGNMENT);
}
