// Finding or compiling a kernel, and launching it.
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

typedef struct {
  unsigned grid[3]; // 0 stands for 1
  unsigned threads;
  unsigned cluster; // blocks along x, from sm_90 on; 0 for none
  unsigned shared_bytes;
} LaunchShape;

// `arguments` points to each of the kernel's parameters. See await_previous_kernel in program.cuh.
// In a description, this adds the family's name and the source.
Status gpu_launch(Gpu *gpu, const KernelKey *key, const LaunchShape *shape, void **arguments);
void kernel_table_close(Gpu *gpu);

// Room for any StepArguments of program.cuh.
typedef struct {
  int64_t words[STEP_MAX_RANK + STEP_MAX_OPERANDS * (1 + STEP_MAX_RANK) + STEP_MAX_SCALARS];
} StepArguments;
void pack_arguments(const Step *step, StepArguments *arguments);
