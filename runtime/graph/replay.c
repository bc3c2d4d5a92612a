// Finishing a capture, and running it.
#include "core/draw.h"
#include "graph/capture.h"

// A step, since an upload may wait for the device.
static Status prepare_random_state(Capture *capture) {
  Step step;
  step_init_scalar_stores(&step, DTYPE_I64, RANDOM_STATE_FIELDS);
  for (int field = 0; field < RANDOM_STATE_FIELDS; field++)
    step.operands[field].data = stand_in_address(field, field * sizeof(int64_t));
  Command command = step_command(&step);
  return device_prepare(capture->device, &command, &capture->set_random_state);
}

Status capture_finish(Capture *capture) {
  TRY(capture_place_memory(capture));
  Device *device = capture->device;
  if (capture->random_state) TRY(prepare_random_state(capture));
  for (size_t i = 0; i < capture->segments.count && device->backend->record; i++) {
    Segment *segment = &capture->segments.items[i];
    TRY(device->backend->record(device, &capture->dispatches.items[segment->first], segment->count,
                                &segment->replay));
  }
  return STATUS_OK;
}

static Status renew_random_numbers(const Capture *capture, Graph *graph) {
  if (capture->random_state) {
    int64_t *state = capture->random_state->data;
    Scalar values[] = {[RANDOM_STATE_SEED].i64 = (int64_t)graph->seed,
                       [RANDOM_STATE_GROUP].i64 = (int64_t)graph->next_group};
    TRY(device_run(capture->device, capture->set_random_state,
                   (char *[]){(char *)&state[0], (char *)&state[1]}, values));
  }
  for (size_t i = 0; i < capture->draws.count; i++) {
    const Dispatch *draw = &capture->draws.items[i];
    uint64_t group = graph->next_group + (uint64_t)draw->scalars[DRAW_FIRST_GROUP].i64;
    Scalar values[] = {
        [DRAW_SEED].i64 = (int64_t)graph->seed, [DRAW_FIRST_GROUP].i64 = (int64_t)group};
    TRY(device_run(capture->device, draw->prepared, draw->buffers, values));
  }
  graph->next_group += capture->groups;
  return STATUS_OK;
}

static Status run_segment(const Capture *capture, const Segment *segment) {
  Device *device = capture->device;
  if (segment->first) TRY(device->backend->wait(device));
  if (segment->replay) return device->backend->replay(device, segment->replay);
  for (size_t i = segment->first; i < segment->first + segment->count; i++) {
    const Dispatch *dispatch = &capture->dispatches.items[i];
    monitor_count(&device->monitor, &dispatch->prepared->command);
    TRY(device->backend->run(device, dispatch));
  }
  return STATUS_OK;
}

Status capture_replay(Capture *capture, Graph *graph) {
  TRY(graph_may_go_on(graph));
  const Device *device = capture->device;
  if (!device) return STATUS_OK; // nothing was recorded
  if (device->revocations != capture->revocations_seen) {
    for (size_t i = 0; i < capture->uses.count; i++)
      TRY(storage_check_usable(capture->uses.items[i].storage));
    capture->revocations_seen = device->revocations;
  }
  TRY(renew_random_numbers(capture, graph));
  for (size_t i = 0; i < capture->segments.count; i++)
    TRY(run_segment(capture, &capture->segments.items[i]));
  return STATUS_OK;
}
