// matmul and linear.
#include "bind/exports.h"

Precision precision_argument(const Call *call, int index) {
  static const char *const PRECISIONS[] = {
      [PRECISION_DEFAULT] = "auto", [PRECISION_IEEE] = "ieee", [PRECISION_TF32] = "tf32", NULL};
  return lua_isnil(call->L, index) ? PRECISION_DEFAULT
                                   : choice_argument(call, index, "precision", PRECISIONS);
}

int bias_argument(const Call *call, Node **bias) {
  bool skips_bias = lua_istable(call->L, 3) && lua_isnil(call->L, 4);
  *bias = skips_bias || lua_isnil(call->L, 3) ? NULL : tensor_argument(call, 3);
  return skips_bias ? 3 : 4;
}

static MatmulOptions options_argument(const Call *call, int index) {
  static const char *const ENGINES[] = {[ENGINE_AUTO] = "auto", [ENGINE_CUBLAS] = "cublas", NULL};
  MatmulOptions options = {PRECISION_DEFAULT, ENGINE_AUTO};
  if (lua_isnil(call->L, index)) return options;
  int precision = push_options(call, index, (const char *const[]){"precision", "engine", NULL});
  int engine = precision + 1;
  options.precision = precision_argument(call, precision);
  if (!lua_isnil(call->L, engine))
    options.engine = choice_argument(call, engine, "engine", ENGINES);
  return options;
}

static Status matmul(const Call *call, Node **result) {
  Node *a = tensor_argument(call, 1), *b = tensor_argument(call, 2);
  return op_matmul(call->graph, a, b, options_argument(call, 3), result);
}

static Status linear(const Call *call, Node **result) {
  Node *x = tensor_argument(call, 1), *weight = tensor_argument(call, 2), *bias;
  MatmulOptions options = options_argument(call, bias_argument(call, &bias));
  return op_linear(call->graph, x, weight, bias, options, result);
}

const Export MATMUL_METHODS[] = {
    {.name = "matmul", .operation = matmul, .arity = 3},
    {.name = "linear", .operation = linear, .arity = 4},
    {0},
};
