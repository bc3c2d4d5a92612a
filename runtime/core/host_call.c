#include "core/host_call.h"

static HostCall *call_of(const Prepared *prepared) {
  return *(HostCall *const *)prepared->command.attributes;
}

static void release(Prepared *prepared) { host_call_release(call_of(prepared)); }

Status host_call_prepare(const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  if (!call_of(prepared)) return STATUS_OK;
  call_of(prepared)->references++;
  prepared->release = release;
  return STATUS_OK;
}

Status host_call_run(const Dispatch *dispatch, void *stream) {
  HostCall *call = call_of(dispatch->prepared);
  return call ? call->run(call, stream) : STATUS_OK;
}
