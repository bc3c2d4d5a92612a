// Finds what an evaluation has to compute, and which of it has to be in memory.
#pragma once
#include "graph/planner.h"

// Pending work that is never computed twice, nor on the way to something else.
static inline bool node_is_heavy(const Node *node) { return node->kind != NODE_MAP; }
static inline bool node_is_live(const Node *node) { return node->plan.uses || node->plan.need; }

static inline bool node_takes_scores(const Node *node) {
  return node->kind == NODE_PRIMITIVE && node->inputs[node->input_count - 1]->is_symbolic;
}

// Whether it is pending, and no step of the schedule computes it yet.
static inline bool node_is_unscheduled(const Node *node) {
  return node_is_pending(node) && !node->plan.is_scheduled;
}
// Whether it is a value, or will be in memory once the steps so far have run.
static inline bool node_is_in_memory(const Node *node) {
  return node->kind == NODE_VALUE || (node_is_pending(node) && node->plan.is_scheduled);
}
// For such a node: the start of its storage, and the dtype that it has there.
static inline uintptr_t node_base(const Node *node) {
  return node->kind == NODE_VALUE ? (uintptr_t)node->view.storage->data : node->plan.address;
}
static inline DType node_stored_type(const Node *node) {
  return node_is_pending(node) ? node->plan.stored_as : node->view.dtype;
}

// Fills in the plans of the pending nodes, and returns the number of live reductions.
int mark_needs(Graph *graph, Occasion occasion);
// Takes back the node's uses of its inputs, and theirs if nothing else wants them.
void retire_inputs(Graph *graph, Node *node);
// Once a command of the schedule stores the node.
void retire(Graph *graph, Node *node);
// Gives the node the next of the addresses that stand for new memory.
void place_in_memory(Node *node, DType stored_as, uintptr_t *next_address);
