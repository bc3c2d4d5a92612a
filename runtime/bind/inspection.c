// A tensor's shape, dtype, device and values.
#include "bind/exports.h"

static const Layout *layout_argument(const Call *call) {
  return &tensor_argument(call, 1)->view.layout;
}

static void push_list(lua_State *L, const int64_t *values, int count) {
  lua_createtable(L, count, 0);
  for (int i = 0; i < count; i++) {
    lua_pushinteger(L, values[i]);
    lua_rawseti(L, -2, i + 1);
  }
}

static int one_or_all(lua_State *L, bool strides) {
  Call call = enter(L);
  Layout layout = *layout_argument(&call);
  const int64_t *values = strides ? layout.stride : layout.shape;
  if (lua_isnoneornil(L, 2))
    push_list(L, values, layout.rank);
  else
    lua_pushinteger(L, values[dim_argument(&call, 2, &layout, 0)]);
  return 1;
}

static int size(lua_State *L) { return one_or_all(L, false); }
static int stride(lua_State *L) { return one_or_all(L, true); }

static int length(lua_State *L) {
  Call call = enter(L);
  const Layout *layout = layout_argument(&call);
  if (layout->rank == 0) raise_error(&call, "a tensor with no dimensions has no length");
  lua_pushinteger(L, layout->shape[0]);
  return 1;
}

static int dim(lua_State *L) {
  Call call = enter(L);
  lua_pushinteger(L, layout_argument(&call)->rank);
  return 1;
}

static int numel(lua_State *L) {
  Call call = enter(L);
  lua_pushinteger(L, layout_count(layout_argument(&call)));
  return 1;
}

static int dtype(lua_State *L) {
  Call call = enter(L);
  lua_pushstring(L, dtype_name(tensor_argument(&call, 1)->view.dtype));
  return 1;
}

// Without a tensor, the default device.
static int device(lua_State *L) {
  Call call = enter(L);
  lua_pushstring(
      L, (lua_isnone(L, 1) ? default_device(&call) : tensor_argument(&call, 1)->device)->name);
  return 1;
}

static int item(lua_State *L) {
  Call call = enter(L);
  const Layout *layout = layout_argument(&call);
  if (layout_count(layout) != 1)
    raise_error(&call, "needs exactly one element, not %s; index the tensor, or use totable",
                shape_text(layout).text);
  push_element(&call, &read_tensor(&call, 1)->view);
  return 1;
}

const Export INSPECTION_METHODS[] = {
    {.name = "shape", .function = size},
    {.name = "size", .function = size},
    {.name = "stride", .function = stride},
    {.name = "dim", .function = dim},
    {.name = "numel", .function = numel},
    {.name = "dtype", .function = dtype},
    {.name = "device", .function = device},
    {.name = "item", .function = item},
    {.name = "totable", .function = tensor_to_table},
    {0},
};

const Export INSPECTION_OPERATORS[] = {{.name = "len", .function = length}, {0}};
