// Recording a function's steps and replaying them. lua/capture.lua handles the arguments.
#include "bind/exports.h"
#include "graph/recording.h"

typedef struct {
  Resource resource;
  Recording recording;
} RecordingResource;

static void release_recording(Resource *resource) {
  recording_free(&((RecordingResource *)resource)->recording);
}

static Recording *recording_argument(const Call *call) {
  return &((RecordingResource *)resource_argument(call, 1, release_recording))->recording;
}

// Calls a function with the other arguments, and returns the recording and then its results.
static int record(lua_State *L) {
  Call call = enter(L);
  function_argument(&call, 1);
  if (call.runtime->scope.id || call.graph->recording)
    raise_error(&call, "cannot start inside a fused function or another capture");
  RecordingResource *owner = resource_push(&call, sizeof *owner, release_recording);
  lua_insert(L, 1);
  call.graph->recording = &owner->recording;
  int outcome = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 0);
  call.graph->recording = NULL;
  Status status = outcome == LUA_OK ? recording_finish(&owner->recording) : STATUS_OK;
  if (outcome != LUA_OK || status != STATUS_OK) resource_release(&owner->resource);
  if (outcome != LUA_OK) return lua_error(L);
  check(&call, status);
  return lua_gettop(L);
}

static int replay(lua_State *L) {
  Call call = enter(L);
  Recording *recording = recording_argument(&call);
  if (call.graph->recording) raise_error(&call, "cannot replay inside another capture");
  if (call.runtime->scope.id) check(&call, run_pending(&call, EVALUATE_BARRIER));
  check(&call, recording_replay(recording, call.graph));
  return 0;
}

static int writes_to(lua_State *L) {
  Call call = enter(L);
  const Storage *storage = tensor_argument(&call, 2)->view.storage;
  lua_pushboolean(L, recording_writes_to(recording_argument(&call), storage));
  return 1;
}

const Export CAPTURE_INTERNALS[] = {
    {.name = "record", .function = record},
    {.name = "replay", .function = replay},
    {.name = "writes_to", .function = writes_to},
    {0},
};
