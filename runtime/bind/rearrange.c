// flip, roll and pad.
#include "bind/exports.h"

static Status flip(const Call *call, Node **result) {
  Node *input = tensor_argument(call, 1);
  const Layout *layout = &input->view.layout;
  unsigned dims = dims_argument(call, 2, layout);
  if (!dims || !layout->rank) return op_copy(call->graph, input, input->view.dtype, result);
  *result = input;
  for (int d = 0; d < layout->rank; d++)
    if (dims >> d & 1) TRY(op_flip(call->graph, *result, d, result));
  return STATUS_OK;
}

static Status roll(const Call *call, Node **result) {
  Node *input = tensor_argument(call, 1);
  int dim = dim_argument(call, 2, &input->view.layout, 0);
  return op_roll(call->graph, input, dim, integer_argument(call, 3, "the shift"), result);
}

static Status pad(const Call *call, Node **result) {

  static const char *const MODES[] = {[BOUNDARY_WRAP] = "circular",
                                      [BOUNDARY_CLAMP] = "replicate",
                                      [BOUNDARY_REFLECT] = "reflect",
                                      [BOUNDARY_FILL] = "constant",
                                      NULL};
  Node *input = tensor_argument(call, 1), *value;
  int dim = dim_argument(call, 2, &input->view.layout, 0);
  int64_t before = integer_argument(call, 3, "the amount before");
  int64_t after = integer_argument(call, 4, "the amount after");
  int given = push_options(call, 5, (const char *const[]){"value", "mode", NULL});
  int mode = lua_isnil(call->L, given + 1) ? BOUNDARY_FILL
                                           : choice_argument(call, given + 1, "mode", MODES);
  if (mode != BOUNDARY_FILL) {
    if (!lua_isnil(call->L, given))
      raise_error(call, "the mode \"%s\" takes no value; only \"constant\" does", MODES[mode]);
    return op_pad(call->graph, input, dim, before, after, mode, result);
  }
  if (lua_isnil(call->L, given))
    TRY(op_integer_constant(call->graph, 0, &value));
  else
    value = constant_argument(call, given);
  return op_pad_with(call->graph, input, dim, before, after, value, result);
}

const Export REARRANGE_METHODS[] = {
    {.name = "flip", .operation = flip, .arity = 2},
    {.name = "roll", .operation = roll, .arity = 3},
    {.name = "pad", .operation = pad, .arity = 5},
    {0},
};
