#include "bind/evaluation.h"

#include "bind/arguments.h"

// A fused function is evaluated early beyond these, which bound the planner's recursion and the
// writes that wait. One that has made fewer operations than the last is never cut for its memory,
// nor settled because it reads a value.
enum { MAX_PENDING_DEPTH = 256, MAX_PENDING_OPERATIONS = 2048, FEW_OPERATIONS = 16 };
// After this many, a GPU is given its first work, to do while the rest of the function is built.
enum { HEAD_START_OPERATIONS = 192 };

Status run_pending(const Call *call, Occasion occasion) {
  Graph *graph = call->graph;
  if (graph->pending.next == &graph->pending) return STATUS_OK;
  // A result that a dropped handle still refers to would be kept, and the host does not say when
  // it has run out.
  if (call->runtime->scope.promised > 256 * MIB) collect_tensors(call);
  call->runtime->memory.can_collect = true;
  Status status = graph_evaluate(graph, occasion);
  call->runtime->memory.can_collect = false;
  if (status == STATUS_NO_MEMORY) {
    make_room(call);
    status = graph_evaluate(graph, occasion);
  }
  if (status != STATUS_OK) graph_withdraw_requests(graph);
  if (occasion == EVALUATE_LAST) graph_abandon(graph);
  return status;
}

// Pending work holds what it reads, which in a loop could be far more than the plain function ever
// needs at once.
static bool holds_too_much(const Call *call) {
  const Runtime *runtime = call->runtime;
  int64_t before = (int64_t)runtime->scope.held, budget = max_i64(before, 256 * MIB);
  if (runtime->memory.limit)
    budget = min_i64(budget, ((int64_t)runtime->memory.limit - before) / 2);
  if (runtime->memory.ceiling)
    budget = min_i64(budget, ((int64_t)runtime->memory.ceiling - before) / 2);
  return (int64_t)bytes_held(runtime) - before > max_i64(budget, 0);
}

static void shed_pending(const Call *call) {
  collect_tensors(call);
  Status status = holds_too_much(call) ? graph_evaluate(call->graph, EVALUATE_SHED) : STATUS_OK;
  if (status != STATUS_NO_MEMORY) check(call, status); // the function may yet fit as it is
  collect_tensors(call);
  call->runtime->scope.held = bytes_held(call->runtime);
}

// The product that an operation has just made, perhaps with a bias after it; or NULL.
static Node *product_under(Graph *graph, Node *newest) {
  Node *node = node_source(graph, newest);
  if (node->kind == NODE_MAP && node->op == OP_ADD) node = node_source(graph, node->inputs[0]);
  return node_is_pending(node) && node->op == OP_PRODUCT ? node : NULL;
}

// Steps end before a product in any case. A cut elsewhere leaves halves of steps, which need
// kernels of their own.
static void cut_before(const Call *call, Node *product) {
  Scope *scope = &call->runtime->scope;
  if (scope->operations > MAX_PENDING_OPERATIONS / 2) {
    scope->operations = 0;
    scope_settle(call);
  }
  scope->was_cut = true;
  for (int i = 0; i < product->input_count; i++)
    graph_request(call->graph, product->inputs[i], NEED_EXACT);
  check(call, run_pending(call, EVALUATE_LONG));
}

void shorten_if_long(const Call *call, Node *newest) {
  Scope *scope = &call->runtime->scope;
  if (newest && newest->device->is_host)
    scope->promised += (size_t)node_count(newest) * dtype_size(newest->view.dtype);
  if (scope->settled) graph_drop_fresh(call->graph);
  if (newest && newest->depth > MAX_PENDING_DEPTH << call->graph->is_rescoring) {
    graph_request(call->graph, newest, NEED_WIDE);
    check(call, run_pending(call, EVALUATE_LONG));
  }
  if (call->graph->is_rescoring || ++scope->operations < FEW_OPERATIONS) return;
  bool is_early = !scope->was_cut && newest && !newest->device->is_host;
  int enough = is_early ? HEAD_START_OPERATIONS : MAX_PENDING_OPERATIONS - MAX_PENDING_DEPTH;
  Node *product = newest && scope->operations > enough ? product_under(call->graph, newest) : NULL;
  if (holds_too_much(call)) {
    scope->operations = 0;
    shed_pending(call);
  } else if (product) {
    cut_before(call, product);
  } else if (scope->operations == MAX_PENDING_OPERATIONS) {
    scope->operations = 0;
    scope_settle(call);
    check(call, run_pending(call, EVALUATE_SHED));
  }
}

void prepare_read(const Call *call) {
  if (graph_capture(call->graph))
    raise_error(call, "cannot read a value while capturing, as no work has run yet; return the "
                      "tensor and read it after a replay");
  if (!call->runtime->scope.id) return;
  // Each read goes through all pending work, so what a loop drops must not pile up.
  if (call->runtime->scope.borrowed > 4 * FEW_OPERATIONS) scope_settle(call);
  check(call, run_pending(call, EVALUATE_READ));
}

Node *read_tensor(const Call *call, int index) {
  Node *node = tensor_argument(call, index);
  if (!graph_capture(call->graph)) graph_request(call->graph, node, NEED_EXACT);
  prepare_read(call);
  return tensor_argument(call, index);
}
