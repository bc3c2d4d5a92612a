// Finds what an evaluation has to compute, and which of it has to be in memory.
#pragma once
#include "graph/planner.h"

// Work that is never computed twice, nor on the way to something else.
static inline bool node_is_heavy(const Node *node) { return node->kind > NODE_MAP; }
static inline bool node_is_live(const Node *node) { return node->plan.uses || node->plan.need; }

// Fills in the plans of the pending nodes, and returns the number of live reductions.
int mark_needs(Graph *graph, Occasion occasion);
// Takes back the node's uses of its inputs, and theirs if nothing else wants them.
void retire_inputs(Graph *graph, Node *node);
