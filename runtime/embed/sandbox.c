// The standard library as a script sees it. lua/sandbox.lua says what each grant lets through.
#include "embed/runtime.h"

static int print_line(lua_State *L) {
  const lf_runtime *runtime = runtime_of(L);
  int count = lua_gettop(L);
  luaL_Buffer line;
  luaL_buffinit(L, &line);
  for (int i = 1; i <= count; i++) {
    if (i > 1) luaL_addchar(&line, '\t');
    luaL_tolstring(L, i, NULL);
    luaL_addvalue(&line);
  }
  luaL_addchar(&line, '\n');
  luaL_pushresult(&line);
  size_t length;
  const char *text = lua_tolstring(L, -1, &length);
  if (runtime->print)
    runtime->print(runtime->print_context, text, length);
  else if (fwrite(text, 1, length, stdout) == length)
    fflush(stdout);
  return 0;
}

lf_status lf_set_print(lf_runtime *runtime, lf_print_function print, void *context) {
  REQUIRE(runtime, true);
  runtime->print = print;
  runtime->print_context = context;
  return LF_OK;
}

static int check_path(lua_State *L) {
  Call call = enter(L);
  check_readable(&call, luaL_checkstring(L, 1));
  return 0;
}

static void set_flag(lua_State *L, const char *name, unsigned granted) {
  lua_pushboolean(L, granted != 0);
  lua_setfield(L, -2, name);
}

void sandbox_open(lua_State *L, lf_runtime *runtime) {
  static const Export CHECK_PATH = {.name = "loadfile", .function = check_path};
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  lua_insert(L, -2);
  lua_setfield(L, -2, "lunafuse");
  lua_pop(L, 1);
  lua_register(L, "print", print_line);

  load_embedded_lua(L, "sandbox");
  lua_createtable(L, 0, 8);
  set_flag(L, "files", runtime->grants & LF_GRANT_FILES);
  set_flag(L, "os", runtime->grants & LF_GRANT_OS);
  set_flag(L, "native", runtime->grants & LF_GRANT_NATIVE);
  set_flag(L, "debug", runtime->grants & LF_GRANT_DEBUG);
  lua_pushstring(L, runtime->readable_folder);
  lua_setfield(L, -2, "folder");
  push_export(L, runtime->module, &CHECK_PATH);
  push_limit_guards(L);
  lua_call(L, 4, 0);
}
