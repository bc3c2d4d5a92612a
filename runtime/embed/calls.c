// Calls from the host into scripts, and from scripts into the host.
#include <string.h>

#include "embed/runtime.h"

enum { MAX_HOST_ARGUMENTS = 64 };

lf_value lf_boolean_value(int boolean) {
  return (lf_value){.type = LF_TYPE_BOOLEAN, .integer = boolean != 0};
}

lf_value lf_integer_value(int64_t integer) {
  return (lf_value){.type = LF_TYPE_INTEGER, .integer = integer, .number = (double)integer};
}

lf_value lf_number_value(double number) {
  return (lf_value){.type = LF_TYPE_NUMBER, .number = number};
}

lf_value lf_string_value(const char *string) {
  return (lf_value){
      .type = LF_TYPE_STRING, .string = string, .length = string ? strlen(string) : 0};
}

lf_value lf_tensor_value(lf_tensor tensor) {
  return (lf_value){.type = LF_TYPE_TENSOR, .tensor = tensor};
}

static Status check_value(const lf_runtime *runtime, const lf_value *value) {
  Slot *slot;
  if (value->type == LF_TYPE_TENSOR) return slot_find(runtime, value->tensor, &slot);
  if (value->type == LF_TYPE_STRING && !value->string)
    return FAIL(STATUS_INVALID, "the string is NULL");
  if ((unsigned)value->type > LF_TYPE_TENSOR)
    return FAIL(STATUS_INVALID, "%d is no lf_type", value->type);
  return STATUS_OK;
}

static void push_value(const Call *call, const lf_value *value) {
  switch (value->type) {
  case LF_TYPE_NIL: lua_pushnil(call->L); break;
  case LF_TYPE_BOOLEAN: lua_pushboolean(call->L, value->integer != 0); break;
  case LF_TYPE_INTEGER: lua_pushinteger(call->L, value->integer); break;
  case LF_TYPE_NUMBER: lua_pushnumber(call->L, value->number); break;
  case LF_TYPE_STRING: lua_pushlstring(call->L, value->string, value->length); break;
  case LF_TYPE_TENSOR: push_host_tensor(call, value->tensor); break;
  }
}

// Makes sure that the values from `first` to the top can go to the host, and puts their tensors in
// memory. The host may change memory behind the graph's back.
static void prepare_values(const Call *call, int first, const char *role) {
  lua_State *L = call->L;
  bool has_tensors = false;
  for (int i = first, top = lua_gettop(L); i <= top; i++) {
    int type = lua_type(L, i);
    if (type == LUA_TNIL || type == LUA_TBOOLEAN || type == LUA_TNUMBER || type == LUA_TSTRING)
      continue;
    if (!handle_test(call, i))
      raise_error(
          call, "%s %d is %s, but the host takes only tensors, numbers, strings, booleans and nil",
          role, i - first + 1, value_text(call, i).text);
    graph_request(call->graph, tensor_argument(call, i), NEED_EXACT);
    has_tensors = true;
  }
  if (call->runtime->scope.id) check(call, run_pending(call, EVALUATE_BARRIER));
  if (!has_tensors) return;
  prepare_read(call);
  for (int i = first, top = lua_gettop(L); i <= top; i++)
    if (lua_type(L, i) == LUA_TUSERDATA) tensor_argument(call, i);
}

static void release_values(lf_runtime *runtime, const lf_value *values, int count) {
  for (int i = 0; i < count; i++)
    if (values[i].type == LF_TYPE_TENSOR) slot_remove(runtime, values[i].tensor);
}

// After prepare_values. Gives all the values, or raises having given none.
static void take_values(const Call *call, lf_runtime *runtime, int first, int count,
                        lf_value *values) {
  lua_State *L = call->L;
  for (int i = 0; i < count; i++) {
    lf_value *value = &values[i];
    int index = first + i, type = lua_type(L, index);
    *value = (lf_value){0};
    if (type == LUA_TBOOLEAN) *value = lf_boolean_value(lua_toboolean(L, index));
    if (type == LUA_TNUMBER)
      *value = lua_isinteger(L, index) ? lf_integer_value(lua_tointeger(L, index))
                                       : lf_number_value(lua_tonumber(L, index));
    if (type == LUA_TSTRING) {
      value->type = LF_TYPE_STRING;
      value->string = lua_tolstring(L, index, &value->length);
    }
    if (type != LUA_TUSERDATA) continue;
    Status status = slot_add(runtime, handle_test(call, index)->node, &value->tensor);
    if (status != STATUS_OK) {
      release_values(runtime, values, i);
      memset(values, 0, (size_t)count * sizeof *values);
      raise_failure(call, status);
    }
    value->type = LF_TYPE_TENSOR;
  }
}

typedef struct {
  const char *function;
  const lf_value *arguments;
  lf_value *results;
  int argument_count, result_count;
  bool has_results;
} ScriptCall;

static int call_script(lua_State *L) {
  ScriptCall *request = lua_touserdata(L, 1);
  lf_runtime *runtime = runtime_of(L);
  Call call = call_on(L, runtime);
  luaL_checkstack(L, request->argument_count + request->result_count + 4, "too many values");
  // Starting each call with no garbage makes every frame find the blocks that the last one left.
  const Runtime *module = runtime->module;
  if (module->compiles_forbidden && bytes_held(module) > module->least_held) collect_tensors(&call);
  collect_if_due(&call);
  if (lua_getglobal(L, request->function) == LUA_TNIL) {
    lua_pushfstring(L, "the script has no global function '%s'", request->function);
    return 1;
  }
  for (int i = 0; i < request->argument_count; i++) push_value(&call, &request->arguments[i]);
  lua_call(L, request->argument_count, request->result_count);
  if (!request->result_count) return 0;
  prepare_values(&call, 2, "result");
  lua_rawgeti(L, LUA_REGISTRYINDEX, runtime->kept_results);
  for (int i = 1; i <= request->result_count; i++) {
    if (lua_type(L, 1 + i) != LUA_TSTRING) continue;
    lua_pushvalue(L, 1 + i);
    lua_rawseti(L, -2, i);
  }
  take_values(&call, runtime, 2, request->result_count, request->results);
  request->has_results = true;
  return 0;
}

lf_status lf_call(lf_runtime *runtime, const char *function, const lf_value *arguments,
                  int argument_count, lf_value *results, int result_count) {
  REQUIRE(runtime, function && argument_count >= 0 && result_count >= 0);
  REQUIRE(runtime, (arguments || !argument_count) && (results || !result_count));
  lf_status status = LF_OK;
  for (int i = 0; i < argument_count && status == LF_OK; i++)
    if (check_value(runtime, &arguments[i]) != STATUS_OK)
      status = set_error(runtime, LF_ERROR_ARGUMENT, "lf_call: argument %d of %s: %s", i + 1,
                         function, failure_message());
  ScriptCall request = {function, arguments, results, argument_count, result_count, false};
  if (status == LF_OK) status = protect(runtime, call_script, &request);
  if (status != LF_OK && request.has_results) release_values(runtime, results, result_count);
  for (int i = 0; status != LF_OK && i < result_count; i++) results[i] = (lf_value){0};
  return status;
}

typedef struct {
  const char *name;
  lf_host_function function;
  void *context;
} HostFunction;

static int push_results(lua_State *L) {
  const lf_value *results = lua_touserdata(L, 1);
  const lf_runtime *runtime = runtime_of(L);
  Call call = call_on(L, runtime);
  int count = LF_MAX_RESULTS;
  while (count && results[count - 1].type == LF_TYPE_NIL) count--;
  for (int i = 0; i < count; i++) {
    if (check_value(runtime, &results[i]) != STATUS_OK)
      raise_error(&call, "result %d: %s", i + 1, failure_message());
    push_value(&call, &results[i]);
  }
  return count;
}

static int call_host(lua_State *L) {
  Call call = enter(L);
  lf_runtime *runtime = runtime_of(L);
  const HostFunction *host = lua_touserdata(L, lua_upvalueindex(3));
  int count = lua_gettop(L);
  if (!runtime->module) raise_error(&call, "the runtime is closing");
  if (count > MAX_HOST_ARGUMENTS)
    raise_error(&call, "a host function takes at most %d arguments", MAX_HOST_ARGUMENTS);
  lf_value arguments[MAX_HOST_ARGUMENTS], results[LF_MAX_RESULTS] = {0};
  prepare_values(&call, 1, "argument");
  take_values(&call, runtime, 1, count, arguments);
  text_free(&runtime->reply);
  lf_status status = host->function(runtime, host->context, arguments, count, results);

  // Protected, as the handles must be released whatever happens.
  int outcome = LUA_OK;
  if (status == LF_OK) {
    lua_pushcfunction(L, push_results);
    lua_pushlightuserdata(L, results);
    outcome = lua_pcall(L, 1, LUA_MULTRET, 0);
  }
  release_values(runtime, arguments, count);
  release_values(runtime, results, LF_MAX_RESULTS);
  if (status != LF_OK) raise_error(&call, "%s", *lf_error(runtime) ? lf_error(runtime) : "failed");
  return outcome == LUA_OK ? lua_gettop(L) - count : lua_error(L);
}

static int register_function(lua_State *L) {
  const HostFunction *host = lua_touserdata(L, 1);
  lua_pushlightuserdata(L, runtime_of(L)->module);
  lua_pushstring(L, host->name);
  *(HostFunction *)lua_newuserdatauv(L, sizeof *host, 0) = *host;
  lua_pushcclosure(L, call_host, 3);
  lua_setglobal(L, host->name);
  return 0;
}

lf_status lf_register(lf_runtime *runtime, const char *name, lf_host_function function,
                      void *context) {
  REQUIRE(runtime, name && function);
  return protect(runtime, register_function, &(HostFunction){name, function, context});
}

lf_status lf_raise(lf_runtime *runtime, const char *message) {
  REQUIRE(runtime, message);
  return set_error(runtime, LF_ERROR_SCRIPT, "%s", message);
}
