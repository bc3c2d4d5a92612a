// The clocks that lua/experiment/stopwatch.lua reads.
#include "bind/exports.h"
#include "core/clock.h"

// Calls the function at index 4 on the values after it. Returns seconds, and then its results.
static int time_call(lua_State *L, TimerMode mode) {
  Call call = enter(L);
  refuse_deferred_work(&call);
  Device *device = device_argument(&call, 1);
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

// Takes a device, the timer's two flags, a function and its arguments.
static int time_function(lua_State *L) {
  return time_call(L, (TimerMode){.cold = lua_toboolean(L, 2), .gated = lua_toboolean(L, 3)});
}

// Takes a device and a function, whose work a profiler is to look at.
static int profile_function(lua_State *L) {
  lua_settop(L, 4);
  lua_rotate(L, 2, 2);
  return time_call(L, (TimerMode){.profiled = true});
}

// Waits for a device, and returns its RepairTotals.
static int repair_totals(lua_State *L) {
  Call call = enter(L);
  refuse_deferred_work(&call);
  Device *device = device_argument(&call, 1);
  RepairTotals totals = {0};
  if (device->monitor.repairs)
    check(&call, device_download(device, &totals, device->monitor.repairs, sizeof totals));
  lua_pushinteger(L, (lua_Integer)totals.repaired);
  lua_pushinteger(L, (lua_Integer)totals.guarded);
  return 2;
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

const Export TIMING_INTERNALS[] = {
    {.name = "time", .function = time_function},
    {.name = "profile", .function = profile_function},
    {.name = "repairs", .function = repair_totals},
    {.name = "clock", .function = clock_seconds},
    {.name = "rest", .function = rest},
    {0},
};
