// Converts Lua values to what a user kernel's parameters take.
#pragma once
#include "bind/arguments.h"

// Fills in the launch's arguments from the values at `first` onwards, whose tensors are in memory.
// `tensors` gets the one for each pointer, and NULL for the other parameters.
void pack_kernel_arguments(const Call *call, int first, UserLaunch *launch, Node **tensors);
