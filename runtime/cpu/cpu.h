// The CPU back end.
#pragma once
#include "core/device.h"

// Starts no threads and loads no libraries until a step needs them.
Status cpu_open(MemoryUse *memory, Device **device);
