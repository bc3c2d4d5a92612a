// fuse and explain.
#include "bind/exports.h"
#include "bind/fields.h"
#include "graph/explain.h"

enum { FUSED_FUNCTION = 3 }; // an upvalue

// Keeps the value on top of the stack if it is a tensor, or adds it to the tables still to search.
static void keep_or_queue(const Call *call, int queue, lua_Integer *queued) {
  lua_State *L = call->L;
  Handle *handle = handle_test(call, -1);
  if (handle) handle_keep(call, handle, -1);
  if (!lua_istable(L, -1)) return;
  lua_pushvalue(L, -1);
  bool seen = lua_rawget(L, queue) != LUA_TNIL;
  lua_pop(L, 1);
  if (seen) return;
  lua_pushvalue(L, -1);
  lua_pushboolean(L, true);
  lua_rawset(L, queue);
  lua_pushvalue(L, -1);
  lua_rawseti(L, queue, ++*queued);
}

// Keeps the tensors among the results, which follow the call at index 1, at any depth of tables.
static int keep_nested_results(lua_State *L) {
  const Call *call = lua_touserdata(L, 1);
  int results = lua_gettop(L), queue = results + 1;
  lua_Integer queued = 0;
  lua_newtable(L);
  for (int i = 2; i <= results; i++) {
    lua_pushvalue(L, i);
    keep_or_queue(call, queue, &queued);
    lua_pop(L, 1);
  }
  for (lua_Integer next = 1; next <= queued; next++) {
    lua_rawgeti(L, queue, next);
    for (lua_pushnil(L); lua_next(L, -2);) {
      keep_or_queue(call, queue, &queued);
      lua_pop(L, 1);
      keep_or_queue(call, queue, &queued);
    }
    lua_pop(L, 1);
  }
  lua_pop(L, 1);
  return results - 1;
}

// The results are the whole stack. Returns as lua_pcall does.
static int keep_results(const Call *call) {
  lua_State *L = call->L;
  int results = lua_gettop(L);
  for (int i = 1; i <= results; i++) {
    Handle *handle = handle_test(call, i);
    if (handle) handle_keep(call, handle, i);
    if (!lua_istable(L, i)) continue;
    lua_pushcfunction(L, keep_nested_results);
    lua_pushlightuserdata(L, (void *)call);
    lua_rotate(L, 1, 2);
    return lua_pcall(L, results + 1, LUA_MULTRET, 0);
  }
  return LUA_OK;
}

// Calls the function at the bottom of the stack in a scope. As there is no continuation, Lua
// refuses a yield from inside.
static int call_in_scope(const Call *call) {
  lua_State *L = call->L;
  Runtime *runtime = call->runtime;
  runtime->scope.id = ++runtime->scopes_opened;
  runtime->scope.held = bytes_held(runtime);
  int outcome = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  if (!lua_checkstack(L, 8)) {
    lua_settop(L, 0);
    lua_pushnil(L);
    outcome = LUA_ERRMEM;
  }
  if (outcome == LUA_OK) outcome = keep_results(call);
  scope_close(call);
  Status status = run_pending(call, EVALUATE_LAST);
  if (outcome != LUA_OK) return lua_error(L);
  check(call, status);
  return lua_gettop(L);
}

int call_fused(const Call *call) {
  if (!call->runtime->scope.id) return call_in_scope(call);
  lua_call(call->L, lua_gettop(call->L) - 1, LUA_MULTRET);
  return lua_gettop(call->L);
}

static int fused_function(lua_State *L) {
  Call call = enter(L);
  lua_pushvalue(L, lua_upvalueindex(FUSED_FUNCTION));
  lua_insert(L, 1);
  return call_fused(&call);
}

static int fuse(lua_State *L) {
  Call call = enter(L);
  function_argument(&call, 1);
  refuse_surplus(&call, 1);
  lua_pushvalue(L, lua_upvalueindex(1));
  lua_pushliteral(L, FUSE_NAME);
  lua_pushvalue(L, 1);
  lua_pushcclosure(L, fused_function, FUSED_FUNCTION);
  return 1;
}

typedef struct {
  Resource resource;
  Explanation explanation;
} ExplanationResource;

static void release_explanation(Resource *resource) {
  explanation_free(&((ExplanationResource *)resource)->explanation);
}

static void push_steps(lua_State *L, const Explanation *explanation) {
  lua_newtable(L);
  for (size_t i = 0; i < explanation->steps.count; i++) {
    const ExplainedStep *step = &explanation->steps.items[i];
    lua_createtable(L, 0, 6);
    set_text(L, "kind", step->kind);
    set_text(L, "shape", step->shape.data);
    set_text(L, "operations", step->operations.data);
    set_text(L, "kernel", step->description.kernel.data);
    set_text(L, "source", step->description.source.data);
    set_text(L, "reason", step->reason);
    lua_rawseti(L, -2, (lua_Integer)i + 1);
  }
}

// Calls a fused function with the other arguments, and returns the list of its steps.
static int explain(lua_State *L) {
  Call call = enter(L);
  if (call.runtime->scope.id)
    raise_error(&call, "cannot run inside a fused function, whose steps are not yet cut");
  ExplanationResource *owner = resource_push(&call, sizeof *owner, release_explanation);
  lua_insert(L, 1);
  explanation_init(&owner->explanation, call.graph->queue);
  call.graph->queue = &owner->explanation.queue;
  int outcome = lua_pcall(L, lua_gettop(L) - 2, 0, 0);
  call.graph->queue = owner->explanation.next;
  if (outcome != LUA_OK) return lua_error(L);
  if (owner->explanation.incomplete) check(&call, FAIL_NO_HOST_MEMORY());
  push_steps(L, &owner->explanation);
  resource_release(&owner->resource);
  return 1;
}

const Export FUSION_FUNCTIONS[] = {{.name = "fuse", .function = fuse}, {0}};

const Export FUSION_INTERNALS[] = {

    {.name = "explain", .function = explain},
    {0},
};
