#include "graph/plan_cache.h"

#include <stdlib.h>
#include <string.h>

#include "graph/ops.h"

// Where an operand's address comes from: a node of the signature, and how far into it.
typedef struct {
  int node;
  bool is_result;
  char **address; // in the step
  int64_t offset;
} Origin;

struct CachedPlan {
  bool confirmed;
  int length, origin_count;
  uint64_t words[SIGNATURE_WORDS];
  Origin origins[STEP_MAX_OPERANDS + 2];
  struct {
    int node;
    DType type;
  } scalars[STEP_MAX_SCALARS];
  Step step;
};

// The most that one node adds: itself, and three inputs with their layouts.
enum { NODE_WORDS = 3 + MAX_RANK + 3 * (3 + 2 * MAX_RANK) };

static int place_of(const Signature *signature, const Node *node) {
  int place = 0;
  while (place < signature->node_count && signature->nodes[place] != node) place++;
  return place;
}

// A pending node or a constant is told by its age, and any other by its place among the nodes.
static uint64_t *write_input(Signature *signature, Graph *graph, const Node *reader, Node *input,
                             uint64_t *word) {
  const Node *source = node_source(graph, input);
  uint64_t identity = reader->serial - source->serial;
  if (input->kind == NODE_CONSTANT) signature->nodes[signature->node_count++] = input;
  if (input->kind == NODE_VALUE || input->kind == NODE_POSITION) {
    identity = (uint64_t)place_of(signature, input);
    if (identity == (uint64_t)signature->node_count)
      signature->nodes[signature->node_count++] = input;
  }
  const Layout *layout = &input->view.layout;
  *word++ = input->kind | input->view.dtype << 4 | (unsigned)layout->rank << 8 | identity << 16;
  if (node_is_pending(input) || input->kind == NODE_CONSTANT) return word;
  if (input->kind != NODE_VALUE) *word++ = (uint64_t)layout->offset;
  for (int d = 0; d < layout->rank; d++) {
    *word++ = (uint64_t)layout->shape[d];
    *word++ = (uint64_t)layout->stride[d];
  }
  return word;
}

static uint64_t header_of(const Node *node, uint64_t age) {
  uint64_t header = node->op | node->view.dtype << 8 | node->operand_type << 12 |
                    node->requested << 16 | (unsigned)node->rounds << 18 |
                    (unsigned)node->view.layout.rank << 20 | age << 32;
  if (node->kind == NODE_MAP) return header;
  return header |
         (uint64_t)(node->kind == NODE_REDUCE ? node->reduced_dims
                                              : node->matmul.precision << 4 | node->matmul.engine)
             << 24;
}

bool signature_init(Signature *signature, Graph *graph) {
  const Node *first = graph->pending.next;
  uint64_t *word = signature->words, hash = 0;
  signature->node_count = 0;
  for (Node *node = graph->pending.next; node != &graph->pending; node = node->next) {
    if (node->kind == NODE_WRITE || node->kind == NODE_CHECKED || node->device != first->device)
      return false;
    if (word + NODE_WORDS > signature->words + SIGNATURE_WORDS ||
        signature->node_count + 4 > SIGNATURE_NODES)
      return false;
    const Layout *layout = &node->view.layout;
    hash = hash * 33 + (*word++ = header_of(node, node->serial - first->serial));
    // Other shapes follow from the inputs'.
    for (int d = 0; node->op == OP_CAST && d < layout->rank; d++)
      *word++ = (uint64_t)layout->shape[d];
    for (int i = 0; i < node->input_count; i++)
      word = write_input(signature, graph, node, node->inputs[i], word);
    hash = hash * 33 + word[-1] +
           (layout->rank
                ? (uint64_t)layout->shape[0] << 20 ^ (uint64_t)layout->shape[layout->rank - 1] << 8
                : 0);
    signature->nodes[signature->node_count++] = node;
  }
  signature->length = (int)(word - signature->words);
  signature->hash = hash * 0x9e3779b97f4a7c15 >> 56;
  return true;
}

CachedPlan *plan_cache_find(const Graph *graph, const Signature *signature) {
  CachedPlan *plan = graph->plans[signature->hash % CACHED_PLANS];
  bool matches =
      plan && plan->confirmed && plan->length == signature->length &&
      memcmp(plan->words, signature->words, (size_t)plan->length * sizeof *plan->words) == 0;
  return matches ? plan : NULL;
}

Status cached_plan_run(CachedPlan *plan, Graph *graph, const Signature *signature) {
  TRY(graph_may_go_on(graph));
  Step *step = &plan->step;
  for (int i = 0; i < step->program.scalar_count; i++) {
    const Node *constant = signature->nodes[plan->scalars[i].node];
    number_convert(constant->view.dtype, constant->constant, plan->scalars[i].type,
                   &step->scalars[i]);
  }
  Device *device = graph->pending.next->device;
  Storage *storage[STEP_MAX_OPERANDS];
  Node *results[STEP_MAX_OPERANDS];
  int count = 0;
  Status status = STATUS_OK;
  for (const Origin *origin = plan->origins; origin < plan->origins + plan->origin_count;
       origin++) {
    Node *node = signature->nodes[origin->node];
    if (!origin->is_result) {
      *origin->address = view_data(&node->view) + origin->offset;
      continue;
    }
    status = storage_allocate(device, (size_t)node_count(node) * dtype_size(node->view.dtype),
                              &storage[count]);
    if (status != STATUS_OK) break;
    *origin->address = storage[count]->data;
    results[count++] = node;
  }
  if (status == STATUS_OK) status = device->backend->run(device, step);
  for (int i = 0; i < count; i++) {
    if (status == STATUS_OK)
      node_complete(graph, results[i], storage[i]);
    else
      storage_release(storage[i]);
  }
  return status;
}

static void add_origin(CachedPlan *plan, const Signature *signature, const Node *node,
                       Operand *operand) {
  bool is_result = node->kind != NODE_VALUE;
  plan->origins[plan->origin_count++] =
      (Origin){place_of(signature, node), is_result, &operand->data,
               is_result ? 0 : operand->data - view_data(&node->view)};
}

CachedPlan *plan_cache_add(Graph *graph, const Signature *signature, const Builder *builder) {
  CachedPlan **entry = &graph->plans[signature->hash % CACHED_PLANS];
  if (!*entry && !(*entry = malloc(sizeof **entry))) return NULL;
  CachedPlan *plan = *entry;
  plan->confirmed = false;
  plan->length = signature->length;
  memcpy(plan->words, signature->words, (size_t)plan->length * sizeof *plan->words);
  Step *step = &plan->step;
  *step = builder->step;

  plan->origin_count = 0;
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++) {
    if (at->op == OP_LOAD || at->op == OP_STORE)
      add_origin(plan, signature, builder->operand_nodes[at->slot], &step->operands[at->slot]);
    if (at->op == OP_SCALAR) {
      plan->scalars[at->slot].node = place_of(signature, builder->scalar_nodes[at->slot]);
      plan->scalars[at->slot].type = at->dtype;
    }
  }
  if (step->program.primitive == PRIMITIVE_MATMUL) {
    add_origin(plan, signature, builder->members[0].node->inputs[0], &step->product.a);
    add_origin(plan, signature, builder->members[0].node->inputs[1], &step->product.b);
  }
  return plan;
}

void cached_plan_confirm(CachedPlan *plan) { plan->confirmed = true; }
