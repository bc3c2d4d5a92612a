// Converts Lua values to what a user kernel's parameters take.
#pragma once
#include "bind/arguments.h"

// Checks the value at `index`, which is argument `place`, and writes its bytes. For a pointer
// those are zero, and it returns the tensor, or NULL.
Node *pack_kernel_argument(const Call *call, int index, int place, const Parameter *parameter,
                           const Device *device, char *slot);

// Fills in the launch's arguments from the values at `first` onwards, whose tensors are in memory.
// `tensors` gets the one for each pointer, and NULL for the other parameters.
void pack_kernel_arguments(const Call *call, int first, UserLaunch *launch, Node **tensors);
