// Recorded steps as a CUDA graph.
#include <stdlib.h>

#include "cuda/gpu.h"

static Status run_step(Device *device, const Step *step) {
  return gpu_run_step((Gpu *)device, step);
}

static Status launch(Device *device, const UserLaunch *user) {
  return gpu_launch_user_kernel((Gpu *)device, user);
}

static Status run_sequence(Gpu *gpu, const Sequence *sequence) {
  return sequence_run(sequence, &gpu->device, run_step, launch);
}

// Relaxed, so that other threads of the host are free to use CUDA meanwhile.
static Status capture(Gpu *gpu, const Sequence *sequence, CUgraphExec *result) {
  TRY(DRIVER(cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  Status status = run_sequence(gpu, sequence);
  CUgraph graph = NULL;
  CUresult ended = driver.cuStreamEndCapture(gpu->stream, &graph);
  if (status == STATUS_OK) status = driver_status(ended, "cuStreamEndCapture");
  if (status == STATUS_OK) status = DRIVER(cuGraphInstantiateWithFlags, result, graph, 0);
  if (graph) driver.cuGraphDestroy(graph);
  return status;
}

// A stream of its own leaves the device's usable, whatever becomes of the capture.
static Status capture_aside(Gpu *gpu, const Sequence *sequence, CUgraphExec *result) {
  CUstream stream = gpu->stream, aside;
  TRY(DRIVER(cuStreamCreate, &aside, CU_STREAM_NON_BLOCKING));
  gpu->stream = aside;
  Status status = capture(gpu, sequence, result);
  gpu->stream = stream;
  driver.cuStreamDestroy(aside);
  return status;
}

Status gpu_record(Gpu *gpu, const Sequence *sequence, Replay **result) {
  Replay *replay = calloc(1, sizeof *replay);
  if (!replay) return FAIL_NO_HOST_MEMORY();
  // The rehearsal compiles and allocates, neither of which a capture should see.
  gpu->recording = replay;
  gpu->rehearsing = true;
  Status status = run_sequence(gpu, sequence);
  gpu->rehearsing = false;
  if (status == STATUS_OK) status = capture_aside(gpu, sequence, &replay->graph);
  gpu->recording = NULL;
  if (status == STATUS_OK)
    *result = replay;
  else
    gpu_discard(replay);
  return status;
}

void gpu_discard(Replay *replay) {
  if (replay->graph && !driver_was_forked) driver.cuGraphExecDestroy(replay->graph);
  for (Storage *block = replay->scratch, *next; block; block = next) {
    next = block->next;
    storage_release(block);
  }
  free(replay);
}
