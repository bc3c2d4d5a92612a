// Notes what a script does that running it again would do twice.
#include <lualib.h>
#include <string.h>
#include <sys/stat.h>

#include "embed/runtime.h"

// Returns the effect of a call with these arguments, or NULL.
typedef const char *(*Effect)(lua_State *L);

static const char *of_reading(lua_State *L) {
  struct stat file;
  bool is_stream = lua_type(L, 1) == LUA_TSTRING && stat(lua_tostring(L, 1), &file) == 0 &&
                   !S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode);
  return is_stream ? "read from a pipe or a device" : NULL;
}

static const char *of_writing(lua_State *L) {
  return lua_isstring(L, 1) ? "opened a file for writing" : NULL;
}

static const char *of_opening(lua_State *L) {
  bool writes = lua_type(L, 2) == LUA_TSTRING && strpbrk(lua_tostring(L, 2), "wa+");
  return writes ? of_writing(L) : of_reading(L);
}

static const char *of_exiting(lua_State *L) {
  if (runtime_of(L)->module->is_in_candidate) luaL_error(L, "it called os.exit");
  return NULL;
}

static const struct Watched {
  const char *library, *name;
  const char *always; // its effect, or else
  Effect effect;
} WATCHED[] = {
    {LUA_IOLIBNAME, "open", .effect = of_opening},
    {LUA_IOLIBNAME, "output", .effect = of_writing},
    {LUA_IOLIBNAME, "input", .effect = of_reading},
    {LUA_IOLIBNAME, "lines", .effect = of_reading},
    {LUA_GNAME, "loadfile", .effect = of_reading},
    {LUA_GNAME, "dofile", .effect = of_reading},
    {LUA_IOLIBNAME, "popen", .always = "run a program"},
    {LUA_OSLIBNAME, "execute", .always = "run a program"},
    {LUA_OSLIBNAME, "remove", .always = "removed a file"},
    {LUA_OSLIBNAME, "rename", .always = "renamed a file"},
    {LUA_OSLIBNAME, "exit", .effect = of_exiting},
};

// The original runs in this frame, so that its errors read as they always do.
static int call_watched(lua_State *L) {
  const struct Watched *watched = lua_touserdata(L, lua_upvalueindex(1));
  Runtime *module = runtime_of(L)->module;
  const char *effect = !module ? NULL : watched->always ? watched->always : watched->effect(L);
  if (effect) note_side_effect(module, effect);
  return lua_tocfunction(L, lua_upvalueindex(2))(L);
}

int watch_side_effects(lua_State *L) {
  luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_LOADED_TABLE);
  int loaded = lua_gettop(L);
  for (int i = 0; i < COUNT_OF(WATCHED); i++, lua_settop(L, loaded)) {
    if (lua_getfield(L, loaded, WATCHED[i].library) != LUA_TTABLE) continue;
    lua_pushlightuserdata(L, (void *)&WATCHED[i]);
    lua_getfield(L, -2, WATCHED[i].name);
    if (!lua_iscfunction(L, -1) || lua_getupvalue(L, -1, 1)) continue; // the sandbox has its own
    lua_pushcclosure(L, call_watched, 2);
    lua_setfield(L, -2, WATCHED[i].name);
  }
  return 0;
}

const char *lf_side_effect(const lf_runtime *runtime) {
  return runtime && runtime->module ? runtime->module->side_effect : NULL;
}
