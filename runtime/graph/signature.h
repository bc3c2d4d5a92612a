// All that the schedule of the pending graph depends on: everything but addresses and constants.
// Of the addresses, it has the alignments, and if anything is written, how they overlap.
#pragma once
#include "graph/planner.h"

// Fills in graph->signature, and gives each pending node, and each that they read, its slot there.
Status signature_take(Graph *graph, Occasion occasion);
