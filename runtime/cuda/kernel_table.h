// The kernels that lunafuse generates: finding one, or compiling and loading it.
#pragma once
#include "cuda/gpu.h"

// A kernel's source is program.cuh, the step's `struct Program`, then what `instantiate` writes:
// an #include from kernels/ and an extern "C" __global__ function called `name`.
// It is compiled as C++17 without FMA contraction, so call fmaf where one is meant.
typedef struct {
  const char *name;
  void (*instantiate)(Text *source, const void *variant);
} KernelFamily;

// Compared byte by byte, so a variant has no pointers and no uninitialised padding.
typedef struct {
  const KernelFamily *family;
  const Program *program; // NULL for a kernel that runs none
  const void *variant;
  size_t variant_size;
} KernelKey;

// A kernel in the driver.
typedef struct {
  CUfunction handle;
  unsigned shared_bytes; // the most that it may be launched with so far
} Function;

// One that is requested while a command is prepared lasts as long as that command. Any other
// lasts until the next command is prepared.
typedef struct Kernel Kernel;

// A kernel that is new starts to compile in the background. Its name and its source are added to
// the description, if there is one.
Status kernel_request(Gpu *gpu, const KernelKey *key, Description *description, Kernel **kernel);
// Makes it last as long as the command that is being prepared or recorded, if there is one.
Status kernel_hold(const Gpu *gpu, Kernel *kernel);
// Waits for the compile, if need be.
Status kernel_load(Kernel *kernel, Function **function);
void kernel_describe(const Kernel *kernel, Text *name, Text *source);

bool kernel_table_is_compiling(const Gpu *gpu);
Status kernel_table_load_all(Gpu *gpu);
// Unloads the kernels that nothing holds, if that is due.
void kernel_table_sweep(Gpu *gpu);
void kernel_table_close(Gpu *gpu);
