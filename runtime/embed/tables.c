// The host's access to tables.
#include "embed/runtime.h"

typedef struct {
  lf_value table, key, value;
  Outputs keys, values;
  size_t capacity, count;
} TableRequest;

// Pushes the request's table, key and value, at the indices 2 to 4.
static Call begin(lua_State *L, TableRequest **request) {
  *request = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  push_value(&call, &(*request)->table);
  push_value(&call, &(*request)->key);
  push_value(&call, &(*request)->value);
  return call;
}

static lf_status carry_out(lf_runtime *runtime, const char *caller, lua_CFunction function,
                           TableRequest *request) {
  lf_status status = check_argument(runtime, caller, "the table", &request->table);
  if (status == LF_OK) status = check_argument(runtime, caller, "the key", &request->key);
  if (status == LF_OK) status = check_argument(runtime, caller, "the value", &request->value);
  if (status == LF_OK) status = protect_outputs(runtime, function, request, &request->values);
  if (status != LF_OK) take_back(runtime, &request->keys);
  return status;
}

static bool can_be_indexed(lf_value value) {
  return value.type == LF_TYPE_TABLE || value.type == LF_TYPE_OBJECT;
}

typedef struct {
  bool is_globals;
  Outputs outputs;
} NewHandle;

static int give_table(lua_State *L) {
  NewHandle *request = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  if (request->is_globals)
    lua_pushglobaltable(L);
  else
    lua_newtable(L);
  give_values(&call, 2, &request->outputs);
  return 0;
}

static lf_status hand_out(lf_runtime *runtime, bool is_globals, lf_value *table) {
  *table = (lf_value){0};
  NewHandle request = {is_globals, {table, 0}};
  return protect_outputs(runtime, give_table, &request, &request.outputs);
}

lf_status lf_new_table(lf_runtime *runtime, lf_value *table) {
  REQUIRE(runtime, table);
  return hand_out(runtime, false, table);
}

lf_status lf_globals(lf_runtime *runtime, lf_value *table) {
  REQUIRE(runtime, table);
  return hand_out(runtime, true, table);
}

static int get(lua_State *L) {
  TableRequest *request;
  Call call = begin(L, &request);
  lua_pop(L, 1);
  lua_gettable(L, 2);
  give_results(&call, 3, &request->values);
  return 0;
}

lf_status lf_get(lf_runtime *runtime, lf_value table, lf_value key, lf_value *value) {
  REQUIRE(runtime, value);
  *value = (lf_value){0};
  REQUIRE(runtime, can_be_indexed(table));
  TableRequest request = {.table = table, .key = key, .values = {value, 0}};
  return carry_out(runtime, __func__, get, &request);
}

static int set(lua_State *L) {
  TableRequest *request;
  begin(L, &request);
  lua_settable(L, 2);
  return 0;
}

lf_status lf_set(lf_runtime *runtime, lf_value table, lf_value key, lf_value value) {
  REQUIRE(runtime, can_be_indexed(table));
  TableRequest request = {.table = table, .key = key, .value = value};
  return carry_out(runtime, __func__, set, &request);
}

static int list_entries(lua_State *L) {
  TableRequest *request;
  Call call = begin(L, &request);
  if (!lua_istable(L, 2)) return lua_pushfstring(L, "a %s has no entries", luaL_typename(L, 2)), 1;
  for (lua_settop(L, 3); lua_next(L, 2); lua_pop(L, 1)) request->count++;
  if (request->count > request->capacity) return 0;
  // A collection on the way may take entries from a weak table, and a finalizer may add some.
  for (lua_pushnil(L); request->keys.count < request->capacity && lua_next(L, 2);) {
    give_values(&call, 4, &request->values);
    lua_pop(L, 1);
    give_values(&call, 3, &request->keys);
  }
  request->count = request->keys.count;
  return 0;
}

lf_status lf_entries(lf_runtime *runtime, lf_value table, lf_value *keys, lf_value *values,
                     size_t capacity, size_t *count) {
  REQUIRE(runtime, count && ((keys && values) || !capacity) && can_be_indexed(table));
  TableRequest request = {
      .table = table, .keys = {keys, 0}, .values = {values, 0}, .capacity = capacity};
  lf_status status = carry_out(runtime, __func__, list_entries, &request);
  *count = status == LF_OK ? request.count : 0;
  return status;
}
