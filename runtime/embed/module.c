// The entry point for a Lua state that is not ours.
#include <lauxlib.h>

#include "bind/bind.h"
#include "embed/devices.h"
#include "lunafuse.h"

int luaopen_lunafuse(lua_State *state) {
  int device;
  if (choose_device(NULL, &device) != STATUS_OK) return luaL_error(state, "%s", failure_message());
  bind_open(state, open_device, device);
  return 1;
}
