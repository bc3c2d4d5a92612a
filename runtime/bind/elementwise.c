// Every row of the operation table, and the operators.
#include "bind/exports.h"

static Status apply(const Call *call, Op op, Node **inputs, Node **result) {
  for (int i = 0; i < OP_INFO[op].arity; i++)
    if (inputs[i]->kind != NODE_CONSTANT) return op_elementwise(call->graph, op, inputs, result);
  raise_error(call, "needs a tensor, but was given only numbers; lf.tensor(x) makes one");
}

static Status elementwise(const Call *call, Node **result) {
  Node *inputs[3];
  for (int i = 0; i < OP_INFO[call->variant].arity; i++) inputs[i] = operand_argument(call, i + 1);
  return apply(call, call->variant, inputs, result);
}

static Status with_default_parameter(const Call *call, Node **result) {
  Node *inputs[2] = {tensor_argument(call, 1)};
  if (!lua_isnil(call->L, 2))
    inputs[1] = operand_argument(call, 2);
  else
    TRY(op_float_constant(call->graph, call->variant == OP_LEAKY_RELU ? 0.01 : 1, &inputs[1]));
  return apply(call, call->variant, inputs, result);
}

static Status gelu(const Call *call, Node **result) {
  static const char *const FORMS[] = {"none", "tanh", NULL};
  Node *input = tensor_argument(call, 1);
  int form = push_options(call, 2, (const char *const[]){"approximate", NULL});
  bool is_tanh = !lua_isnil(call->L, form) && choice_argument(call, form, "approximation", FORMS);
  return apply(call, is_tanh ? OP_GELU_TANH : OP_GELU, &input, result);
}

static Status clamp(const Call *call, Node **result) {
  *result = tensor_argument(call, 1);
  if (lua_isnil(call->L, 2) && lua_isnil(call->L, 3))
    raise_error(call, "needs a low or a high bound");
  if (!lua_isnil(call->L, 2))
    TRY(op_binary(call->graph, OP_MAXIMUM, *result, operand_argument(call, 2), result));
  if (!lua_isnil(call->L, 3))
    TRY(op_binary(call->graph, OP_MINIMUM, *result, operand_argument(call, 3), result));
  return STATUS_OK;
}

static Status invert(const Call *call, Node **result) {
  Node *input = tensor_argument(call, 1), *ones;
  bool is_bool = input->view.dtype == DTYPE_BOOL;
  TRY(op_constant(call->graph, is_bool ? DTYPE_BOOL : DTYPE_I64, (Scalar){.i64 = is_bool ? 1 : -1},
                  &ones));
  return op_binary(call->graph, OP_XOR, input, ones, result);
}

static int refuse_ordering(lua_State *L) {
  Call call = enter(L);
  raise_error(&call, "Lua's <, <=, > and >= must give one boolean; for a tensor of them use "
                     "a:lt(b), a:le(b), a:gt(b) or a:ge(b), and for one value a:item()");
}

// A later entry replaces an earlier one of the same name.
const Export ELEMENTWISE_METHODS[] = {
#define OP(identifier, lua_name, inputs, ...)                                                      \
  {.name = #lua_name, .operation = elementwise, .variant = (identifier), .arity = (inputs)},
#include "ops.def"
#undef OP
    {.name = "leaky_relu",
     .operation = with_default_parameter,
     .variant = OP_LEAKY_RELU,
     .arity = 2},
    {.name = "elu", .operation = with_default_parameter, .variant = OP_ELU, .arity = 2},
    {.name = "gelu", .operation = gelu, .arity = 2},
    {.name = "clamp", .operation = clamp, .arity = 3},
    {0},
};

// Lua passes the operand of a unary operator twice.
const Export ELEMENTWISE_OPERATORS[] = {
    {.name = "add", .operation = elementwise, .variant = OP_ADD, .arity = 2},
    {.name = "sub", .operation = elementwise, .variant = OP_SUB, .arity = 2},
    {.name = "mul", .operation = elementwise, .variant = OP_MUL, .arity = 2},
    {.name = "div", .operation = elementwise, .variant = OP_DIV, .arity = 2},
    {.name = "idiv", .operation = elementwise, .variant = OP_FLOOR_DIV, .arity = 2},
    {.name = "mod", .operation = elementwise, .variant = OP_MOD, .arity = 2},
    {.name = "pow", .operation = elementwise, .variant = OP_POW, .arity = 2},
    {.name = "unm", .operation = elementwise, .variant = OP_NEG, .arity = 2},
    {.name = "band", .operation = elementwise, .variant = OP_AND, .arity = 2},
    {.name = "bor", .operation = elementwise, .variant = OP_OR, .arity = 2},
    {.name = "bxor", .operation = elementwise, .variant = OP_XOR, .arity = 2},
    {.name = "bnot", .operation = invert, .arity = 2},
    {.name = "lt", .function = refuse_ordering},
    {.name = "le", .function = refuse_ordering},
    {0},
};
