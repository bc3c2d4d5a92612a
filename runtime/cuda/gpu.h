// One opened GPU, as the files of this back end see it. Below the entry points in backend.c
// the GPU's context is current.
#pragma once
#include "core/device.h"
#include "cuda/compiler.h"
#include "cuda/driver.h"

// All that the choice of a kernel may depend on, besides the step.
typedef struct {
  int arch; // 90 for compute capability 9.0
  int sm_count;
  int shared_per_block; // the most bytes that a block can opt in to
  int l2_bytes;
} GpuTraits;

typedef struct KernelTable KernelTable;
typedef struct LoadedKernel LoadedKernel;
typedef struct Cublas Cublas;
typedef struct curandGenerator_st Curand;
typedef struct Timer Timer;

typedef struct {
  Device device;
  GpuTraits traits;
  int native_arch; // above traits.arch if LUNAFUSE_ARCH has lowered that
  CUdevice handle;
  CUcontext context;
  CUstream stream, own_stream; // they differ when the host gives one, and in a capture
  Fault *fault;                // host memory that kernels can write to
  char lost[256];              // why the device can no longer be used, or empty
  bool hung;                   // lost with work still running, which nothing may wait for

  // In a rehearsal a step goes through all its choices, but nothing may be queued. Its kernels are
  // compiled, or, if there is a description, described.
  bool rehearsing;
  StepDescription *description;
  Storage *scratch;  // taken by the current step
  Replay *recording; // keeps the scratch memory of the steps that are being recorded

  // Each is made on first use.
  KernelTable *kernels;
  LoadedKernel *user_kernels;
  Cublas *cublas;
  Curand *curand;
  Draw next_draw; // if it has a count, where cuRAND stands
  Timer *timer;
} Gpu;

static inline Target gpu_target(const Gpu *gpu) {
  return (Target){.arch = gpu->traits.arch, .as_ptx = gpu->traits.arch != gpu->native_arch};
}

// Memory for the current step alone. Take all of it before queueing anything that stores.
Status gpu_scratch(Gpu *gpu, size_t bytes, void **data);
// Adds to the line that describes the current step, when one is wanted.
#define GPU_DESCRIBE(gpu, ...)                                                                     \
  ((gpu)->description ? text_append(&(gpu)->description->kernel, __VA_ARGS__) : (void)0)

// Each chooses its kernels and queues them.
Status gpu_run_map(Gpu *gpu, const Step *step);
Status gpu_run_reduce(Gpu *gpu, const Step *step);
Status gpu_run_matmul(Gpu *gpu, const Step *step);
void cublas_close(Gpu *gpu);

// backend.c
// Sets the back end, and takes the context and a stream. On failure the device must still be
// closed.
Status gpu_start(Gpu *gpu);
// Waits for the stream, and reports a fault.
Status gpu_finish_work(Gpu *gpu);

// user_kernel.c
Status gpu_load_user_kernel(Gpu *gpu, const KernelSource *source, UserKernel **kernel);
Status gpu_launch_user_kernel(Gpu *gpu, const UserLaunch *launch);
void user_kernels_close(Gpu *gpu);

// run.c
// Runs a step of any kind, and gives back its scratch memory.
Status gpu_run_step(Gpu *gpu, const Step *step);

// replay.c
struct Replay {
  CUgraphExec graph;
  Storage *scratch;
};
Status gpu_record(Gpu *gpu, const Sequence *sequence, Replay **replay);
void gpu_discard(Replay *replay);

// random.c
Status gpu_draw(Gpu *gpu, const Draw *draw);
void curand_close(Gpu *gpu);

// timer.c
Status gpu_start_timer(Gpu *gpu, TimerMode mode);
Status gpu_stop_timer(Gpu *gpu, double *seconds);
// Must come before anything that waits for the stream.
void timer_open_gate(Gpu *gpu);
void timer_close(Gpu *gpu);
