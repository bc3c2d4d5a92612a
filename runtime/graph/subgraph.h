// The nodes that a pure function has built on some tensors, kept so that they can be built again on
// others of the same form without calling it. Arguments that were one node must be so again.
#pragma once
#include "graph/node.h"

enum { SUBGRAPH_MAX_ARGUMENTS = 8, SUBGRAPH_MAX_NODES = 64 };

// A node, with places in the subgraph for its inputs. The arguments take the first places.
typedef struct {
  NodeKind kind;
  Device *device;
  Primitive primitive;
  Op op;
  DType dtype, operand_type;
  bool rounds;
  uint8_t result, input_count, inputs[NODE_MAX_INPUTS];
  uint64_t attribute_words[ATTRIBUTE_WORDS];
  Layout layout; // a view's offset counts from its input's
} NodePattern;

// The state of the graph before the function is called.
typedef struct {
  Node *const *arguments;
  int argument_count;
  uint64_t serial, evaluations;
  unsigned rounding; // the set of the arguments that are to be rounded
} SubgraphStart;

SubgraphStart subgraph_start(Graph *graph, Node *const *arguments, int argument_count);
// Fills in `patterns`, the result's last, and returns their number. That is 0 if the function has
// done more than build them, or if they are too many.
int subgraph_take(Graph *graph, const SubgraphStart *start, Node *result,
                  NodePattern patterns[SUBGRAPH_MAX_NODES]);
Status subgraph_build(Graph *graph, const NodePattern *patterns, int count, Node *const *arguments,
                      int argument_count, Node **result);
