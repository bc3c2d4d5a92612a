// Runs a candidate under a timeout.
#include "bind/exports.h"
#include "core/clock.h"

static void set_patience(Runtime *runtime, double seconds) {
  for (int i = 0; i < COUNT_OF(runtime->devices); i++)
    if (runtime->devices[i]) runtime->devices[i]->monitor.patience = seconds;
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
  bool had_hook = lua_gethook(L);
  call->runtime->candidate_deadline = monotonic_seconds() + seconds;
  if (!had_hook) lua_sethook(L, stop_late_candidate, LUA_MASKCOUNT, INSTRUCTIONS_BETWEEN_CHECKS);
  int count = lua_gethookcount(L);
  bool returned = lua_pcall(L, 0, 1, 0) == LUA_OK;
  if (had_hook)
    lua_sethook(L, lua_gethook(L), lua_gethookmask(L), count);
  else if (lua_gethook(L) == stop_late_candidate)
    lua_sethook(L, NULL, 0, 0);
  return returned;
}

// Lua keeps the C libraries that it has loaded in the registry, and nothing is known of what they
// do.
static void note_native_modules(const Call *call) {
  if (lua_getfield(call->L, LUA_REGISTRYINDEX, "_CLIBS") == LUA_TTABLE && lua_rawlen(call->L, -1))
    note_side_effect(call->runtime, "loaded a C module");
  lua_pop(call->L, 1);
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
  note_native_modules(&call);
  double outer_deadline = call.runtime->candidate_deadline;
  bool was_in_candidate = call.runtime->is_in_candidate;
  call.runtime->is_in_candidate = true;
  if (host->watch) host->watch(host->context, limit, line);
  lua_settop(L, 4);
  bool returned = call_within(&call, host->watch ? 0 : limit);
  Status status = wait_for_devices(call.runtime);
  if (host->watch) host->watch(host->context, 0, "");
  call.runtime->is_in_candidate = was_in_candidate;
  call.runtime->candidate_deadline = outer_deadline;
  set_patience(call.runtime, 0);
  if (returned && status != STATUS_OK) lua_pushstring(L, failure_message());
  lua_pushboolean(L, returned && status == STATUS_OK);
  lua_insert(L, -2);
  return 2;
}

const Export TIMEOUT_INTERNALS[] = {
    {.name = "supervise", .function = supervise},
    {0},
};
