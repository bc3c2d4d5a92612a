// What a REPL needs. The logic is in lua/repl/.
#include <lualib.h>

#include "embed/devices.h"
#include "embed/runtime.h"

#define CONSOLE_KEY "lunafuse.console"

// The console gets a debug library of its own, to reach locals, even where scripts have none.
static void push_console_function(lua_State *L, const char *name) {
  if (lua_getfield(L, LUA_REGISTRYINDEX, CONSOLE_KEY) == LUA_TNIL) {
    require_embedded_lua(L, "repl.console");
    luaopen_debug(L);
    lua_call(L, 1, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, LUA_REGISTRYINDEX, CONSOLE_KEY);
  }
  lua_getfield(L, -1, name);
}

typedef struct {
  const char *text;
  size_t length, used;
} Input;

static int run_entry(lua_State *L) {
  Input *input = lua_touserdata(L, 1);
  size_t length = input->length;
  input->used = length; // should even reading it fail
  push_console_function(L, "read");
  lua_pushlstring(L, input->text, length);
  lua_call(L, 1, 2);
  input->used = (size_t)lua_tointeger(L, -2);
  if (lua_isfunction(L, -1)) lua_call(L, 0, 1);
  return 1;
}

lf_status lf_run_entry(lf_runtime *runtime, const char *text, size_t length, size_t *used) {
  REQUIRE(runtime, text && used);
  Input input = {text, length, 0};
  lf_status status = protect(runtime, run_entry, &input);
  *used = input.used;
  return status;
}

static int complete(lua_State *L) {
  push_console_function(L, "complete");
  lua_pushstring(L, lua_touserdata(L, 1));
  lua_call(L, 1, 1);
  Text *reply = &runtime_of(L)->reply;
  text_free(reply);
  text_append(reply, "%s", lua_tostring(L, -1));
  return 0;
}

const char *lf_complete(lf_runtime *runtime, const char *text) {
  if (!runtime || !text || protect(runtime, complete, (void *)text) != LF_OK) return "";
  return runtime->reply.failed ? "" : runtime->reply.data;
}

const char *lf_device_name(lf_runtime *runtime) {
  if (!runtime) return "";
  int ordinal = runtime->module->default_ordinal;
  if (ordinal == DEVICE_CPU || (ordinal == DEVICE_AUTO && !may_have_gpu())) return "cpu";
  return ordinal == DEVICE_AUTO ? "auto" : runtime->module->devices[1 + ordinal]->name;
}
