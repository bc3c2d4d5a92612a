// The CUDA back end.
#pragma once
#include "core/device.h"

// These fail with STATUS_UNAVAILABLE, and the reason, when there is no usable GPU.
Status cuda_device_count(int *count);
Status cuda_open(MemoryUse *memory, int ordinal, Device **device);
// Appends a line each on the driver and the compiler: its version, or why it is missing.
void cuda_describe_software(Text *text);
