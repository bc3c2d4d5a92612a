// What a GPU can do, and what a kernel uses of it.
#pragma once
#include "cuda/gpu.h"

Status gpu_facts(Gpu *gpu, DeviceFacts *facts);
// Adds a launch to the device's trace. `fresh` gets the profile if it is a new one, which the
// caller gives a name and a source, and otherwise NULL.
Status trace_launch(Gpu *gpu, CUfunction function, const CUlaunchConfig *config,
                    KernelProfile **fresh);
// The same for a launch that host code makes.
Status trace_host_launch(Device *device, void *function, const unsigned grid[3],
                         const unsigned block[3], unsigned shared_bytes, KernelProfile **fresh);
