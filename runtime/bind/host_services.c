// What host code may ask of the runtime while it runs. No Lua error may cross its frames, so
// whatever can raise runs in a protected call.
#include <stdio.h>
#include <string.h>

#include "bind/extension.h"

typedef struct {
  Extension *extension;
  const char *name;
  const HostValue *values;
  HostValue *result;
} Request;

// Leaves the function's results on the stack, in place of the last one's.
static const char *protect(lua_CFunction function, Request *request) {
  Extension *extension = request->extension;
  lua_State *L = extension->call->L;
  lua_settop(L, extension->base);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, request);
  lua_pushvalue(L, OPERATIONS_SLOT);
  if (lua_pcall(L, 2, LUA_MULTRET, 0) == LUA_OK) return NULL;
  snprintf(extension->failure, sizeof extension->failure, "%s",
           lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "an operation failed");
  return extension->failure;
}

static int push_items(const Call *call, const HostValue *list) {
  for (int64_t i = 0; i < list->integer; i++) push_host_value(call, &list->items[i]);
  return (int)list->integer;
}

static int run_operation(lua_State *L) {
  enum { OPERATIONS = 2 };
  const Request *request = lua_touserdata(L, 1);
  const Call *call = request->extension->call;
  int count = push_items(call, request->values), result = lua_gettop(L) + 1;
  luaL_checkstack(L, count + 1, NULL);
  lua_getfield(L, OPERATIONS, request->name);
  for (int i = 1; i <= count; i++) lua_pushvalue(L, OPERATIONS + i);
  lua_call(L, count, 1);
  request_host_value(call, result, 0);
  if (call->runtime->scope.id) check(call, run_pending(call, EVALUATE_BARRIER));
  *request->result = read_host_value(request->extension, result, 0);
  // So that a temporary's memory is free again as soon as host code drops it.
  for (int i = OPERATIONS + 1; i <= result; i++) free_host_value(call, i);
  return lua_gettop(L) - result + 1;
}

static const char *apply(Host *host, const char *name, const HostValue *arguments,
                         HostValue *result) {
  return protect(run_operation, &(Request){(Extension *)host, name, arguments, result});
}

static int push_results(lua_State *L) {
  const Request *request = lua_touserdata(L, 1);
  return push_items(request->extension->call, request->values);
}

static const char *give_results(Host *host, const HostValue *results) {
  return protect(push_results, &(Request){(Extension *)host, .values = results});
}

// Until the call ends, a guard has yet to search its margins, and a capture to note its use.
static void release(Host *host, HostTensor *shown) {
  HeldTensor *tensor = (HeldTensor *)shown;
  if (!tensor->node->device->monitor.guarded && !host->is_captured)
    drop_tensor((Extension *)host, tensor);
}

static const char *why(Status status) { return status == STATUS_OK ? NULL : failure_message(); }

static Status trace(const Extension *extension, const HostLaunch *launch) {
  Device *gpu = extension->gpu;
  KernelProfile *fresh;
  TRY(gpu->backend->host_code->trace(gpu, launch->function, launch->grid, launch->block,
                                     launch->shared_bytes, &fresh));
  if (!fresh) return STATUS_OK;
  fresh->is_user = true;
  text_append(&fresh->name, "%s", launch->name);
  text_append(&fresh->source, "%s", extension->source.data);
  return STATUS_OK;
}

static const char *count_work(Host *host, const HostLaunch *launch) {
  const Extension *extension = (Extension *)host;
  extension->gpu->monitor.steps_and_launches++;
  return launch ? why(trace(extension, launch)) : NULL;
}

static void expect_wait(Host *host) {
  Device *gpu = ((Extension *)host)->gpu;
  gpu->backend->host_code->expect_wait(gpu);
}

static const char *wait_for_gpu(Host *host) {
  Device *gpu = ((Extension *)host)->gpu;
  return why(gpu->backend->wait(gpu));
}

static const char *keep_graph(Host *host, HostGraph *graph) {
  return why(capture_host_graph((Extension *)host, graph));
}

void offer_host_services(Host *host) {
  host->apply = apply;
  host->give_results = give_results;
  host->release = release;
  host->count_work = count_work;
  host->expect_wait = expect_wait;
  host->wait = wait_for_gpu;
  host->keep_graph = keep_graph;
}
