// Runs a candidate under guard, under a timeout or against the clock.
#include <string.h>

#include "bind/exports.h"
#include "bind/fields.h"
#include "core/clock.h"
#include "core/guard.h"

Status breach_search(Breach *breach, const Storage *storage, const char *what) {
  bool breached = false;
  ptrdiff_t offset;
  if (!*breach->text) TRY(guard_find_breach(storage, &breached, &offset));
  if (breached)
    snprintf(breach->text, sizeof breach->text, "it writes outside %s, %td bytes %s", what,
             offset < 0 ? -offset : offset - (ptrdiff_t)storage->bytes,
             offset < 0 ? "before its start" : "past its end");
  return STATUS_OK;
}

static void refuse_deferred_work(const Call *call) {
  if (call->runtime->scope.id || call->graph->recording)
    raise_error(call, "cannot run inside a fused function or a capture, where work is put off");
}

typedef struct {
  Resource resource;
  Trace trace;
} TraceBox;

static void release_trace(Resource *resource) { trace_free(&((TraceBox *)resource)->trace); }

static void set_sizes(lua_State *L, const char *key, const unsigned sizes[3]) {
  lua_createtable(L, 3, 0);
  for (int i = 0; i < 3; i++) {
    lua_pushinteger(L, sizes[i]);
    lua_rawseti(L, -2, i + 1);
  }
  lua_setfield(L, -2, key);
}

static void push_kernels(lua_State *L, const Trace *trace) {
  lua_newtable(L);
  for (int i = 0; i < trace->count; i++) {
    const KernelProfile *kernel = &trace->kernels[i];
    lua_newtable(L);
    set_text(L, "name", kernel->name.data);
    set_text(L, "source", kernel->source.data);
    lua_pushboolean(L, kernel->is_user);
    lua_setfield(L, -2, "own");
    set_sizes(L, "grid", kernel->grid);
    set_sizes(L, "block", kernel->block);
    set_integer(L, "launches", kernel->launches);
    set_integer(L, "registers", kernel->registers);
    set_integer(L, "shared_bytes", kernel->shared_bytes);
    set_integer(L, "local_bytes", kernel->local_bytes);
    set_number(L, "occupancy", kernel->occupancy);
    lua_rawseti(L, -2, i + 1);
  }
}

// Takes a device and a function, and calls that with new memory guarded and kernels traced.
// Returns a table of what it did.
static int observe(lua_State *L) {
  Call call = enter(L);
  Device *device = device_argument(&call, 1);
  TraceBox *box = resource_push(&call, sizeof *box, release_trace);
  Trace *outer_trace = device->trace;
  bool outer_guard = device->guarded;
  uint64_t work = device->steps_and_launches;
  call.runtime->breach = (Breach){0};
  device->trace = &box->trace;
  device->guarded = true;
  lua_pushvalue(L, 2);
  int outcome = lua_pcall(L, 0, 0, 0);
  device->trace = outer_trace;
  device->guarded = outer_guard;
  if (outcome != LUA_OK) return lua_error(L);

  lua_newtable(L);
  set_integer(L, "work", (lua_Integer)(device->steps_and_launches - work));
  set_integer(L, "step_digest", (lua_Integer)box->trace.step_digest);
  if (*call.runtime->breach.text) set_text(L, "breach", call.runtime->breach.text);
  push_kernels(L, &box->trace);
  lua_setfield(L, -2, "kernels");
  resource_release(&box->resource);
  return 1;
}

// Takes a tensor and what to call it.
static int find_breach(lua_State *L) {
  Call call = enter(L);
  Breach breach = {0};
  check(&call, breach_search(&breach, read_tensor(&call, 1)->view.storage, luaL_checkstring(L, 2)));
  return *breach.text ? lua_pushstring(L, breach.text), 1 : 0;
}

static void set_patience(Runtime *runtime, double seconds) {
  for (int i = 0; i < COUNT_OF(runtime->devices); i++)
    if (runtime->devices[i]) runtime->devices[i]->patience = seconds;
}

static Status wait_for_devices(Runtime *runtime) {
  for (int i = 0; i < COUNT_OF(runtime->devices); i++)
    if (runtime->devices[i]) TRY(runtime->devices[i]->backend->wait(runtime->devices[i]));
  return STATUS_OK;
}

void stop_late_candidate(lua_State *L, lua_Debug *frame) {
  const Runtime *runtime = runtime_find(L);
  if (frame->event != LUA_HOOKCOUNT || !runtime || !runtime->candidate_deadline ||
      monotonic_seconds() < runtime->candidate_deadline)
    return;
  // At every instruction from now on, so that catching the error is no use.
  lua_sethook(L, lua_gethook(L), lua_gethookmask(L), 1);
  lua_pushliteral(L, "the candidate ran past its timeout");
  lua_error(L);
}

// Calls the function on top of the stack, and stops its Lua code after `seconds`, unless that is 0.
// A hook that is there already stays: a runtime's own calls stop_late_candidate.
static bool call_within(const Call *call, double seconds) {
  enum { INSTRUCTIONS_BETWEEN_CHECKS = 1000 };
  lua_State *L = call->L;
  if (seconds == 0) return lua_pcall(L, 0, 1, 0) == LUA_OK;
  double outer_deadline = call->runtime->candidate_deadline;
  bool had_hook = lua_gethook(L);
  call->runtime->candidate_deadline = monotonic_seconds() + seconds;
  if (!had_hook) lua_sethook(L, stop_late_candidate, LUA_MASKCOUNT, INSTRUCTIONS_BETWEEN_CHECKS);
  int count = lua_gethookcount(L);
  bool returned = lua_pcall(L, 0, 1, 0) == LUA_OK;
  call->runtime->candidate_deadline = outer_deadline;
  if (had_hook)
    lua_sethook(L, lua_gethook(L), lua_gethookmask(L), count);
  else if (lua_gethook(L) == stop_late_candidate)
    lua_sethook(L, NULL, 0, 0);
  return returned;
}

// Takes the longest wait for a device, the longest time in all, a line for the host's journal
// should that pass, and a function. Returns as pcall does, once the devices have done the work.
static int supervise(lua_State *L) {
  Call call = enter(L);
  refuse_deferred_work(&call);
  double patience = luaL_checknumber(L, 1), limit = luaL_checknumber(L, 2);
  const char *line = luaL_checkstring(L, 3);
  const Supervisor *host = &call.runtime->supervisor;
  set_patience(call.runtime, patience);
  if (host->watch) host->watch(host->context, limit, line);
  lua_settop(L, 4);
  bool returned = call_within(&call, host->watch ? 0 : limit);
  Status status = wait_for_devices(call.runtime);
  if (host->watch) host->watch(host->context, 0, "");
  set_patience(call.runtime, 0);
  if (returned && status != STATUS_OK) lua_pushstring(L, failure_message());
  lua_pushboolean(L, returned && status == STATUS_OK);
  lua_insert(L, -2);
  return 2;
}

// Takes a device, the timer's two flags, a function and its arguments. Returns seconds, and then
// the function's results.
static int time_function(lua_State *L) {
  Call call = enter(L);
  refuse_deferred_work(&call);
  Device *device = device_argument(&call, 1);
  TimerMode mode = {.cold = lua_toboolean(L, 2), .gated = lua_toboolean(L, 3)};
  check(&call, device->backend->start_timer(device, mode));
  int outcome = lua_pcall(L, lua_gettop(L) - 4, LUA_MULTRET, 0);
  double seconds;
  Status status = device->backend->stop_timer(device, &seconds);
  if (outcome != LUA_OK) return lua_error(L);
  check(&call, status);
  luaL_checkstack(L, 1, NULL);
  lua_pushnumber(L, seconds);
  lua_replace(L, 3);
  return lua_gettop(L) - 2;
}

static int clock_seconds(lua_State *L) {
  lua_pushnumber(L, monotonic_seconds());
  return 1;
}

static int rest(lua_State *L) {
  double seconds = luaL_checknumber(L, 1);
  luaL_argcheck(L, seconds >= 0 && seconds < 1, 1, "must be under a second");
  nanosleep(&(struct timespec){.tv_nsec = (long)(1e9 * seconds)}, NULL);
  return 0;
}

static int product_flops(lua_State *L) {
  const Runtime *runtime = enter(L).runtime;
  double flops = 0;
  for (int i = 0; i < COUNT_OF(runtime->devices); i++)
    if (runtime->devices[i]) flops += runtime->devices[i]->product_flops;
  lua_pushnumber(L, flops);
  return 1;
}

// Returns what tells a tensor's storage from others, and its offset there.
static int locate(lua_State *L) {
  Call call = enter(L);
  const View *view = &read_tensor(&call, 1)->view;
  lua_pushinteger(L, (lua_Integer)(uintptr_t)view->storage);
  lua_pushinteger(L, view->layout.offset);
  return 2;
}

// All of the storage under a tensor, as u8.
static Status storage_bytes(const Call *call, Node **result) {
  refuse_deferred_work(call);
  View view = {.storage = tensor_argument(call, 1)->view.storage, .dtype = DTYPE_U8};
  layout_init(&view.layout, 1, (int64_t[]){(int64_t)view.storage->bytes});
  storage_retain(view.storage);
  return node_create_value(call->graph, &view, result);
}

// The first tensor's dtype and layout, over the second's storage, which is a copy of its own.
static Status view_over(const Call *call, Node **result) {
  refuse_deferred_work(call);
  View view = tensor_argument(call, 1)->view;
  Storage *copy = tensor_argument(call, 2)->view.storage;
  if (copy->bytes != view.storage->bytes)
    return FAIL(STATUS_INVALID, "the storages differ in size");
  view.storage = storage_retain(copy);
  return node_create_value(call->graph, &view, result);
}

// Returns the generator's seed and offset, and sets them if it is given others.
static int swap_random_state(lua_State *L) {
  Graph *graph = enter(L).graph;
  uint64_t seed = graph->seed, offset = graph->next_group;
  graph->seed = (uint64_t)luaL_optinteger(L, 1, (lua_Integer)seed);
  graph->next_group = (uint64_t)luaL_optinteger(L, 2, (lua_Integer)offset);
  lua_pushinteger(L, (lua_Integer)seed);
  lua_pushinteger(L, (lua_Integer)offset);
  return 2;
}

const Export TRIAL_INTERNALS[] = {
    {.name = "observe", .function = observe},
    {.name = "find_breach", .function = find_breach},
    {.name = "supervise", .function = supervise},
    {.name = "time", .function = time_function},
    {.name = "clock", .function = clock_seconds},
    {.name = "rest", .function = rest},
    {.name = "product_flops", .function = product_flops},
    {.name = "locate", .function = locate},
    {.name = "storage_bytes", .operation = storage_bytes, .arity = 4},
    {.name = "view_over", .operation = view_over, .arity = 4},
    {.name = "swap_random_state", .function = swap_random_state},
    {0},
};
