// For lua/attention.lua, which has checked the arguments.
#include "bind/exports.h"

// Takes a device and a shape.
static Status scores(const Call *call, Node **result) {
  Layout shape = sizes_argument(call, 2, "the shape");
  return op_scores(call->graph, device_argument(call, 1), &shape, result);
}

static int is_symbolic(lua_State *L) {
  Call call = enter(L);
  lua_pushboolean(L, tensor_argument(&call, 1)->is_symbolic);
  return 1;
}

// Calls its first argument with the others, for one result.
static int while_rescoring(lua_State *L) {
  Graph *graph = enter(L).graph;
  bool was_rescoring = graph->is_rescoring;
  graph->is_rescoring = true;
  int outcome = lua_pcall(L, lua_gettop(L) - 1, 1, 0);
  graph->is_rescoring = was_rescoring;
  return outcome == LUA_OK ? 1 : lua_error(L);
}

// Takes q and v.
static int has_attention(lua_State *L) {
  Call call = enter(L);
  lua_pushboolean(L, has_attention_kernel(tensor_argument(&call, 1), tensor_argument(&call, 2)));
  return 1;
}

static Node *optional_tensor(const Call *call, int index) {
  return lua_isnil(call->L, index) ? NULL : tensor_argument(call, index);
}

// Takes q, k, v and {scale, causal, lengths, scores}.
static Status attend(const Call *call, Node **result) {
  Node *tokens[] = {tensor_argument(call, 1), tensor_argument(call, 2), tensor_argument(call, 3)};
  int at =
      push_options(call, 4, (const char *const[]){"scale", "causal", "lengths", "scores", NULL});
  return op_attention(call->graph, tokens, optional_tensor(call, at + 2),
                      optional_tensor(call, at + 3), (float)lua_tonumber(call->L, at),
                      lua_toboolean(call->L, at + 1), result);
}

const Export ATTENTION_INTERNALS[] = {
    {.name = "scores", .operation = scores, .arity = 2},
    {.name = "is_symbolic", .function = is_symbolic},
    {.name = "while_rescoring", .function = while_rescoring},
    {.name = "has_attention", .function = has_attention},
    {.name = "attend", .operation = attend, .arity = 4},
    {0},
};
