// A pure function's call that came to one command, kept by a key of the caller's. A later call with
// that key then needs no nodes but its result. Only for work that is to run at once.
#pragma once
#include "graph/node.h"

// The key must fix all that a signature would: the function, its arguments' form, and the
// KNOWN_ADDRESS_BITS of each tensor.
typedef struct {
  MemoKey key;
  Node *const *tensors; // the arguments, which are values
  int tensor_count;
} PureCall;

// Leaves `result` alone if there is no shortcut.
Status shortcut_take(Graph *graph, const PureCall *call, Node **result);
// Evaluates the call's pending result, and keeps a shortcut if it can.
Status shortcut_learn(Graph *graph, const PureCall *call, Node *result);
void shortcut_free(void *shortcut);
