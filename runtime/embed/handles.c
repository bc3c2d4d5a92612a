// The handles that a host holds: each names a slot, and is stale once that has another stamp.
#include <stdlib.h>

#include "embed/runtime.h"

static Status add_slots(lf_runtime *runtime) {
  uint32_t count = runtime->slot_count ? 2 * runtime->slot_count : 16;
  Slot *slots = count ? reallocarray(runtime->slots, count, sizeof *slots) : NULL;
  if (!slots) return FAIL_NO_HOST_MEMORY();
  for (uint32_t i = count; i > runtime->slot_count; i--) {
    slots[i - 1] = (Slot){.next_free = runtime->first_free};
    runtime->first_free = i;
  }
  runtime->slots = slots;
  runtime->slot_count = count;
  return STATUS_OK;
}

// Stamps are unique in the process, so that another runtime's handle is as stale as a released one.
Status slot_add(lf_runtime *runtime, Node *value, lf_tensor *tensor) {
  static _Atomic uint32_t stamps;
  if (!runtime->first_free) TRY(add_slots(runtime));
  uint32_t index = runtime->first_free - 1, stamp;
  while (!(stamp = ++stamps)) continue;
  runtime->first_free = runtime->slots[index].next_free;
  runtime->slots[index] =
      (Slot){.stamp = stamp, .node = value ? node_retain(value) : NULL, .reference = LUA_NOREF};
  *tensor = (uint64_t)stamp << 32 | index;
  return STATUS_OK;
}

static Slot *slot_of(const lf_runtime *runtime, lf_tensor handle) {
  uint32_t index = (uint32_t)handle, stamp = (uint32_t)(handle >> 32);
  bool is_live = stamp && index < runtime->slot_count && runtime->slots[index].stamp == stamp;
  return is_live ? &runtime->slots[index] : NULL;
}

Status slot_find(const lf_runtime *runtime, lf_tensor tensor, Slot **slot) {
  *slot = slot_of(runtime, tensor);
  if (*slot && (*slot)->node) return storage_check_usable((*slot)->node->view.storage);
  const char *problem = *slot ? "not a tensor's" : tensor ? "released, or another runtime's" : "0";
  *slot = NULL;
  return FAIL(STATUS_INVALID, "the tensor handle is %s", problem);
}

void slot_remove(lf_runtime *runtime, lf_tensor handle) {
  Slot *slot = slot_of(runtime, handle);
  if (!slot) return;
  luaL_unref(runtime->running, LUA_REGISTRYINDEX, slot->reference);
  if (slot->node) node_release(&runtime->module->graph, slot->node);
  *slot = (Slot){.next_free = runtime->first_free};
  runtime->first_free = (uint32_t)handle + 1;
}

// A tensor that is passed on every call keeps one Lua handle, unless the script frees that.
void push_host_tensor(const Call *call, lf_tensor tensor) {
  lua_State *L = call->L;
  const lf_runtime *runtime = runtime_of(L);
  Slot *slot;
  check(call, slot_find(runtime, tensor, &slot));
  if (slot->in_lua && slot->in_lua->node) {
    lua_rawgeti(L, LUA_REGISTRYINDEX, slot->reference);
    return;
  }
  Handle *handle = handle_push_lasting(call);
  check(call, slot_find(runtime, tensor, &slot)); // a finalizer may have called the host
  handle_attach(call, handle, slot->node);
  lua_pushvalue(L, -1);
  if (slot->in_lua)
    lua_rawseti(L, LUA_REGISTRYINDEX, slot->reference);
  else
    slot->reference = luaL_ref(L, LUA_REGISTRYINDEX);
  slot->in_lua = handle;
}

lf_tensor slot_add_reference(const Call *call, int index) {
  lua_State *L = call->L;
  lf_runtime *runtime = runtime_of(L);
  lua_pushvalue(L, index);
  int reference = luaL_ref(L, LUA_REGISTRYINDEX);
  lf_tensor handle;
  Status status = slot_add(runtime, NULL, &handle);
  if (status != STATUS_OK) luaL_unref(L, LUA_REGISTRYINDEX, reference);
  check(call, status);
  slot_of(runtime, handle)->reference = reference;
  return handle;
}

Status slot_find_reference(const lf_runtime *runtime, lf_tensor handle, Slot **slot) {
  *slot = slot_of(runtime, handle);
  if (*slot && !(*slot)->node) return STATUS_OK;
  return FAIL(STATUS_INVALID, "the handle is %s",
              *slot ? "a tensor's" : "released, or another runtime's");
}

void push_host_reference(const Call *call, lf_tensor handle) {
  Slot *slot;
  check(call, slot_find_reference(runtime_of(call->L), handle, &slot));
  lua_rawgeti(call->L, LUA_REGISTRYINDEX, slot->reference);
}
