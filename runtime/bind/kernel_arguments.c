#include "bind/kernel_arguments.h"

#include <inttypes.h>
#include <string.h>

// The dtype that holds a parameter's numbers; a wide unsigned type shares the signed one's.
static bool dtype_of(const Parameter *parameter, DType *dtype) {
  unsigned size = parameter->lane_size;
  DType byte = parameter->kind == PARAMETER_SIGNED ? DTYPE_I8 : DTYPE_U8;
  switch (parameter->kind) {
  case PARAMETER_BOOL: *dtype = DTYPE_BOOL; return true;
  case PARAMETER_BFLOAT: *dtype = DTYPE_BF16; return true;
  case PARAMETER_E4M3: *dtype = DTYPE_F8_E4M3; return true;
  case PARAMETER_E5M2: *dtype = DTYPE_F8_E5M2; return true;
  case PARAMETER_FLOAT:
    *dtype = size == 2 ? DTYPE_F16 : size == 4 ? DTYPE_F32 : DTYPE_F64;
    return true;
  default: *dtype = size == 1 ? byte : size == 4 ? DTYPE_I32 : DTYPE_I64; return size != 2;
  }
}

// Signed and unsigned integers of one size are alike.
static bool are_alike(DType a, DType b) {
  return a == b || (dtype_is_integer(a) && dtype_is_integer(b) && dtype_size(a) == dtype_size(b));
}

static void check_tensor(const Call *call, int place, const Parameter *parameter, const View *view,
                         const Device *device) {
  DType dtype;
  if (view->storage->device != device)
    raise_error(call, "argument %d is on %s, but the kernel runs on %s", place,
                view->storage->device->name, device->name);
  if (parameter->kind != PARAMETER_OTHER && !dtype_of(parameter, &dtype))
    raise_error(call,
                "parameter %d points to 16-bit integers, which no tensor holds; a void * takes any",
                place);
  if (parameter->kind != PARAMETER_OTHER && !are_alike(view->dtype, dtype))
    raise_error(call, "argument %d is %s, but the kernel takes a pointer to %s", place,
                dtype_name(view->dtype), dtype_name(dtype));
  if (!layout_is_contiguous(&view->layout))
    raise_error(call, "argument %d, of shape %s, is not contiguous; pass t:contiguous()", place,
                shape_text(&view->layout).text);
  if ((uintptr_t)view_data(view) % parameter->alignment)
    raise_error(call,
                "argument %d is a view that is not aligned to %u bytes, as its pointer must be; "
                "pass t:clone()",
                place, parameter->alignment);
  if (!parameter->is_const && view->storage->loan.read_only)
    raise_error(call, "argument %d is read-only, but the kernel's pointer is not const", place);
}

static Node *pointer_argument(const Call *call, int index, int place, const Parameter *parameter,
                              const Device *device) {
  const Handle *handle = handle_test(call, index);
  if (lua_isboolean(call->L, index) && !lua_toboolean(call->L, index)) return NULL;
  if (!handle)
    raise_error(call, "argument %d must be a tensor, or false for a null pointer, not %s", place,
                value_text(call, index).text);
  Node *tensor = handle_node(call, handle, place);
  check_tensor(call, place, parameter, &tensor->view, device);
  return tensor;
}

static void pack_integer(const Call *call, int index, int place, const Parameter *parameter,
                         char *slot) {
  char what[24];
  snprintf(what, sizeof what, "argument %d", place);
  int64_t value = integer_argument(call, index, what);
  bool is_signed = parameter->kind == PARAMETER_SIGNED;
  int bits = 8 * (int)parameter->size, value_bits = bits - is_signed;
  if ((value < 0 && !is_signed) || (value_bits < 64 && (value < 0 ? ~value : value) >> value_bits))
    raise_error(call, "argument %d is %" PRId64 ", which does not fit the kernel's %d-bit %s",
                place, value, bits, is_signed ? "integer" : "unsigned integer");
  memcpy(slot, &value, parameter->size); // the low bytes, as every CUDA host is little-endian
}

static void pack_value(const Call *call, int index, int place, const Parameter *parameter,
                       char *slot) {
  lua_State *L = call->L;
  DType dtype;
  if (parameter->size != parameter->lane_size) {
    if (lua_type(L, index) != LUA_TSTRING || lua_rawlen(L, index) != parameter->size)
      raise_error(call, "argument %d must be a struct's %u bytes, from string.pack, not %s", place,
                  parameter->size, value_text(call, index).text);
    memcpy(slot, lua_tostring(L, index), parameter->size);
  } else if (parameter->kind == PARAMETER_SIGNED || parameter->kind == PARAMETER_UNSIGNED) {
    pack_integer(call, index, place, parameter, slot);
  } else if (parameter->kind == PARAMETER_BOOL) {
    if (!lua_isboolean(L, index))
      raise_error(call, "argument %d must be a boolean, not %s", place,
                  value_text(call, index).text);
    *slot = (char)lua_toboolean(L, index);
  } else {
    if (lua_type(L, index) != LUA_TNUMBER)
      raise_error(call, "argument %d must be a number, not %s", place,
                  value_text(call, index).text);
    Scalar number;
    dtype_of(parameter, &dtype);
    element_from_float(dtype, &number, lua_tonumber(L, index));
    memcpy(slot, &number, parameter->size);
  }
}

Node *pack_kernel_argument(const Call *call, int index, int place, const Parameter *parameter,
                           const Device *device, char *slot) {
  memset(slot, 0, parameter_size(parameter));
  if (parameter->is_pointer) return pointer_argument(call, index, place, parameter, device);
  pack_value(call, index, place, parameter, slot);
  return NULL;
}

void pack_kernel_arguments(const Call *call, int first, UserLaunch *launch, Node **tensors) {
  const UserKernel *kernel = launch->kernel;
  int given = lua_gettop(call->L) - first + 1;
  if (given != kernel->parameter_count)
    raise_error(call, "takes %d argument%s after the launch's shape, but was given %d",
                kernel->parameter_count, kernel->parameter_count == 1 ? "" : "s", given);
  unsigned used = 0;
  for (int i = 0; i < given; i++) {
    const Parameter *parameter = &kernel->parameters[i];
    unsigned size = parameter_size(parameter);
    if (size > sizeof launch->arguments - used)
      raise_error(call, "its arguments take more than %zu bytes", sizeof launch->arguments);
    tensors[i] = pack_kernel_argument(call, first + i, i + 1, parameter, kernel->device,
                                      &launch->arguments[used]);
    launch->offsets[i] = used;
    used += size;
  }
}
