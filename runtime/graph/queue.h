// Where a graph's commands go: to their devices at once, or into a capture.
#pragma once
#include "graph/node.h"

typedef struct Capture Capture;

// A command with all that one run of it needs.
typedef struct {
  Device *device;
  const Command *command;
  Prepared *prepared; // NULL for a command that is not worth keeping
  char **buffers;
  Node *const *tensors; // for each buffer, the one whose storage it lies in, or NULL
  uint64_t written;     // the set of the buffers that it stores to
  Scalar *scalars;
  const char *ending; // for a step or whole tensors, why it ends where it does
} Submission;

struct Queue {
  Status (*allocate)(Queue *queue, Device *device, size_t bytes, Storage **storage);
  Status (*submit)(Queue *queue, const Submission *submission);
  Capture *capture; // that the commands end up in, or NULL
};

// The one that runs them.
Queue *device_queue(void);

// While there is one, no work runs, so no value can be read.
static inline Capture *graph_capture(const Graph *graph) { return graph->queue->capture; }

// Queues a command that is no part of the graph, on tensors that are values or NULL. Pending work
// that it depends on, or that depends on it, must have been evaluated.
Status graph_submit(Graph *graph, Device *device, const Command *command, Node *const *tensors,
                    uint64_t written, Scalar *scalars);
