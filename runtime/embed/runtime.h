// A runtime of the public API: a Lua state with the module in it, and what the host holds.
#pragma once
#include <stdatomic.h>

#include "bind/operation.h"
#include "lunafuse.h"

// A tensor that the host holds.
typedef struct {
  uint32_t stamp; // the upper half of its handle; 0 while the slot is free
  uint32_t next_free;
  Node *node;
  Handle *in_lua; // made by the first call that passes it, and kept in the registry
  int reference;
} Slot;

typedef struct ExportedTensor ExportedTensor;

struct lf_runtime {
  lua_State *main;
  _Atomic(lua_State *) running; // the coroutine that has control
  Runtime *module;
  int device;
  unsigned grants;
  char *readable_folder;
  Text reply; // the last error, or the last string returned
  int depth;  // of calls of the API, through callbacks

  lf_print_function print;
  void *print_context;

  bool loading; // the host's own code, which must compile even when a script has filled the limit
  bool polls;   // for interrupts
  double time_limit, deadline;
  _Atomic int stop; // the lf_status that the running script has to end with, or LF_OK

  void *spare_blocks[1024]; // of the Lua heap
  int spare_count;

  Slot *slots;
  uint32_t slot_count, first_free; // the latter from 1, or 0 for none
  int kept_results;                // a registry table that holds the strings of lf_call

  ExportedTensor *exports;
  atomic_bool has_deleted_exports;
};

// runtime.c
lf_status set_error(lf_runtime *runtime, lf_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
// The public form of a status, whose message becomes the runtime's, in the name of `function`.
lf_status report(lf_runtime *runtime, const char *function, Status status);
// Refuses a NULL runtime, or an argument for which the condition is false.
#define REQUIRE(runtime, condition)                                                                \
  do {                                                                                             \
    if (!(runtime) || !(condition))                                                                \
      return set_error(runtime, LF_ERROR_ARGUMENT, "%s: needs %s", __func__,                       \
                       (runtime) ? #condition : "a runtime");                                      \
  } while (0)

// Runs `function` in a protected call, under the limits; an error outside one would abort. It gets
// `context` as a light userdata, and may return a message to fail without a traceback.
lf_status protect(lf_runtime *runtime, lua_CFunction function, void *context);
// Ends a call of the API that may have let go of tensors, and passes its status on.
lf_status finish_call(lf_runtime *runtime, lf_status status);

static inline lf_runtime *runtime_of(lua_State *L) {
  void *runtime;
  lua_getallocf(L, &runtime);
  return runtime;
}

static inline Call call_on(lua_State *L, const lf_runtime *runtime) {
  return (Call){L, runtime->module, &runtime->module->graph, 0};
}

// limits.c
// Starts to count the state's memory.
void limits_open(lf_runtime *runtime);
void limits_begin_call(lf_runtime *runtime);
// For Graph.may_go_on: one instruction can call for any amount of work.
Status limits_allow_step(void *runtime);
// Pushes the functions that lua/sandbox.lua needs to make stopping certain.
void push_limit_guards(lua_State *L);
const char *stop_message(lf_status stop);

// sandbox.c: opens the standard libraries, as far as they are granted. The module is on the stack.
void sandbox_open(lua_State *L, lf_runtime *runtime);

// tensors.c
Status slot_add(lf_runtime *runtime, Node *value, lf_tensor *tensor);
Status slot_find(const lf_runtime *runtime, lf_tensor tensor, Slot **slot);
// Does nothing if the handle is stale.
void slot_remove(lf_runtime *runtime, lf_tensor tensor);
void push_host_tensor(const Call *call, lf_tensor tensor);
// A tensor over lent memory. On failure the loan's release function is not called.
Status wrap_memory(lf_runtime *runtime, Device *device, void *data, DType dtype,
                   const Layout *layout, Loan loan, lf_tensor *tensor);
// The layout of a host's sizes and strides. `strides` is NULL for row-major.
Status layout_from_host(int dims, const int64_t *shape, const int64_t *strides, Layout *layout);

// dlpack.c
// Releases the storage of exports whose deleters have been called.
void exports_collect(lf_runtime *runtime);
// Closes the Lua state, and lets the remaining exports outlive it.
void close_keeping_exports(lf_runtime *runtime);
