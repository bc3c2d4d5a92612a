// The storage under a tensor as plain bytes, so that the checker can copy inputs with their strides
// and overlaps.
#include "bind/exports.h"

// Returns what tells a tensor's storage from others, and its offset there.
static int locate(lua_State *L) {
  Call call = enter(L);
  const View *view = &read_tensor(&call, 1)->view;
  lua_pushinteger(L, (lua_Integer)(uintptr_t)view->storage);
  lua_pushinteger(L, view->layout.offset);
  return 2;
}

// All of the storage under a tensor, as u8.
static Status storage_bytes(const Call *call, Node **result) {
  refuse_deferred_work(call);
  View view = {.storage = tensor_argument(call, 1)->view.storage, .dtype = DTYPE_U8};
  layout_init(&view.layout, 1, (int64_t[]){(int64_t)view.storage->bytes});
  storage_retain(view.storage);
  return node_create_value(call->graph, &view, result);
}

// The first tensor's dtype and layout, over the second's storage, which is a copy of its own.
static Status view_over(const Call *call, Node **result) {
  refuse_deferred_work(call);
  View view = tensor_argument(call, 1)->view;
  Storage *copy = tensor_argument(call, 2)->view.storage;
  if (copy->bytes != view.storage->bytes)
    return FAIL(STATUS_INVALID, "the storages differ in size");
  view.storage = storage_retain(copy);
  return node_create_value(call->graph, &view, result);
}

const Export RAW_STORAGE_INTERNALS[] = {
    {.name = "locate", .function = locate},
    {.name = "storage_bytes", .operation = storage_bytes, .arity = 4},
    {.name = "view_over", .operation = view_over, .arity = 4},
    {0},
};
