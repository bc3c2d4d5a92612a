// Ends a step that has been built: what it stores, and where its buffers and scalars come from.
#pragma once
#include "graph/builder.h"

// Marks the members to store, and returns their number. Besides those that are needed, these are
// the ones that later steps read and could not cheaply compute again.
int choose_stores(Builder *builder);
// Stores those members, and completes the step. That is NULL if its boxes turn out impossible.
void bind_step(Builder *builder, uintptr_t *next_address, BoundStep *bound);
// Once the step is in the schedule.
void retire_stored(Builder *builder);

// Two parts of bind_step. The first leaves stand-ins in the step for its buffers' addresses.
void take_addresses(Builder *builder, BufferSlot *slots);
void take_scalars(const Builder *builder, ScalarSlot *slots);
