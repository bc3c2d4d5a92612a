// A loaded extension: a user's host code, built by nvcc. runtime/extension/ has the other side.
#pragma once
#include "bind/operation.h"
#include "extension/abi.h"

// A tensor that host code has been given.
typedef struct HeldTensor {
  HostTensor shown;
  Node *node;
  Storage *stand_in; // with margins, if the node's has none; or NULL
  bool may_write;
  int place; // among the running call's arguments, or 0
  struct HeldTensor *next, **link;
} HeldTensor;

typedef struct {
  Host host;
  Runtime *runtime;
  const HostEntry *entry;
  void *library;
  int file;    // that the library was loaded from
  Device *gpu; // or NULL
  Text source; // for reports
  size_t references;
  HeldTensor *tensors;
  bool left_threads;

  // Of the running call.
  const Call *call;
  int base; // the top of its stack
  char failure[2048];
} Extension;

// Where a running call has these on its stack.
enum { EXTENSION_SLOT = 1, OPERATIONS_SLOT };

// extension.c
Status extension_enter_gpu(Extension *extension);
void extension_leave_gpu(const Extension *extension);
void extension_release(Extension *extension);

// host_values.c
// The Lua value at `index`, whose tensors are put in memory. What holds its lists is left on the
// stack. `place` is the argument's number, or 0 for the result of an operation.
HostValue read_host_value(Extension *extension, int index, int place);
// Asks the next evaluation for the tensors of the value at `index`.
void request_host_value(const Call *call, int index, int place);
void push_host_value(const Call *call, const HostValue *value);
// Frees the tensors of the value at `index`, which nothing else refers to.
void free_host_value(const Call *call, int index);
HeldTensor *hold_tensor(Extension *extension, Node *node, int place, bool may_write);
void drop_tensor(Extension *extension, HeldTensor *tensor);

// host_services.c
void offer_host_services(Host *host);

// host_capture.c
// Adds work that host code has recorded to the running capture, or frees it.
Status capture_host_graph(Extension *extension, HostGraph *graph);
