// Steps kept to be run again. A recording holds all the memory that they use.
#pragma once
#include "graph/node.h"

typedef struct {
  Storage *storage;
  bool written; // by a write, as opposed to being a step's new result
} HeldStorage;

// What each replay tells its steps of the random stream, as i64.
enum { RANDOM_STATE_SEED, RANDOM_STATE_GROUP, RANDOM_STATE_FIELDS };

// Start from {0}.
struct Recording {
  Device *device;
  Sequence sequence;
  Draw *draws;
  Storage *random_state;
  uint64_t groups; // of the random stream that a replay takes
  HeldStorage *held;
  size_t draw_count, held_count;
  size_t revocations_seen; // on the device, when the held storage was last checked
  Replay *replay;
};

// `storage` may be NULL.
Status recording_hold(Recording *recording, Storage *storage, bool written);
Status recording_add_step(Recording *recording, Device *device, const Step *step);
Status recording_add_launch(Recording *recording, const UserLaunch *launch);
Status recording_add_draw(Recording *recording, const Draw *draw, Storage *storage);
// The recording owns it.
Status recording_random_state(Recording *recording, Device *device, Storage **state);
// Call after the last step, and before the first replay.
Status recording_finish(Recording *recording);

// Draws fresh random numbers, then runs the steps.
Status recording_replay(Recording *recording, Graph *graph);
bool recording_writes_to(const Recording *recording, const Storage *storage);
void recording_free(Recording *recording);
