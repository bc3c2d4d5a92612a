// The CUDA back end.
#pragma once
#include "core/device.h"

// Fails with STATUS_UNAVAILABLE, and the reason, if there is no such GPU or it cannot be used.
Status cuda_open(MemoryUse *memory, int ordinal, Device **device);
// Whether the driver is installed. It is not started, which takes far longer.
bool cuda_has_driver(void);
// Whether the machine seems to have a GPU that this process may see, usable or not.
bool cuda_has_gpu(void);
// Appends a line each on the toolkit's parts, the driver and every GPU: what it is, or why it is
// unusable.
void cuda_describe(Text *text);
// 0 if the driver cannot be used.
int cuda_count(void);
