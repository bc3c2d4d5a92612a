// Recording a function's commands and replaying them. lua/capture.lua handles the arguments.
#include "graph/capture.h"

#include "bind/exports.h"

typedef struct {
  Resource resource;
  Capture capture;
} CaptureResource;

static void release_capture(Resource *resource) {
  capture_free(&((CaptureResource *)resource)->capture);
}

static CaptureResource *capture_argument(const Call *call) {
  return resource_argument(call, 1, release_capture);
}

// Calls a function with the other arguments, and returns the capture and then as pcall does.
static int record(lua_State *L) {
  Call call = enter(L);
  function_argument(&call, 1);
  if (call.runtime->scope.id || graph_capture(call.graph))
    raise_error(&call, "cannot start inside a fused function or another capture");
  CaptureResource *owner = resource_push(&call, sizeof *owner, release_capture);
  lua_insert(L, 1);
  capture_init(&owner->capture, call.graph);
  Queue *outer = call.graph->queue;
  call.graph->queue = &owner->capture.queue;
  int outcome = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
  call.graph->queue = outer;
  luaL_checkstack(L, 1, NULL);
  lua_pushboolean(L, outcome == LUA_OK);
  lua_insert(L, 2);
  return lua_gettop(L);
}

static int discard(lua_State *L) {
  Call call = enter(L);
  resource_release(&capture_argument(&call)->resource);
  return 0;
}

// Another tensor over the same memory, whose uses a capture can tell from those of the first.
static Status alias(const Call *call, Node **result) {
  Node *tensor = tensor_argument(call, 1);
  TRY(op_view(call->graph, tensor, &tensor->view.layout, result));
  (*result)->origin = (*result)->serial;
  return STATUS_OK;
}

// 0 for a tensor that has been freed.
static int origin(lua_State *L) {
  Call call = enter(L);
  const Handle *handle = handle_test(&call, 1);
  lua_pushinteger(L, handle && handle->node ? (lua_Integer)handle->node->origin : 0);
  return 1;
}

// Takes a capture and a result of its function. Says whether the capture made that tensor; if so,
// the caller is to keep one alias of it, and drop the tensor itself.
static int claim(lua_State *L) {
  Call call = enter(L);
  const Handle *handle = handle_test(&call, 2);
  const Storage *storage =
      handle && handle->node ? node_source(call.graph, handle->node)->view.storage : NULL;
  lua_pushboolean(L, storage && capture_return(&capture_argument(&call)->capture, storage));
  return 1;
}

// Takes a capture, and whether its function may have kept tensors that it made, as a collection
// shows.
static int finish(lua_State *L) {
  Call call = enter(L);
  CaptureResource *owner = capture_argument(&call);
  collect_tensors(&call);
  Status status = lua_toboolean(L, 2) ? STATUS_OK : capture_refuse_kept(&owner->capture);
  if (status == STATUS_OK) status = capture_finish(&owner->capture);
  if (status != STATUS_OK) resource_release(&owner->resource);
  check(&call, status);
  return 0;
}

static int replay(lua_State *L) {
  Call call = enter(L);
  Capture *capture = &capture_argument(&call)->capture;
  if (graph_capture(call.graph)) raise_error(&call, "cannot replay inside another capture");
  if (call.runtime->scope.id) check(&call, run_pending(&call, EVALUATE_BARRIER));
  check(&call, capture_replay(capture, call.graph));
  return 0;
}

// Takes a capture and a tensor. Returns a table with the origin of each tensor through which the
// capture reaches that one's memory, and whether it writes there.
static int routes(lua_State *L) {
  Call call = enter(L);
  const Capture *capture = &capture_argument(&call)->capture;
  const View *view = &tensor_argument(&call, 2)->view;
  Span span = view->storage ? view_span(view) : (Span){0};
  lua_newtable(L);
  for (size_t i = 0; i < capture->uses.count; i++) {
    const OuterUse *use = &capture->uses.items[i];
    if (!spans_overlap(use->span, span)) continue;
    lua_rawgeti(L, -1, (lua_Integer)use->origin);
    lua_pushboolean(L, use->written || lua_toboolean(L, -1));
    lua_rawseti(L, -3, (lua_Integer)use->origin);
    lua_pop(L, 1);
  }
  return 1;
}

// Takes a function, and gives a table of its upvalues. The Lua half has no debug library.
static int upvalues(lua_State *L) {
  lua_newtable(L);
  for (int i = 1; lua_getupvalue(L, 1, i); i++) lua_rawseti(L, -2, i);
  return 1;
}

const Export CAPTURE_INTERNALS[] = {
    {.name = "record", .function = record},     {.name = "alias", .operation = alias, .arity = 1},
    {.name = "origin", .function = origin},     {.name = "claim", .function = claim},
    {.name = "finish", .function = finish},     {.name = "discard", .function = discard},
    {.name = "replay", .function = replay},     {.name = "routes", .function = routes},
    {.name = "upvalues", .function = upvalues}, {0},
};
