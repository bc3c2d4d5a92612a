#include "bind/operation.h"

static inline Node *build(const Call *call, Operation operation) {
  int top = lua_gettop(call->L);
  Node *result = NULL;
  Status status = operation(call, &result);
  if (status == STATUS_NO_MEMORY) {
    lua_settop(call->L, top);
    make_room(call);
    result = NULL;
    status = operation(call, &result);
  }
  check(call, status);
  if (lua_gettop(call->L) != top) lua_settop(call->L, top);
  return result;
}

bool push_result_if_any(const Call *call, Operation operation) {
  collect_if_due(call);
  Handle *handle = handle_push(call);
  Node *result = build(call, operation);
  if (!result) {
    lua_pop(call->L, 1);
    return false;
  }
  handle_attach(call, handle, result);
  if (handle->scope) {
    shorten_if_long(call, result);
    return true;
  }
  graph_request(call->graph, result, NEED_EXACT);
  graph_drop_fresh(call->graph);
  Status status = run_pending(call, EVALUATE_LAST);
  if (status != STATUS_OK) handle_free(call->runtime, handle);
  check(call, status);
  return true;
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
