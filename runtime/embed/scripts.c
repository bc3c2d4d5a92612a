// Running and compiling the host's code.
#include <string.h>

#include "embed/runtime.h"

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
  REQUIRE(runtime, argv || argc == 0);
  return protect(runtime, set_arguments, &(CommandLine){argc, script, argv});
}

typedef struct {
  const char *code, *name;
  Outputs outputs; // with no values, to run it
} Chunk;

static int load_string(lua_State *L) {
  Chunk *chunk = lua_touserdata(L, 1);
  lf_runtime *runtime = runtime_of(L);
  char name[LUA_IDSIZE + 1];
  snprintf(name, sizeof name, "=%s", chunk->name ? chunk->name : "script");
  runtime->loading = true;
  int outcome = luaL_loadbufferx(L, chunk->code, strlen(chunk->code), name, "t");
  runtime->loading = false;
  if (outcome != LUA_OK) return 1;
  Call call = call_on(L, runtime);
  if (chunk->outputs.values)
    give_values(&call, 2, &chunk->outputs);
  else
    lua_call(L, 0, 0);
  return 0;
}

lf_status lf_run_string(lf_runtime *runtime, const char *code, const char *name) {
  REQUIRE(runtime, code);
  return protect(runtime, load_string, &(Chunk){.code = code, .name = name});
}

lf_status lf_compile(lf_runtime *runtime, const char *code, const char *name, lf_value *function) {
  REQUIRE(runtime, code && function);
  *function = (lf_value){0};
  Chunk chunk = {code, name, {function, 0}};
  return protect_outputs(runtime, load_string, &chunk, &chunk.outputs);
}

int run_script_file(lua_State *L) {
  if (luaL_loadfilex(L, lua_touserdata(L, 1), "t") != LUA_OK) return 1;
  lua_pushglobaltable(L);
  lua_pushliteral(L, "arg");
  int count = lua_rawget(L, -2) == LUA_TTABLE ? (int)lua_rawlen(L, -1) : 0;
  lua_remove(L, -2);
  luaL_checkstack(L, count, "too many arguments to the script");
  for (int i = 1; i <= count; i++) lua_rawgeti(L, -i, i);
  lua_remove(L, -count - 1);
  lua_call(L, count, 0);
  return 0;
}

lf_status lf_run_file(lf_runtime *runtime, const char *path) {
  REQUIRE(runtime, true);
  return protect(runtime, run_script_file, (void *)path);
}
