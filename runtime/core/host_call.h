// Work that an extension's host code has left in a capture. The attribute of PRIMITIVE_HOST_CALL is
// a pointer to one. Its buffers only say which memory it uses, as it has their addresses already.
#pragma once
#include "core/command.h"

typedef struct HostCall {
  // `stream` is the GPU's, which is capturing; or NULL.
  Status (*run)(struct HostCall *call, void *stream);
  void (*destroy)(struct HostCall *call);
  size_t references;
} HostCall;

static inline void host_call_release(HostCall *call) {
  if (!--call->references) call->destroy(call);
}

// What both back ends do. A command whose pointer is NULL only names more buffers.
Status host_call_prepare(const Preparation *preparation);
Status host_call_run(const Dispatch *dispatch, void *stream);
