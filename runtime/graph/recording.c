#include "graph/recording.h"

#include <stdlib.h>

// The arrays double as they grow.
enum { STEP_COST = 2 * sizeof(Step) };

// Makes room for one more element in an array whose capacity is the next power of two.
static void *with_room(void *array, size_t count, size_t element_size) {
  if (count & (count - 1)) return array;
  return reallocarray(array, count ? 2 * count : 1, element_size);
}

static Status use_device(Recording *recording, Device *device) {
  if (recording->device && recording->device != device)
    return FAIL(STATUS_INVALID, "a capture runs on one device, but this one uses %s and %s",
                recording->device->name, device->name);
  recording->device = device;
  return STATUS_OK;
}

Status recording_hold(Recording *recording, Storage *storage, bool written) {
  if (!storage) return STATUS_OK;
  HeldStorage *held = with_room(recording->held, recording->held_count, sizeof *held);
  if (!held) return FAIL_NO_HOST_MEMORY();
  recording->held = held;
  held[recording->held_count++] = (HeldStorage){storage_retain(storage), written};
  return STATUS_OK;
}

Status recording_add_step(Recording *recording, Device *device, const Step *step) {
  TRY(use_device(recording, device));
  TRY(memory_check_fits(device->memory, STEP_COST));
  Sequence *sequence = &recording->sequence;
  Step *steps = with_room(sequence->steps, sequence->step_count, sizeof *steps);
  if (!steps) return FAIL_NO_HOST_MEMORY();
  sequence->steps = steps;
  steps[sequence->step_count++] = *step;
  device->memory->bookkeeping += STEP_COST;
  return STATUS_OK;
}

Status recording_add_launch(Recording *recording, const UserLaunch *launch) {
  TRY(use_device(recording, launch->kernel->device));
  TRY(memory_check_fits(recording->device->memory, STEP_COST));
  Sequence *sequence = &recording->sequence;
  UserLaunch *launches = with_room(sequence->launches, sequence->launch_count, sizeof *launches);
  if (!launches) return FAIL_NO_HOST_MEMORY();
  sequence->launches = launches;
  launches[sequence->launch_count] = *launch;
  launches[sequence->launch_count++].after_steps = sequence->step_count;
  recording->device->memory->bookkeeping += STEP_COST;
  return STATUS_OK;
}

static bool is_empty(const Sequence *sequence) {
  return !sequence->step_count && !sequence->launch_count;
}

Status recording_add_draw(Recording *recording, const Draw *draw, Storage *storage) {
  TRY(use_device(recording, storage->device));
  TRY(recording_hold(recording, storage, false));
  Draw *draws = with_room(recording->draws, recording->draw_count, sizeof *draws);
  if (!draws) return FAIL_NO_HOST_MEMORY();
  recording->draws = draws;
  draws[recording->draw_count++] = *draw;
  return STATUS_OK;
}

Status recording_random_state(Recording *recording, Device *device, Storage **state) {
  TRY(use_device(recording, device));
  if (!recording->random_state)
    TRY(storage_allocate(device, RANDOM_STATE_FIELDS * sizeof(int64_t), &recording->random_state));
  *state = recording->random_state;
  return STATUS_OK;
}

Status recording_finish(Recording *recording) {
  Device *device = recording->device;
  if (is_empty(&recording->sequence) || !device->backend->record) return STATUS_OK;
  return device->backend->record(device, &recording->sequence, &recording->replay);
}

// A step, since an upload may wait for the device.
static Status fill_field(Storage *state, int field, uint64_t value) {
  Step step = {.program = {.primitive = PRIMITIVE_MAP,
                           .length = 2,
                           .operand_count = 1,
                           .scalar_count = 1,
                           .code = {{.op = OP_SCALAR, .dtype = DTYPE_I64},
                                    {.op = OP_STORE, .dtype = DTYPE_I64}}},
               .rank = 1,
               .shape = {1},
               .operands = {{.data = (char *)((int64_t *)state->data + field), .dtype = DTYPE_I64}},
               .scalars = {{.i64 = (int64_t)value}}};
  return state->device->backend->run(state->device, &step);
}

static Status renew_random_numbers(const Recording *recording, Graph *graph) {
  if (recording->random_state) {
    TRY(fill_field(recording->random_state, RANDOM_STATE_SEED, graph->seed));
    TRY(fill_field(recording->random_state, RANDOM_STATE_GROUP, graph->next_group));
  }
  for (size_t i = 0; i < recording->draw_count; i++) {
    Draw draw = recording->draws[i];
    draw.seed = graph->seed;
    draw.first_group += graph->next_group;
    TRY(recording->device->backend->draw(recording->device, &draw));
  }
  graph->next_group += recording->groups;
  return STATUS_OK;
}

Status recording_replay(Recording *recording, Graph *graph) {
  TRY(graph_may_go_on(graph));
  Device *device = recording->device;
  if (!device) return STATUS_OK; // nothing was recorded
  if (device->revocations != recording->revocations_seen) {
    for (size_t i = 0; i < recording->held_count; i++)
      TRY(storage_check_usable(recording->held[i].storage));
    recording->revocations_seen = device->revocations;
  }
  TRY(renew_random_numbers(recording, graph));
  if (recording->replay) return device->backend->replay(device, recording->replay);
  return sequence_run(&recording->sequence, device, device->backend->run, device->backend->launch);
}

bool recording_writes_to(const Recording *recording, const Storage *storage) {
  for (size_t i = 0; i < recording->held_count; i++)
    if (recording->held[i].written && recording->held[i].storage == storage) return true;
  return false;
}

void recording_free(Recording *recording) {
  if (recording->replay) recording->device->backend->discard(recording->device, recording->replay);
  for (size_t i = 0; i < recording->held_count; i++) storage_release(recording->held[i].storage);
  if (recording->random_state) storage_release(recording->random_state);
  size_t queued = recording->sequence.step_count + recording->sequence.launch_count;
  if (recording->device) recording->device->memory->bookkeeping -= queued * STEP_COST;
  free(recording->sequence.steps);
  free(recording->sequence.launches);
  free(recording->draws);
  free(recording->held);
  *recording = (Recording){0};
}
