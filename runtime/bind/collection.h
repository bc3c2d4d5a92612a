// Drives Lua's collector by the bytes that tensors hold.
#pragma once
#include "bind/runtime.h"

// A full collection, which frees every tensor that the script has dropped.
void collect_tensors(const Call *call);
// Also gives cached memory back, where the driver and its libraries can use it.
void make_room(const Call *call);
// The same, if enough has been allocated since the last. push_result calls it.
void collect_if_due(const Call *call);
