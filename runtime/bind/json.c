// Lua values to JSON and back, for reports.
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "bind/exports.h"

enum { MAX_DEPTH = 32 };

typedef struct {
  Resource resource;
  json_t *value;
  char *text;
} JsonResource;

static void release_json(Resource *resource) {
  json_decref(((JsonResource *)resource)->value);
  free(((JsonResource *)resource)->text);
}

static json_t *from_lua(lua_State *L, int depth);

// An empty table is a list, unless it has a metatable.
static json_t *from_table(lua_State *L, int depth) {
  int table = lua_gettop(L);
  lua_Integer length = (lua_Integer)lua_rawlen(L, table);
  lua_pushnil(L);
  bool is_object = !length && (lua_next(L, table) || lua_getmetatable(L, table));
  lua_settop(L, table);
  json_t *value = is_object ? json_object() : json_array();
  bool failed = !value;
  for (lua_Integer i = 1; i <= length && !failed; i++, lua_pop(L, 1)) {
    lua_rawgeti(L, table, i);
    failed = json_array_append_new(value, from_lua(L, depth));
  }
  for (lua_pushnil(L); is_object && !failed && lua_next(L, table); lua_pop(L, 1))
    failed = lua_type(L, -2) != LUA_TSTRING ||
             json_object_set_new(value, lua_tostring(L, -2), from_lua(L, depth));
  lua_settop(L, table);
  if (failed) json_decref(value);
  return failed ? NULL : value;
}

// Takes the value on top of the stack, and never raises. JSON has no infinity or NaN.
static json_t *from_lua(lua_State *L, int depth) {
  switch (lua_type(L, -1)) {
  case LUA_TBOOLEAN: return json_boolean(lua_toboolean(L, -1));
  case LUA_TSTRING: return json_stringn(lua_tostring(L, -1), lua_rawlen(L, -1));
  case LUA_TNUMBER:
    if (lua_isinteger(L, -1)) return json_integer(lua_tointeger(L, -1));
    return isfinite(lua_tonumber(L, -1)) ? json_real(lua_tonumber(L, -1)) : json_null();
  case LUA_TTABLE:
    return depth < MAX_DEPTH && lua_checkstack(L, 4) ? from_table(L, depth + 1) : NULL;
  default: return NULL;
  }
}

// Takes a value, and whether to indent it; if not, the text is one line.
static int encode(lua_State *L) {
  Call call = enter(L);
  size_t flags = JSON_SORT_KEYS | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15) |
                 (lua_toboolean(L, 2) ? JSON_INDENT(1) : JSON_COMPACT);
  JsonResource *owner = resource_push(&call, sizeof *owner, release_json);
  lua_pushvalue(L, 1);
  owner->value = from_lua(L, 0);
  locale_t previous = use_c_locale();
  owner->text = owner->value ? json_dumps(owner->value, flags) : NULL;
  uselocale(previous);
  if (!owner->text) raise_error(&call, "a report cannot be put into JSON");
  lua_pushstring(L, owner->text);
  resource_release(&owner->resource);
  return 1;
}

static void push_json(lua_State *L, json_t *value) {
  luaL_checkstack(L, 4, "the JSON is nested too deeply");
  const char *key;
  json_t *member;
  size_t index;
  switch (json_typeof(value)) {
  case JSON_OBJECT:
    lua_newtable(L);
    json_object_foreach(value, key, member) {
      push_json(L, member);
      lua_setfield(L, -2, key);
    }
    break;
  case JSON_ARRAY:
    lua_newtable(L);
    json_array_foreach(value, index, member) {
      push_json(L, member);
      lua_rawseti(L, -2, (lua_Integer)index + 1);
    }
    break;
  case JSON_STRING: lua_pushlstring(L, json_string_value(value), json_string_length(value)); break;
  case JSON_INTEGER: lua_pushinteger(L, json_integer_value(value)); break;
  case JSON_REAL: lua_pushnumber(L, json_real_value(value)); break;
  case JSON_NULL: lua_pushnil(L); break;
  default: lua_pushboolean(L, json_is_true(value));
  }
}

// Returns a table, or nil and what is wrong with the text.
static int decode(lua_State *L) {
  Call call = enter(L);
  size_t length;
  const char *text = luaL_checklstring(L, 1, &length);
  JsonResource *owner = resource_push(&call, sizeof *owner, release_json);
  json_error_t error;
  locale_t previous = use_c_locale(); // Jansson takes a decimal point to be one byte
  owner->value = json_loadb(text, length, JSON_ALLOW_NUL, &error);
  uselocale(previous);
  if (!owner->value) {
    lua_pushnil(L);
    lua_pushfstring(L, "line %d: %s", error.line, error.text);
    return 2;
  }
  push_json(L, owner->value);
  resource_release(&owner->resource);
  return 1;
}

const Export JSON_INTERNALS[] = {
    {.name = "encode_json", .function = encode},
    {.name = "decode_json", .function = decode},
    {0},
};
