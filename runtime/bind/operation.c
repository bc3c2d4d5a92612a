#include "bind/operation.h"

// A fused function is evaluated early beyond these, which bound the planner's recursion and the
// writes that wait. One that has made fewer operations than the last is never cut for its memory,
// nor settled because it reads a value.
enum { MAX_PENDING_DEPTH = 256, MAX_PENDING_OPERATIONS = 2048, FEW_OPERATIONS = 16 };

// Lua sees only small handles, so its collector has to be driven by the bytes of tensors. A young
// collection is cheap, and lets a loop use the same blocks again while they are still in cache. It
// frees no old handle, so a full one follows when the bytes have grown enough to repay its cost: on
// a GPU, when they have doubled.
static size_t young_allowance(const Runtime *runtime) {
  return runtime->default_ordinal >= 0 ? 16 * MIB : MIB / 4;
}

static size_t garbage_allowance(const Call *call) {
  const Runtime *runtime = call->runtime;
  int64_t heap = max_i64(lua_gc(call->L, LUA_GCCOUNT), 0) << 10;
  int64_t kept = (int64_t)runtime->least_held;
  int64_t allowance = 16 * heap + (runtime->default_ordinal >= 0 ? max_i64(kept, 256 * MIB) : MIB);
  // Lua's own allocations cannot wait for finalizers, so under a ceiling garbage must leave room.
  int64_t room = (int64_t)runtime->memory.ceiling - kept - heap;
  return (size_t)(runtime->memory.ceiling ? min_i64(allowance, max_i64(room / 2, MIB / 16))
                                          : allowance);
}

void collect_tensors(const Call *call) {
  Runtime *runtime = call->runtime;
  scope_settle(call);
  lua_gc(call->L, LUA_GCCOLLECT);
  runtime->scope.promised = 0;
  runtime->least_held = runtime->held_when_young = bytes_held(runtime);
  runtime->allowance = garbage_allowance(call);
}

void collect_if_due(const Call *call) {
  Runtime *runtime = call->runtime;
  size_t held = bytes_held(runtime);
  if (held > runtime->held_when_young + young_allowance(runtime)) {
    lua_gc(call->L, LUA_GCSTEP, 0);
    held = runtime->held_when_young = bytes_held(runtime);
  }
  if (held < runtime->held_when_young) runtime->held_when_young = held;
  if (held < runtime->least_held) runtime->least_held = held;
  if (held - runtime->least_held <= runtime->allowance) return;
  runtime->allowance = garbage_allowance(call);
  if (held - runtime->least_held > runtime->allowance) collect_tensors(call);
}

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
    collect_tensors(call);
    status = graph_evaluate(graph, occasion);
  }
  if (status != STATUS_OK) graph_withdraw_requests(graph);
  if (occasion == EVALUATE_LAST) graph_abandon(graph);
  return status;
}

static inline Node *build(const Call *call, Operation operation) {
  int top = lua_gettop(call->L);
  Node *result = NULL;
  Status status = operation(call, &result);
  if (status == STATUS_NO_MEMORY) {
    lua_settop(call->L, top);
    collect_tensors(call);
    status = operation(call, &result);
  }
  check(call, status);
  if (lua_gettop(call->L) != top) lua_settop(call->L, top);
  return result;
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

static void shorten_if_long(const Call *call, Node *newest) {
  Scope *scope = &call->runtime->scope;
  if (newest && newest->device->is_host)
    scope->promised += (size_t)node_count(newest) * dtype_size(newest->view.dtype);
  if (scope->settled) graph_drop_fresh(call->graph);
  if (newest && newest->depth > MAX_PENDING_DEPTH) {
    graph_request(call->graph, newest, NEED_WIDE);
    check(call, run_pending(call, EVALUATE_LONG));
  }
  if (++scope->operations < FEW_OPERATIONS) return;
  if (holds_too_much(call)) {
    scope->operations = 0;
    shed_pending(call);
  } else if (scope->operations == MAX_PENDING_OPERATIONS) {
    scope->operations = 0;
    scope_settle(call);
    check(call, run_pending(call, EVALUATE_SHED));
  }
}

void push_result(const Call *call, Operation operation) {
  collect_if_due(call);
  Handle *handle = handle_push(call);
  Node *result = build(call, operation);
  handle_attach(call, handle, result);
  if (handle->scope) {
    shorten_if_long(call, result);
    return;
  }
  graph_request(call->graph, result, NEED_EXACT);
  graph_drop_fresh(call->graph);
  Status status = run_pending(call, EVALUATE_LAST);
  if (status != STATUS_OK) handle_free(call->runtime, handle);
  check(call, status);
}

void apply_write(const Call *call, Operation operation) {
  build(call, operation);
  if (call->runtime->scope.id) {
    shorten_if_long(call, NULL);
    return;
  }
  graph_drop_fresh(call->graph);
  check(call, run_pending(call, EVALUATE_LAST));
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

Status contiguous_argument(const Call *call, Node **result) {
  return op_contiguous(call->graph, tensor_argument(call, 1), result);
}

Node *push_contiguous(const Call *call) {
  push_result(call, contiguous_argument);
  return read_tensor(call, lua_gettop(call->L));
}

void pop_temporary(const Call *call) {
  handle_free(call->runtime, lua_touserdata(call->L, -1));
  lua_pop(call->L, 1);
}

static int call_operation(lua_State *L) {
  Call call = enter(L);
  const Export *export = lua_touserdata(L, lua_upvalueindex(3));
  call.variant = export->variant;
  if (lua_gettop(L) != export->arity) {
    refuse_surplus(&call, export->arity);
    lua_settop(L, MAX_ARGUMENTS);
  }
  push_result(&call, export->operation);
  return 1;
}

void push_export(lua_State *L, Runtime *runtime, const Export *export) {
  lua_pushlightuserdata(L, runtime);
  lua_pushstring(L, export->name);
  lua_pushlightuserdata(L, (void *)export);
  lua_pushcclosure(L, export->operation ? call_operation : export->function, 3);
}
