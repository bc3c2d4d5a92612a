// Starts the compiles that a function's work needs, without doing the work.
#include "bind/exports.h"
#include "core/transfer.h"

// So that whatever is read is zero.
static Status allocate(Queue *queue, Device *device, size_t bytes, Storage **storage) {
  (void)queue;
  TRY(storage_allocate(device, bytes, storage));
  Status status = device_fill(device, (*storage)->data, 0, (size_t)round_up((int64_t)bytes, 2));
  if (status != STATUS_OK) storage_release(*storage);
  return status;
}

static Status prepare_only(Queue *queue, const Submission *work) {
  (void)queue;
  if (work->prepared) return STATUS_OK;
  Prepared *prepared;
  TRY(device_prepare(work->device, work->command, &prepared));
  prepared_release(prepared);
  return STATUS_OK;
}

// Takes a function, which must keep nothing that it makes. Running out of memory only ends it.
static int compile_ahead(lua_State *L) {
  Call call = enter(L);
  refuse_deferred_work(&call);
  Queue *outer = call.graph->queue, queue = {.allocate = allocate, .submit = prepare_only};
  call.graph->queue = &queue;
  call.runtime->last_failure = STATUS_OK;
  int outcome = lua_pcall(L, 0, 0, 0);
  call.graph->queue = outer;
  return outcome == LUA_OK || call.runtime->last_failure == STATUS_NO_MEMORY ? 0 : lua_error(L);
}

const Export AHEAD_INTERNALS[] = {
    {.name = "compile_ahead", .function = compile_ahead},
    {0},
};
