// Schedules the primitives that take whole tensors, in a command of their own.
#include <string.h>

#include "core/selection.h"
#include "core/sort.h"
#include "graph/needs.h"

static bool are_siblings(const Node *a, const Node *b) {
  return a->primitive == b->primitive && a->result < b->result &&
         a->input_count == b->input_count &&
         memcmp(a->inputs, b->inputs, (size_t)a->input_count * sizeof(Node *)) == 0 &&
         memcmp(a->attribute_words, b->attribute_words, sizeof a->attribute_words) == 0;
}

// Field by field, as the form is compared as bytes.
static void take_form(TensorForm *form, const View *view, uintptr_t address) {
  size_t size = (size_t)view->layout.rank * sizeof(int64_t);
  form->is_given = true;
  form->dtype = view->dtype;
  form->layout.rank = view->layout.rank;
  memcpy(form->layout.shape, view->layout.shape, size);
  memcpy(form->layout.stride, view->layout.stride, size);
  form->low_bits = address & KNOWN_ADDRESS_BITS;
}

static BufferSlot take_input(Graph *graph, Node *input, TensorForm *form) {
  const Node *source = node_source(graph, input);
  int64_t size = (int64_t)dtype_size(input->view.dtype), offset = input->view.layout.offset;
  take_form(form, &input->view, node_base(source) + (uintptr_t)(offset * size));
  return (BufferSlot){BUFFER_READ, source->slot,
                      .offset = (offset - source->view.layout.offset) * size};
}

Status schedule_whole_tensors(Graph *graph, Node *first, const BoundStep *inner,
                              uintptr_t *next_address, Schedule *schedule) {
  WholeTensors whole;
  memset(&whole, 0, sizeof whole);
  memcpy(whole.attribute_words, first->attribute_words, sizeof whole.attribute_words);
  whole.input_count = first->input_count;
  BufferSlot slots[MAX_WHOLE_TENSORS + STEP_MAX_BUFFERS] = {0}; // each a NULL buffer
  for (int i = 0; i < first->input_count - (inner != NULL); i++)
    slots[i] = take_input(graph, first->inputs[i], &whole.tensors[i]);

  if (primitive_info(first->primitive)->results == RESULTS_IN_PLACE) {
    slots[1].use = BUFFER_WRITE;
    slots[1].write = first->slot;
    retire(graph, first);
  }
  for (Node *node = first; node->kind == NODE_PRIMITIVE; node = node->next) {
    if (node_is_live(node)) {
      int place = node->input_count + node->result;
      place_in_memory(node, node->view.dtype, next_address);
      take_form(&whole.tensors[place], &node->view, node->plan.address);
      slots[place] = (BufferSlot){BUFFER_RESULT, .node = node->slot};
      retire(graph, node);
    }
    if (node->next == &graph->pending || !are_siblings(node, node->next)) break;
  }
  Command command = {.primitive = first->primitive,
                     .buffer_count = MAX_WHOLE_TENSORS,
                     .attributes = &whole,
                     .attribute_size = sizeof whole};
  if (inner) {
    command.step = inner->step;
    command.scalar_count = inner->step->program.scalar_count;
    for (int i = 0; i < step_buffer_count(inner->step); i++)
      slots[command.buffer_count++] = inner->buffers[i];
  }
  return schedule_add(schedule, first->device, &command, slots, inner ? inner->scalars : NULL,
                      "nothing fuses with it");
}

static bool is_top_k_of(Graph *graph, const Node *node, const Node *scores) {
  return node->primitive == PRIMITIVE_SORT && node_is_live(node) &&
         node_source(graph, node->inputs[0]) == scores;
}

Node *top_k_reading(Graph *graph, Node *scores, const Step *step, int lookahead) {
  Node *sort = scores->next;
  for (; sort != &graph->pending && !is_top_k_of(graph, sort, scores); sort = sort->next)
    if (!lookahead--) return NULL;
  if (sort == &graph->pending || scores->requested) return NULL;
  Node *next = sort->next;
  int results = 1 + (next != &graph->pending && are_siblings(sort, next) && node_is_live(next));
  SortAttributes top;
  memcpy(&top, sort->attribute_words, sizeof top);
  const Layout *input = &sort->inputs[0]->view.layout;
  int dim = selection_dimension(step, sort->view.layout.stride[top.dim]);
  bool suits = scores->plan.uses == results && layout_is_contiguous(input) &&
               layout_count(input) == node_count(scores) && dim >= 0 &&
               step->shape[dim] == input->shape[top.dim] && top.kept < step->shape[dim] &&
               top.kept <= MOST_SELECTED;
  return suits ? sort : NULL;
}
