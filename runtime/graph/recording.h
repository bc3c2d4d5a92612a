// Steps kept to be run again. A recording holds all the memory that they use.
#pragma once
#include "graph/node.h"

typedef struct {
  Storage *storage;
  bool written; // by a write, as opposed to being a step's new result
} HeldStorage;

// Start from {0}.
struct Recording {
  Device *device;
  Sequence sequence;
  Draw *draws;
  HeldStorage *held;
  size_t draw_count, held_count;
  size_t revocations_seen; // on the device, when the held storage was last checked
  Replay *replay;
};

// `storage` may be NULL.
Status recording_hold(Recording *recording, Storage *storage, bool written);
Status recording_add_step(Recording *recording, Device *device, const Step *step);
Status recording_add_launch(Recording *recording, const Launch *launch);
Status recording_add_draw(Recording *recording, const Draw *draw, Storage *storage);
// Call after the last step, and before the first replay.
Status recording_finish(Recording *recording);

// Draws fresh random numbers, then runs the steps.
Status recording_replay(Recording *recording, Graph *graph);
bool recording_writes_to(const Recording *recording, const Storage *storage);
void recording_free(Recording *recording);
