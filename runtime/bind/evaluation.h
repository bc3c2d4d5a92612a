// Decides when pending work runs.
#pragma once
#include "bind/collection.h"

// Runs requested work and pending writes, collecting garbage if memory runs out. After the last
// evaluation nothing is pending.
Status run_pending(const Call *call, Occasion occasion);
// Follows each operation of a fused function, whose result is `newest` if it has one.
void shorten_if_long(const Call *call, Node *newest);
// Evaluates what a read of memory must come after. Raises while capturing.
void prepare_read(const Call *call);
// The tensor at `index`, in memory.
Node *read_tensor(const Call *call, int index);
