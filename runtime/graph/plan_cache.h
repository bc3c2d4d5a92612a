// Remembers how short graphs that came to one step were planned. Planning is a third of a small
// call's time on the host, and a loop asks for the same plan again and again.
#pragma once
#include "graph/builder.h"

enum { SIGNATURE_WORDS = 320, SIGNATURE_NODES = 64 };

// All that the plan of the pending graph depends on: everything but addresses and constants.
typedef struct {
  int length, node_count;
  uint64_t hash, words[SIGNATURE_WORDS];
  Node *nodes[SIGNATURE_NODES]; // the pending ones and the values and constants that they read
} Signature;

// False if the graph is too long, or has writes or checks, whose plans depend on more.
bool signature_init(Signature *signature, Graph *graph);

// The plan for this signature, or NULL.
CachedPlan *plan_cache_find(const Graph *graph, const Signature *signature);
// Runs the step and completes its results.
Status cached_plan_run(CachedPlan *plan, Graph *graph, const Signature *signature);

// Notes the finished step of `builder`, whose results have their own dtypes. It may take the place
// of another plan, and is not found until it is confirmed to be the graph's only step. NULL if
// there is no memory.
CachedPlan *plan_cache_add(Graph *graph, const Signature *signature, const Builder *builder);
void cached_plan_confirm(CachedPlan *plan);
