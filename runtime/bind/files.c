// load and save.
#include <string.h>

#include "bind/exports.h"
#include "io/npy.h"

static const char *path_argument(const Call *call, int index) {
  if (lua_type(call->L, index) != LUA_TSTRING)
    raise_error(call, "the path must be a string, not %s", value_text(call, index).text);
  size_t length;
  const char *path = lua_tolstring(call->L, index, &length);
  if (strlen(path) != length) raise_error(call, "the path '%s' goes on after a NUL byte", path);
  return path;
}

static Status load(const Call *call, Node **result) {
  const char *path = path_argument(call, 1);
  check_readable(call, path);
  Placement placement = placement_argument(call, 2, DTYPE_F32);
  View view;
  Node *data;
  TRY(npy_load(path, placement.device, &view));
  TRY(node_create_value(call->graph, &view, &data));
  return result_from_data(call, data, placement.has_dtype ? placement.dtype : view.dtype, result);
}

static int save(lua_State *L) {
  Call call = enter(L);
  const char *path = path_argument(&call, 1);
  require_grant(&call, GRANT_FILES);
  tensor_argument(&call, 2);
  lua_settop(L, 2);
  lua_rotate(L, 1, 1);
  Status status = npy_save(path, &push_contiguous(&call)->view);
  pop_temporary(&call);
  check(&call, status);
  return 0;
}

const Export FILE_FUNCTIONS[] = {
    {.name = "load", .operation = load},
    {.name = "save", .function = save},
    {0},
};
