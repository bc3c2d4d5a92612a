// The only place that names the back ends.
#pragma once
#include "core/device.h"

Status open_device(MemoryUse *memory, int ordinal, Device **device);
// The device that `name` asks for, or if that is NULL, the environment.
Status choose_device(const char *name, int *ordinal);
// False if there is certainly none. It starts no device.
bool may_have_gpu(void);
void describe_devices(Text *text);
