// Runtimes: a Lua state with the module in it.
#include <lauxlib.h>
#include <lualib.h>
#include <stdlib.h>

#include "bind/bind.h"
#include "embed/devices.h"
#include "lunafuse.h"

struct lf_runtime {
  lua_State *L;
  int device;
  Text reply; // the last error, or the last string returned
};

static lf_status set_error(lf_runtime *runtime, lf_status status, const char *message) {
  text_free(&runtime->reply);
  text_append(&runtime->reply, "%s", message);
  return status;
}

static int add_traceback(lua_State *L) {
  const char *message = lua_tostring(L, 1);
  if (!message && luaL_callmeta(L, 1, "__tostring") && lua_isstring(L, -1)) return 1;
  if (!message) message = lua_pushfstring(L, "(the error is a %s value)", luaL_typename(L, 1));
  luaL_traceback(L, L, message, 1);
  return 1;
}

// Every use of the state goes through here, as an error outside a protected call would abort. The
// function gets `context` as a light userdata, and may return a message to fail without a
// traceback.
static lf_status protect(lf_runtime *runtime, lua_CFunction function, void *context) {
  lua_State *L = runtime->L;
  int base = lua_gettop(L);
  lua_pushcfunction(L, add_traceback);
  lua_pushcfunction(L, function);
  lua_pushlightuserdata(L, context);
  int outcome = lua_pcall(L, 1, 1, base + 1);
  lf_status status = LF_OK;
  if (lua_type(L, -1) == LUA_TSTRING)
    status = set_error(runtime, outcome == LUA_ERRMEM ? LF_ERROR_MEMORY : LF_ERROR_SCRIPT,
                       lua_tostring(L, -1));
  lua_settop(L, base);
  return status;
}

static int open_libraries(lua_State *L) {
  const lf_runtime *runtime = lua_touserdata(L, 1);
  luaL_openlibs(L);
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  bind_open(L, open_device, runtime->device);
  lua_setfield(L, -2, "lunafuse");
  lua_gc(L, LUA_GCGEN, 0, 0);
  return 0;
}

static lf_status start(lf_runtime *runtime, const lf_options *options) {
  if (choose_device(options ? options->device : NULL, &runtime->device) != STATUS_OK)
    return LF_ERROR_ARGUMENT;
  runtime->L = luaL_newstate();
  if (!runtime->L || protect(runtime, open_libraries, runtime) != LF_OK)
    return FAIL(LF_ERROR_MEMORY, "%s", runtime->L ? lf_error(runtime) : "out of host memory");
  if (runtime->device >= 0 && bind_start_default_device(runtime->L) != STATUS_OK)
    return LF_ERROR_DEVICE;
  return LF_OK;
}

const char *lf_version(void) { return LUNAFUSE_VERSION; }

lf_status lf_open(const lf_options *options, lf_runtime **result) {
  *result = NULL;
  lf_runtime *runtime = calloc(1, sizeof *runtime);
  if (!runtime) return FAIL(LF_ERROR_MEMORY, "out of host memory");
  lf_status status = start(runtime, options);
  if (status == LF_OK)
    *result = runtime;
  else
    lf_close(runtime);
  return status;
}

void lf_close(lf_runtime *runtime) {
  if (!runtime) return;
  if (runtime->L) lua_close(runtime->L);
  text_free(&runtime->reply);
  free(runtime);
}

const char *lf_error(const lf_runtime *runtime) {
  if (!runtime) return failure_message();
  return runtime->reply.failed ? "out of host memory"
         : runtime->reply.data ? runtime->reply.data
                               : "";
}

typedef struct {
  int count, script;
  char *const *words;
} CommandLine;

static int set_arguments(lua_State *L) {
  const CommandLine *line = lua_touserdata(L, 1);
  lua_newtable(L);
  for (int i = 0; i < line->count; i++) {
    lua_pushstring(L, line->words[i]);
    lua_rawseti(L, -2, i - line->script);
  }
  lua_setglobal(L, "arg");
  return 0;
}

lf_status lf_set_arguments(lf_runtime *runtime, int argc, char *const *argv, int script) {
  return protect(runtime, set_arguments, &(CommandLine){argc, script, argv});
}

static int run_string(lua_State *L) {
  const char *const *code_and_name = lua_touserdata(L, 1);
  const char *name = lua_pushfstring(L, "=%s", code_and_name[1]);
  size_t length;
  lua_pushstring(L, code_and_name[0]);
  const char *code = lua_tolstring(L, -1, &length);
  if (luaL_loadbufferx(L, code, length, name, "t") != LUA_OK) return 1;
  lua_call(L, 0, 0);
  return 0;
}

lf_status lf_run_string(lf_runtime *runtime, const char *code, const char *name) {
  return protect(runtime, run_string, (const char *[]){code, name});
}

static int run_file(lua_State *L) {
  if (luaL_loadfilex(L, lua_touserdata(L, 1), "t") != LUA_OK) return 1;
  int count = lua_getglobal(L, "arg") == LUA_TTABLE ? (int)lua_rawlen(L, -1) : 0;
  luaL_checkstack(L, count, "too many arguments to the script");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, -i, i);
  lua_remove(L, -count - 1);
  lua_call(L, count, 0);
  return 0;
}

lf_status lf_run_file(lf_runtime *runtime, const char *path) {
  return protect(runtime, run_file, (void *)path);
}

int lf_failed_experiments(const lf_runtime *runtime) { return bind_failed_experiments(runtime->L); }

const char *lf_info(lf_runtime *runtime) {
  text_free(&runtime->reply);
  text_append(&runtime->reply, "lunafuse: " LUNAFUSE_VERSION "\nLua: %s\n",
              LUA_VERSION_MAJOR "." LUA_VERSION_MINOR "." LUA_VERSION_RELEASE);
  describe_devices(&runtime->reply);
  return lf_error(runtime);
}
