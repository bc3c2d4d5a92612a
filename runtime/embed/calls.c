// Calls from the host into scripts, and from scripts into the host.
#include "embed/runtime.h"

enum { MAX_HOST_ARGUMENTS = 64 };

typedef struct {
  const char *name; // of a global, or NULL for `function`
  lf_value function;
  const lf_value *arguments;
  int argument_count, result_count;
  Outputs results;
  int *returned;
} ScriptCall;

static int call_script(lua_State *L) {
  ScriptCall *request = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  int wanted = request->returned ? LUA_MULTRET : request->result_count;
  luaL_checkstack(L, request->argument_count + wanted + 5, "too many values");
  // Starting each call with no garbage makes every frame find the blocks that the last one left.
  const Runtime *module = call.runtime;
  if (module->compiles_forbidden && bytes_held(module) > module->least_held) collect_tensors(&call);
  collect_if_due(&call);
  if (!request->name) {
    push_value(&call, &request->function);
  } else if (lua_getglobal(L, request->name) == LUA_TNIL) {
    lua_pushfstring(L, "the script has no global function '%s'", request->name);
    return 1;
  }
  for (int i = 0; i < request->argument_count; i++) push_value(&call, &request->arguments[i]);
  lua_call(L, request->argument_count, wanted);
  int count = lua_gettop(L) - 1;
  if (request->returned) *request->returned = count;
  if (count > request->result_count) lua_settop(L, 1 + request->result_count);
  if (request->result_count) give_results(&call, 2, &request->results);
  return 0;
}

static lf_status make_call(lf_runtime *runtime, const char *caller, ScriptCall *request) {
  lf_status status = check_argument(runtime, caller, "the function", &request->function);
  for (int i = 0; i < request->argument_count && status == LF_OK; i++)
    if (check_value(runtime, &request->arguments[i]) != STATUS_OK)
      status = set_error(runtime, LF_ERROR_ARGUMENT, "%s: argument %d of %s: %s", caller, i + 1,
                         request->name ? request->name : "the function", failure_message());
  if (status == LF_OK) status = protect_outputs(runtime, call_script, request, &request->results);
  if (status == LF_OK) return LF_OK;
  for (int i = 0; i < request->result_count; i++) request->results.values[i] = (lf_value){0};
  if (request->returned) *request->returned = 0;
  return status;
}

lf_status lf_call(lf_runtime *runtime, const char *function, const lf_value *arguments,
                  int argument_count, lf_value *results, int result_count) {
  REQUIRE(runtime, function && argument_count >= 0 && result_count >= 0);
  REQUIRE(runtime, (arguments || !argument_count) && (results || !result_count));
  ScriptCall request = {function, {0}, arguments, argument_count, result_count, {results, 0}, NULL};
  return make_call(runtime, __func__, &request);
}

lf_status lf_call_value(lf_runtime *runtime, lf_value function, const lf_value *arguments,
                        int argument_count, lf_value *results, int result_count, int *returned) {
  REQUIRE(runtime, function.type >= LF_TYPE_FUNCTION && argument_count >= 0 && result_count >= 0);
  REQUIRE(runtime, (arguments || !argument_count) && (results || !result_count));
  ScriptCall request = {NULL,         function,     arguments, argument_count,
                        result_count, {results, 0}, NULL};
  request.returned = returned;
  return make_call(runtime, __func__, &request);
}

// The third upvalue of call_host.
typedef struct {
  Resource resource;
  lf_host_function function;
  void (*release)(void *context);
  void *context;
  bool refuses_capture;
} HostFunction;

typedef struct {
  const HostFunction *host;
  Outputs arguments, results;
} HostCall;

static void push_results(const Call *call, const lf_value *results, int count) {
  luaL_checkstack(call->L, count + 4, "too many results");
  for (int i = 0; i < count; i++) {
    if (check_value(runtime_of(call->L), &results[i]) != STATUS_OK)
      raise_error(call, "result %d: %s", i + 1, failure_message());
    push_value(call, &results[i]);
  }
}

// Takes a HostCall and the arguments. What lf_return gives is left on the stack above them.
static int run_host(lua_State *L) {
  HostCall *request = lua_touserdata(L, 1);
  lua_remove(L, 1);
  lf_runtime *runtime = runtime_of(L);
  Call call = call_on(L, runtime);
  int argument_count = lua_gettop(L);
  give_values(&call, 1, &request->arguments);
  // A script that calls the host in a loop may never make a tensor itself, nor return.
  collect_if_due(&call);
  check(&call, catch_up(runtime));
  give_memory_back(runtime);
  text_free(&runtime->reply);
  lf_value *results = request->results.values;
  runtime->host_calls++;
  lf_status status = request->host->function(runtime, request->host->context,
                                             request->arguments.values, argument_count, results);
  runtime->host_calls--;
  if (status != LF_OK) raise_error(&call, "%s", *lf_error(runtime) ? lf_error(runtime) : "failed");
  int count = LF_MAX_RESULTS;
  while (count && results[count - 1].type == LF_TYPE_NIL) count--;
  push_results(&call, results, count);
  return lua_gettop(L) - argument_count;
}

static int call_host(lua_State *L) {
  Call call = enter(L);
  lf_runtime *runtime = runtime_of(L);
  const HostFunction *host = lua_touserdata(L, lua_upvalueindex(3));
  if (!runtime->module) raise_error(&call, "the runtime is closing");
  if (!host->resource.link) raise_error(&call, "the host's function has been collected");
  if (host->refuses_capture && graph_capture(call.graph))
    raise_error(&call, "cannot call the host while capturing, as a replay would not");
  if (lua_gettop(L) > MAX_HOST_ARGUMENTS)
    raise_error(&call, "a host function takes at most %d arguments", MAX_HOST_ARGUMENTS);
  lf_value arguments[MAX_HOST_ARGUMENTS], results[LF_MAX_RESULTS] = {0};
  HostCall request = {host, {arguments, 0}, {results, LF_MAX_RESULTS}};
  // Protected, as the handles must be released whatever happens.
  lua_pushcfunction(L, run_host);
  lua_pushlightuserdata(L, &request);
  lua_rotate(L, 1, 2);
  int outcome = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
  take_back(runtime, &request.arguments);
  take_back(runtime, &request.results);
  return outcome == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int push_returned(lua_State *L) {
  const Outputs *returned = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  push_results(&call, returned->values, (int)returned->count);
  return (int)returned->count;
}

lf_status lf_return(lf_runtime *runtime, const lf_value *values, int count) {
  REQUIRE(runtime, count >= 0 && (values || !count));
  lua_State *L = runtime->running;
  if (!runtime->host_calls)
    return set_error(runtime, LF_ERROR_ARGUMENT, "lf_return: no host function is running");
  if (!lua_checkstack(L, 2)) return set_error(runtime, LF_ERROR_MEMORY, "the Lua stack is full");
  lua_pushcfunction(L, push_returned);
  lua_pushlightuserdata(L, &(Outputs){(lf_value *)values, (size_t)count});
  int outcome = lua_pcall(L, 1, LUA_MULTRET, 0);
  if (outcome == LUA_OK) return LF_OK;
  lf_status status = outcome == LUA_ERRMEM ? LF_ERROR_MEMORY : LF_ERROR_ARGUMENT;
  set_error(runtime, status, "%s", lua_tostring(L, -1));
  lua_pop(L, 1);
  return status;
}

lf_status lf_raise(lf_runtime *runtime, const char *message) {
  REQUIRE(runtime, message);
  return set_error(runtime, LF_ERROR_SCRIPT, "%s", message);
}

typedef struct {
  const char *name;
  lf_host_function function;
  void *context;
  Outputs outputs; // with no values, for a global
  HostFunction *made;
} Definition;

static void release_host_function(Resource *resource) {
  const HostFunction *host = (HostFunction *)resource;
  if (host->release) host->release(host->context);
}

static int define_function(lua_State *L) {
  Definition *definition = lua_touserdata(L, 1);
  Call call = call_on(L, runtime_of(L));
  lua_pushlightuserdata(L, call.runtime);
  lua_pushstring(L, definition->name);
  HostFunction *host = definition->made = resource_push(&call, sizeof *host, release_host_function);
  host->function = definition->function;
  host->context = definition->context;
  lua_pushcclosure(L, call_host, 3);
  if (definition->outputs.values)
    give_values(&call, 2, &definition->outputs);
  else
    lua_setglobal(L, definition->name);
  return 0;
}

lf_status lf_register(lf_runtime *runtime, const char *name, lf_host_function function,
                      void *context) {
  REQUIRE(runtime, name && function);
  Definition definition = {.name = name, .function = function, .context = context};
  return protect(runtime, define_function, &definition);
}

lf_status lf_new_function(lf_runtime *runtime, const char *name, lf_host_function function,
                          void (*release)(void *context), void *context, lf_value *value) {
  REQUIRE(runtime, name && function && value);
  *value = (lf_value){0};
  Definition definition = {name, function, context, {value, 0}, NULL};
  lf_status status = protect_outputs(runtime, define_function, &definition, &definition.outputs);
  if (status != LF_OK) return status;
  definition.made->release = release;
  definition.made->refuses_capture = true;
  return LF_OK;
}
