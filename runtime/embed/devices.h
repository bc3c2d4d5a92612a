// The only place that names the back ends.
#pragma once
#include "core/device.h"

Status open_device(MemoryUse *memory, int ordinal, Device **device);
// The device that `name` asks for, or if that is NULL, the environment.
Status choose_device(const char *name, int *ordinal);
void describe_devices(Text *text);
