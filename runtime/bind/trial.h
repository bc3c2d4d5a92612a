// What an experiment's bindings share with the host and with user kernels.
#pragma once
#include <lua.h>

#include "core/device.h"

// The host's part in experiments, as lf_experiment_options describes it. Any may be NULL.
typedef struct {
  bool colour;
  void *context;
  void (*progress)(void *context, const char *text);
  void (*keep)(void *context, const char *line);
  void (*watch)(void *context, double seconds, const char *line);
  void (*restart)(void *context);
  const char *(*rerun)(void *context, const char *const *tool, const char *line);
} Supervisor;

// The first write outside a tensor that the running trial has seen, in words; or empty.
typedef struct {
  char text[160];
} Breach;

// Looks at a storage's margins, unless there is a breach already. `what` names the tensor.
Status breach_search(Breach *breach, const Storage *storage, const char *what);

// A count hook, or a part of one: raises if a candidate's time is up.
void stop_late_candidate(lua_State *L, lua_Debug *frame);
