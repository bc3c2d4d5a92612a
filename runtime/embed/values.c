// Values on their way between the host and Lua's stack.
#include <string.h>

#include "embed/runtime.h"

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

static bool is_handle(const lf_value *value) { return value->type >= LF_TYPE_TENSOR; }

Status check_value(const lf_runtime *runtime, const lf_value *value) {
  Slot *slot;
  if ((unsigned)value->type > LF_TYPE_OBJECT)
    return FAIL(STATUS_INVALID, "%d is no lf_type", value->type);
  if (value->type == LF_TYPE_TENSOR) return slot_find(runtime, value->tensor, &slot);
  if (is_handle(value)) return slot_find_reference(runtime, value->tensor, &slot);
  if (value->type == LF_TYPE_STRING && !value->string)
    return FAIL(STATUS_INVALID, "the string is NULL");
  return STATUS_OK;
}

lf_status check_argument(lf_runtime *runtime, const char *function, const char *role,
                         const lf_value *value) {
  if (check_value(runtime, value) == STATUS_OK) return LF_OK;
  return set_error(runtime, LF_ERROR_ARGUMENT, "%s: %s: %s", function, role, failure_message());
}

void push_value(const Call *call, const lf_value *value) {
  switch (value->type) {
  case LF_TYPE_NIL: lua_pushnil(call->L); break;
  case LF_TYPE_BOOLEAN: lua_pushboolean(call->L, value->integer != 0); break;
  case LF_TYPE_INTEGER: lua_pushinteger(call->L, value->integer); break;
  case LF_TYPE_NUMBER: lua_pushnumber(call->L, value->number); break;
  case LF_TYPE_STRING: lua_pushlstring(call->L, value->string, value->length); break;
  case LF_TYPE_TENSOR: push_host_tensor(call, value->tensor); break;
  case LF_TYPE_TABLE:
  case LF_TYPE_FUNCTION:
  case LF_TYPE_OBJECT: push_host_reference(call, value->tensor); break;
  }
}

// The host may change memory behind the graph's back, so all pending work runs, tensors or none.
static void compute_tensors(const Call *call, int first, int last) {
  bool has_tensors = false;
  for (int i = first; i <= last; i++) {
    if (!handle_test(call, i)) continue;
    graph_request(call->graph, tensor_argument(call, i), NEED_EXACT);
    has_tensors = true;
  }
  if (call->runtime->scope.id) check(call, run_pending(call, EVALUATE_BARRIER));
  if (has_tensors) prepare_read(call);
}

static lf_value reference_value(const Call *call, int index) {
  lua_State *L = call->L;
  lf_value value = {.type = lua_isfunction(L, index) ? LF_TYPE_FUNCTION : LF_TYPE_OBJECT,
                    .integer = (int64_t)(uintptr_t)lua_topointer(L, index)};
  if (lua_istable(L, index)) {
    value.length = lua_rawlen(L, index);
    if (lua_getmetatable(L, index))
      lua_pop(L, 1);
    else
      value.type = LF_TYPE_TABLE;
  }
  value.tensor = slot_add_reference(call, index);
  return value;
}

static lf_value value_at(const Call *call, int index) {
  lua_State *L = call->L;
  lf_value value = {0};
  switch (lua_type(L, index)) {
  case LUA_TNIL: return value;
  case LUA_TBOOLEAN: return lf_boolean_value(lua_toboolean(L, index));
  case LUA_TNUMBER:
    return lua_isinteger(L, index) ? lf_integer_value(lua_tointeger(L, index))
                                   : lf_number_value(lua_tonumber(L, index));
  case LUA_TSTRING:
    value.type = LF_TYPE_STRING;
    value.string = lua_tolstring(L, index, &value.length);
    return value;
  default:
    if (!handle_test(call, index)) return reference_value(call, index);
    value.type = LF_TYPE_TENSOR;
    check(call, slot_add(runtime_of(L), tensor_argument(call, index), &value.tensor));
    return value;
  }
}

void give_values(const Call *call, int first, Outputs *outputs) {
  int last = lua_gettop(call->L);
  luaL_checkstack(call->L, 4, "too many values");
  compute_tensors(call, first, last);
  for (int i = first; i <= last; i++) {
    outputs->values[outputs->count] = value_at(call, i);
    outputs->count++;
  }
}

void give_results(const Call *call, int first, Outputs *outputs) {
  lua_State *L = call->L;
  give_values(call, first, outputs);
  for (int i = first; i <= lua_gettop(L); i++) {
    if (lua_type(L, i) != LUA_TSTRING) continue;
    lua_rawgeti(L, LUA_REGISTRYINDEX, runtime_of(L)->kept_results);
    lua_pushvalue(L, i);
    lua_rawseti(L, -2, 1 + i - first);
    lua_pop(L, 1);
  }
}

void take_back(lf_runtime *runtime, Outputs *outputs) {
  while (outputs->count) {
    lf_value *value = &outputs->values[--outputs->count];
    if (is_handle(value)) slot_remove(runtime, value->tensor);
    *value = (lf_value){0};
  }
}

lf_status protect_outputs(lf_runtime *runtime, lua_CFunction function, void *context,
                          Outputs *outputs) {
  lf_status status = protect(runtime, function, context);
  if (status != LF_OK) take_back(runtime, outputs);
  return status;
}

typedef struct {
  lf_value value;
  Outputs outputs;
} RetainRequest;

static int retain(lua_State *L) {
  RetainRequest *request = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  push_value(&call, &request->value);
  give_results(&call, 2, &request->outputs);
  return 0;
}

lf_status lf_retain_value(lf_runtime *runtime, lf_value value, lf_value *another) {
  REQUIRE(runtime, another);
  *another = (lf_value){0};
  RetainRequest request = {value, {another, 0}};
  lf_status status = check_argument(runtime, __func__, "the value", &value);
  if (status != LF_OK) return status;
  if (value.type != LF_TYPE_TENSOR)
    return protect_outputs(runtime, retain, &request, &request.outputs);
  status = lf_retain(runtime, value.tensor, &value.tensor);
  if (status == LF_OK) *another = value;
  return status;
}

lf_status lf_release_value(lf_runtime *runtime, lf_value value) {
  REQUIRE(runtime, true);
  if (value.type == LF_TYPE_TENSOR) return lf_release(runtime, value.tensor);
  if (!is_handle(&value)) return LF_OK;
  lf_status status = check_argument(runtime, __func__, "the value", &value);
  if (status == LF_OK) slot_remove(runtime, value.tensor);
  return status;
}
