#include "graph/shortcut.h"

#include "graph/planner.h"
#include "graph/queue.h"

enum { FROM_NOTHING = -2, FROM_RESULT = -1 };

typedef struct {
  Device *device;
  Prepared *prepared;
  View result; // but for its storage
  size_t result_bytes;
  struct {
    int from; // an argument, or one of those above
    int64_t offset;
  } buffers[STEP_MAX_BUFFERS];
  Scalar scalars[STEP_MAX_SCALARS];
} Shortcut;

void shortcut_free(void *shortcut) {
  prepared_release(((Shortcut *)shortcut)->prepared);
  free(shortcut);
}

Status shortcut_take(Graph *graph, const PureCall *call, Node **result) {
  Shortcut *shortcut = memo_find(&graph->shortcuts, &call->key);
  if (!shortcut) return STATUS_OK;
  TRY(graph_may_go_on(graph));
  View view = shortcut->result;
  TRY(storage_allocate(shortcut->device, shortcut->result_bytes, &view.storage));
  TRY(node_create_value(graph, &view, result));
  char *buffers[STEP_MAX_BUFFERS];
  for (int i = 0; i < shortcut->prepared->command.buffer_count; i++) {
    int from = shortcut->buffers[i].from;
    const char *start = from == FROM_NOTHING  ? NULL
                        : from == FROM_RESULT ? view.storage->data
                                              : view_data(&call->tensors[from]->view);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    buffers[i] = (char *)((uintptr_t)start + (uintptr_t)shortcut->buffers[i].offset);
  }
  return device_run(shortcut->device, shortcut->prepared, buffers, shortcut->scalars);
}

// A queue that runs commands, and notes the first.
typedef struct {
  Queue queue;
  const PureCall *call;
  const Node *result;
  int submissions;
  bool is_understood;
  Shortcut shortcut;
} Learner;

// False unless the tensor lies in the storage of one argument alone, or is the result.
static bool find_origin(const Learner *learner, const Node *tensor, int *from) {
  *from = tensor == learner->result ? FROM_RESULT : FROM_NOTHING;
  for (int i = learner->call->tensor_count - 1; tensor && i >= 0; i--) {
    const Node *argument = learner->call->tensors[i];
    if (argument->view.storage != tensor->view.storage) continue;
    if (*from >= 0 && learner->call->tensors[*from] != argument) return false;
    *from = i;
  }
  return !tensor || *from != FROM_NOTHING;
}

static bool note(Learner *learner, const Submission *work) {
  Shortcut *shortcut = &learner->shortcut;
  if (!work->command->step || work->prepared->scratch_bytes) return false;
  shortcut->device = work->device;
  shortcut->prepared = prepared_retain(work->prepared);
  for (int i = 0; i < work->command->scalar_count; i++) shortcut->scalars[i] = work->scalars[i];
  for (int i = 0; i < work->command->buffer_count; i++) {
    int *from = &shortcut->buffers[i].from;
    if (!find_origin(learner, work->tensors[i], from)) return false;
    const Node *origin = *from >= 0 ? learner->call->tensors[*from] : work->tensors[i];
    shortcut->buffers[i].offset =
        (int64_t)((uintptr_t)work->buffers[i] - (origin ? (uintptr_t)view_data(&origin->view) : 0));
  }
  return true;
}

static Status submit(Queue *queue, const Submission *work) {
  Learner *learner = (Learner *)queue;
  learner->is_understood = !learner->submissions++ && note(learner, work);
  return device_queue()->submit(device_queue(), work);
}

Status shortcut_learn(Graph *graph, const PureCall *call, Node *result) {
  Learner learner = {
      {device_queue()->allocate, submit, NULL}, call, node_source(graph, result), 0, false, {0}};
  graph_request(graph, result, NEED_EXACT);
  graph->queue = &learner.queue;
  Status status = graph_evaluate(graph, EVALUATE_LAST);
  graph->queue = device_queue();
  graph_withdraw_requests(graph);
  Shortcut *shortcut =
      status == STATUS_OK && learner.is_understood ? malloc(sizeof *shortcut) : NULL;
  if (!shortcut) {
    if (learner.shortcut.prepared) prepared_release(learner.shortcut.prepared);
    return status;
  }
  *shortcut = learner.shortcut;
  shortcut->result = node_source(graph, result)->view;
  shortcut->result_bytes = shortcut->result.storage->bytes;
  memo_add(&graph->shortcuts, &call->key, shortcut,
           sizeof *shortcut + prepared_size(shortcut->prepared));
  return STATUS_OK;
}
