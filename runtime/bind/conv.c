// conv and conv_transpose.
#include <inttypes.h>

#include "bind/exports.h"

static void check_range(const Call *call, const char *name, int64_t value, int64_t least) {
  if (value < least || value > INT32_MAX)
    raise_error(call, "%s must be from %" PRId64 " to 2^31 - 1, not %" PRId64, name, least, value);
}

// One integer, or one for each axis. The least that is allowed is also the default.
static void read_per_axis(const Call *call, int index, const char *name, int axes, int64_t least,
                          int64_t *values) {
  Layout given = {.rank = 1, .shape = {least}};
  if (lua_istable(call->L, index))
    given = sizes_argument(call, index, name);
  else if (!lua_isnil(call->L, index))
    given.shape[0] = integer_argument(call, index, name);
  if (given.rank != 1 && given.rank != axes)
    raise_error(call, "%s is %s, but the window has %d dimension%s", name, shape_text(&given).text,
                axes, axes == 1 ? "" : "s");
  for (int d = 0; d < axes; d++) {
    values[d] = given.shape[given.rank == 1 ? 0 : d];
    check_range(call, name, values[d], least);
  }
}

static void check_combination(const Call *call, const ConvOptions *options, int d) {
  int64_t stride = options->stride[d], dilation = options->dilation[d];
  if (options->keeps_size && stride != 1)
    raise_error(call, "padding \"same\" needs a stride of 1, not %" PRId64, stride);
  if (options->output_padding[d] >= max_i64(stride, dilation))
    raise_error(call,
                "output_padding is %" PRId64 ", but must be below the stride (%" PRId64
                ") or the dilation (%" PRId64 ")",
                options->output_padding[d], stride, dilation);
}

static ConvOptions options_argument(const Call *call, int index, int axes, bool transposed) {
  enum { STRIDE, PADDING, DILATION, GROUPS, PRECISION, ENGINE, OUTPUT_PADDING };
  static const char *const ENGINES[] = {[ENGINE_AUTO] = "auto",
                                        [ENGINE_CUBLAS] = "cublas",
                                        [ENGINE_DIRECT] = "direct",
                                        [ENGINE_TILES] = "tiles",
                                        NULL};
  lua_State *L = call->L;
  const char *const names[] = {"stride",
                               "padding",
                               "dilation",
                               "groups",
                               "precision",
                               "engine",
                               transposed ? "output_padding" : NULL,
                               NULL};
  int first = push_options(call, index, names);
  ConvOptions options = {.groups = 1, .transposed = transposed};
  read_per_axis(call, first + STRIDE, "stride", axes, 1, options.stride);
  read_per_axis(call, first + DILATION, "dilation", axes, 1, options.dilation);
  if (!transposed && lua_type(L, first + PADDING) == LUA_TSTRING)
    options.keeps_size = choice_argument(call, first + PADDING, "padding",
                                         (const char *const[]){"valid", "same", NULL});
  else
    read_per_axis(call, first + PADDING, "padding", axes, 0, options.padding);
  if (transposed)
    read_per_axis(call, first + OUTPUT_PADDING, "output_padding", axes, 0, options.output_padding);
  for (int d = 0; d < axes; d++) check_combination(call, &options, d);
  if (!lua_isnil(L, first + GROUPS))
    options.groups = integer_argument(call, first + GROUPS, "groups");
  check_range(call, "groups", options.groups, 1);
  options.product.precision = precision_argument(call, first + PRECISION);
  if (!lua_isnil(L, first + ENGINE))
    options.product.engine = choice_argument(call, first + ENGINE, "engine", ENGINES);
  return options;
}

static Status conv(const Call *call, Node **result) {
  Node *x = tensor_argument(call, 1), *w = tensor_argument(call, 2), *bias;
  int options_index = bias_argument(call, &bias), axes;
  TRY(conv_axes(x, w, &axes));
  ConvOptions options = options_argument(call, options_index, axes, call->variant);
  return op_conv(call->graph, x, w, bias, &options, result);
}

const Export CONV_METHODS[] = {
    {.name = "conv", .operation = conv, .arity = 4},
    {.name = "conv_transpose", .operation = conv, .variant = true, .arity = 4},
    {0},
};
