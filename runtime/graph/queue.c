#include "graph/queue.h"

static Status allocate(Queue *queue, Device *device, size_t bytes, Storage **storage) {
  (void)queue;
  return storage_allocate(device, bytes, storage);
}

static Status run(Queue *queue, const Submission *work) {
  (void)queue;
  return work->prepared
             ? device_run(work->device, work->prepared, work->buffers, work->scalars)
             : device_run_once(work->device, work->command, work->buffers, work->scalars);
}

Queue *device_queue(void) {
  static Queue queue = {allocate, run, NULL};
  return &queue;
}

Status graph_submit(Graph *graph, Device *device, const Command *command, Node *const *tensors,
                    uint64_t written, Scalar *scalars) {
  char *buffers[COMMAND_MAX_BUFFERS];
  for (int i = 0; i < command->buffer_count; i++)
    buffers[i] = tensors[i] ? view_data(&tensors[i]->view) : NULL;
  return graph->queue->submit(
      graph->queue, &(Submission){device, command, NULL, buffers, tensors, written, scalars, NULL});
}
