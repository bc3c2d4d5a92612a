// The host's tensor handles, and its memory as tensors.
#include <stdlib.h>
#include <string.h>

#include "embed/runtime.h"

static const DType DTYPES[] = {
#define DTYPE(identifier, name, kind, size, digits, exponent_bits, compute, public, ...)           \
  [public] = (identifier),
#include "dtypes.def"
#undef DTYPE
};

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
  runtime->slots[index] = (Slot){.stamp = stamp, .node = node_retain(value)};
  *tensor = (uint64_t)stamp << 32 | index;
  return STATUS_OK;
}

static Slot *slot_of(const lf_runtime *runtime, lf_tensor tensor) {
  uint32_t index = (uint32_t)tensor, stamp = (uint32_t)(tensor >> 32);
  bool is_live = stamp && index < runtime->slot_count && runtime->slots[index].stamp == stamp;
  return is_live ? &runtime->slots[index] : NULL;
}

Status slot_find(const lf_runtime *runtime, lf_tensor tensor, Slot **slot) {
  *slot = slot_of(runtime, tensor);
  if (*slot) return storage_check_usable((*slot)->node->view.storage);
  return FAIL(STATUS_INVALID, "the tensor handle is %s",
              tensor ? "released, or another runtime's" : "0");
}

void slot_remove(lf_runtime *runtime, lf_tensor tensor) {
  Slot *slot = slot_of(runtime, tensor);
  if (!slot) return;
  if (slot->in_lua) luaL_unref(runtime->running, LUA_REGISTRYINDEX, slot->reference);
  node_release(&runtime->module->graph, slot->node);
  *slot = (Slot){.next_free = runtime->first_free};
  runtime->first_free = (uint32_t)tensor + 1;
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

Status layout_from_host(int dims, const int64_t *shape, const int64_t *strides, Layout *layout) {
  if (dims < 0 || (dims && !shape))
    return FAIL(STATUS_INVALID, "there is no shape of %d dimensions", dims);
  TRY(shape_check(dims, shape));
  layout_init(layout, dims, shape);
  for (int d = 0; strides && d < dims && layout_count(layout); d++) {
    if (shape[d] == 1) continue;
    if (strides[d] < 0 || strides[d] > INT64_MAX / 128 / shape[d])
      return FAIL(STATUS_INVALID, "the strides %s are %s; pass a contiguous copy",
                  sizes_text(dims, strides).text, strides[d] < 0 ? "negative" : "too large");
    layout->stride[d] = strides[d];
  }
  return STATUS_OK;
}

// The elements are sure to be distinct if each stride passes all that the smaller ones reach.
static bool may_overlap_itself(const Layout *layout) {
  for (int d = 0; d < layout->rank; d++) {
    int64_t reach = 0;
    for (int other = 0; other < layout->rank; other++)
      if (other != d && layout->stride[other] <= layout->stride[d])
        reach += (layout->shape[other] - 1) * layout->stride[other];
    if (layout->shape[d] > 1 && layout->stride[d] && layout->stride[d] <= reach) return true;
  }
  return false;
}

Status wrap_memory(lf_runtime *runtime, Device *device, void *data, DType dtype,
                   const Layout *layout, Loan loan, lf_tensor *tensor) {
  size_t bytes = (size_t)layout_span(layout) * dtype_size(dtype);
  if (bytes && (!data || (uintptr_t)data % dtype_size(dtype)))
    return FAIL(STATUS_INVALID, "the address %p is not that of an aligned %s", data,
                dtype_name(dtype));
  Loan so_far = {.read_only = loan.read_only || (bytes && may_overlap_itself(layout))};
  View view = {.dtype = dtype, .layout = *layout};
  TRY(storage_borrow(device, data, bytes, so_far, &view.storage));
  Graph *graph = &runtime->module->graph;
  Node *value;
  TRY(node_create_value(graph, &view, &value));
  Status status = slot_add(runtime, value, tensor);
  if (status == STATUS_OK)
    view.storage->loan = (Loan){loan.release, loan.context, so_far.read_only};
  if (!runtime->module->scope.id) graph_drop_fresh(graph);
  return status;
}

static Status wrap(lf_runtime *runtime, const lf_buffer *buffer, Loan loan, lf_tensor *tensor) {
  Layout layout;
  TRY(layout_from_host(buffer->dims, buffer->shape, buffer->has_strides ? buffer->strides : NULL,
                       &layout));
  int ordinal = runtime->module->default_ordinal;
  if (buffer->device) TRY(parse_device_name(buffer->device, &ordinal));
  Device *device;
  TRY(runtime_device(runtime->module, ordinal, &device));
  return wrap_memory(runtime, device, buffer->data, DTYPES[buffer->dtype], &layout, loan, tensor);
}

lf_status lf_wrap(lf_runtime *runtime, const lf_buffer *buffer, void (*release)(void *context),
                  void *context, lf_tensor *tensor) {
  REQUIRE(runtime, buffer && tensor && (unsigned)buffer->dtype < DTYPE_COUNT);
  *tensor = 0;
  Loan loan = {release, context, buffer->read_only};
  return report(runtime, __func__, wrap(runtime, buffer, loan, tensor));
}

static Status revoke_memory(lf_runtime *runtime, lf_tensor tensor) {
  Slot *slot;
  TRY(slot_find(runtime, tensor, &slot));
  if (runtime->module->scope.id)
    return FAIL(STATUS_INVALID, "a fused function may have work pending on it");
  Storage *storage = slot->node->view.storage;
  runtime->depth++;
  Status status = storage_revoke(storage);
  runtime->depth--;
  if (storage->revoked) slot_remove(runtime, tensor);
  return status;
}

lf_status lf_revoke(lf_runtime *runtime, lf_tensor tensor) {
  REQUIRE(runtime, true);
  return report(runtime, __func__, revoke_memory(runtime, tensor));
}

lf_status lf_retain(lf_runtime *runtime, lf_tensor tensor, lf_tensor *another) {
  REQUIRE(runtime, another);
  Slot *slot;
  Status status = slot_find(runtime, tensor, &slot);
  return report(runtime, __func__,
                status == STATUS_OK ? slot_add(runtime, slot->node, another) : status);
}

lf_status lf_release(lf_runtime *runtime, lf_tensor tensor) {
  REQUIRE(runtime, true);
  Slot *slot;
  Status status = slot_find(runtime, tensor, &slot);
  if (!slot) return report(runtime, __func__, status);
  slot_remove(runtime, tensor);
  return finish_call(runtime, LF_OK);
}

lf_status lf_describe(lf_runtime *runtime, lf_tensor tensor, lf_buffer *buffer) {
  REQUIRE(runtime, buffer);
  Slot *slot;
  Status status = slot_find(runtime, tensor, &slot);
  if (status != STATUS_OK) return report(runtime, __func__, status);
  const View *view = &slot->node->view;
  *buffer = (lf_buffer){.data = view_data(view),
                        .device = view->storage->device->name,
                        .dims = view->layout.rank,
                        .has_strides = true,
                        .read_only = view->storage->loan.read_only};
  while (DTYPES[buffer->dtype] != view->dtype) buffer->dtype++;
  memcpy(buffer->shape, view->layout.shape, (size_t)buffer->dims * sizeof *buffer->shape);
  memcpy(buffer->strides, view->layout.stride, (size_t)buffer->dims * sizeof *buffer->strides);
  return LF_OK;
}

typedef struct {
  lf_tensor tensor;
  void *data;
  size_t bytes;
} ReadRequest;

static int read_elements(lua_State *L) {
  const ReadRequest *request = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  lua_settop(L, 0);
  push_host_tensor(&call, request->tensor);
  const View *view = &push_contiguous(&call)->view;
  Device *device = view->storage->device;
  Status status = device->backend->download(device, request->data, view_data(view), request->bytes);
  pop_temporary(&call);
  check(&call, status);
  return 0;
}

lf_status lf_read(lf_runtime *runtime, lf_tensor tensor, void *data, size_t bytes) {
  REQUIRE(runtime, data || bytes == 0);
  Slot *slot;
  Status status = slot_find(runtime, tensor, &slot);
  if (status != STATUS_OK) return report(runtime, __func__, status);
  const View *view = &slot->node->view;
  size_t size = (size_t)layout_count(&view->layout) * dtype_size(view->dtype);
  if (size != bytes)
    return set_error(runtime, LF_ERROR_ARGUMENT, "lf_read: %s %s has %zu bytes, not %zu",
                     dtype_name(view->dtype), shape_text(&view->layout).text, size, bytes);
  return bytes ? protect(runtime, read_elements, &(ReadRequest){tensor, data, bytes}) : LF_OK;
}
