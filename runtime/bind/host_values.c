// Converts between Lua's values and host code's.
#include <stdlib.h>

#include "bind/extension.h"

enum { MOST_DEPTH = 16 };

HeldTensor *hold_tensor(Extension *extension, Node *node, int place, bool may_write) {
  const View *view = &node->view;
  const Call *call = extension->call;
  const Device *device = view->storage->device;
  if (!device->is_host && device != extension->gpu)
    raise_error(call, "a tensor is on %s, but the call runs on %s", device->name,
                extension->gpu ? extension->gpu->name : "the cpu");
  check(call, storage_fulfil(view->storage));
  HeldTensor *held = malloc(sizeof *held);
  if (!held) raise_failure(call, FAIL_NO_HOST_MEMORY());
  *held = (HeldTensor){.shown = {.data = view_data(view),
                                 .dtype = dtype_name(view->dtype),
                                 .device = device->is_host ? -1 : extension->host.gpu,
                                 .rank = view->layout.rank,
                                 .shape = view->layout.shape,
                                 .stride = view->layout.stride},
                       .node = node_retain(node),
                       .may_write = may_write,
                       .place = place,
                       .next = extension->tensors,
                       .link = &extension->tensors};
  if (held->next) held->next->link = &held->next;
  if (!device->is_host) extension->host.has_only_host_memory = false;
  return extension->tensors = held;
}

void drop_tensor(Extension *extension, HeldTensor *tensor) {
  *tensor->link = tensor->next;
  if (tensor->next) tensor->next->link = tensor->link;
  if (tensor->stand_in) storage_release(tensor->stand_in);
  node_release(&extension->runtime->graph, tensor->node);
  free(tensor);
}

typedef void (*Visit)(const Call *call, Handle *handle, int place);

static void visit_tensors(const Call *call, int index, int place, int depth, Visit visit) {
  lua_State *L = call->L;
  Handle *handle = handle_test(call, index);
  if (handle) visit(call, handle, place);
  if (!lua_istable(L, index)) return;
  if (depth == MOST_DEPTH) raise_error(call, "argument %d has lists nested too deep", place);
  luaL_checkstack(L, 1, NULL);
  for (lua_Unsigned i = 1; i <= lua_rawlen(L, index); i++) {
    lua_rawgeti(L, index, (lua_Integer)i);
    visit_tensors(call, lua_gettop(L), place, depth + 1, visit);
    lua_pop(L, 1);
  }
}

static void request(const Call *call, Handle *handle, int place) {
  Node *node = handle_node(call, handle, place);
  if (call->runtime->scope.id) graph_request(call->graph, node, NEED_EXACT);
}

void request_host_value(const Call *call, int index, int place) {
  visit_tensors(call, index, place, 0, request);
}

static void free_tensor(const Call *call, Handle *handle, int place) {
  (void)place;
  handle_free(call->runtime, handle);
}

void free_host_value(const Call *call, int index) { visit_tensors(call, index, 0, 0, free_tensor); }

static HostValue read_list(Extension *extension, int index, int place) {
  lua_State *L = extension->call->L;
  size_t count = lua_rawlen(L, index);
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  HostValue *items = lua_newuserdatauv(L, count * sizeof *items, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, index, (lua_Integer)i + 1);
    int item = lua_gettop(L);
    items[i] = read_host_value(extension, item, place);
    lua_remove(L, item);
  }
  return (HostValue){HOST_LIST, (int64_t)count, .items = items};
}

HostValue read_host_value(Extension *extension, int index, int place) {
  const Call *call = extension->call;
  lua_State *L = call->L;
  const Handle *handle = handle_test(call, index);
  if (handle) {
    Node *node = handle_node(call, handle, place);
    return (HostValue){HOST_TENSOR, .tensor = &hold_tensor(extension, node, place, true)->shown};
  }
  switch (lua_type(L, index)) {
  case LUA_TNIL: return (HostValue){.kind = HOST_NIL};
  case LUA_TBOOLEAN: return (HostValue){HOST_BOOLEAN, .integer = lua_toboolean(L, index)};
  case LUA_TNUMBER:
    return (HostValue){lua_isinteger(L, index) ? HOST_INTEGER : HOST_NUMBER,
                       lua_tointeger(L, index), .number = lua_tonumber(L, index)};
  case LUA_TSTRING:
    return (HostValue){HOST_STRING, (int64_t)lua_rawlen(L, index),
                       .string = lua_tostring(L, index)};
  case LUA_TTABLE: return read_list(extension, index, place);
  default:
    raise_error(call, "argument %d has %s, which C++ cannot take", place,
                value_text(call, index).text);
  }
}

// The held tensor is under the handle that push_result has just pushed.
static Status held_value(const Call *call, Node **result) {
  const HeldTensor *held = lua_touserdata(call->L, -2);
  return op_view(call->graph, held->node, &held->node->view.layout, result);
}

void push_host_value(const Call *call, const HostValue *value) {
  lua_State *L = call->L;
  luaL_checkstack(L, LUA_MINSTACK, NULL);
  switch (value->kind) {
  case HOST_NIL: lua_pushnil(L); break;
  case HOST_BOOLEAN: lua_pushboolean(L, value->integer != 0); break;
  case HOST_INTEGER: lua_pushinteger(L, value->integer); break;
  case HOST_NUMBER: lua_pushnumber(L, value->number); break;
  case HOST_STRING: lua_pushlstring(L, value->string, (size_t)value->integer); break;
  case HOST_TENSOR:
    lua_pushlightuserdata(L, value->tensor);
    push_result(call, held_value);
    lua_remove(L, -2);
    break;
  case HOST_LIST:
    lua_createtable(L, (int)value->integer, 0);
    for (int64_t i = 0; i < value->integer; i++) {
      push_host_value(call, &value->items[i]);
      lua_rawseti(L, -2, i + 1);
    }
    break;
  }
}
