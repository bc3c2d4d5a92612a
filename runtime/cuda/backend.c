// The back end's entry points. Each makes the GPU's context current, and puts the thread's own
// back.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/clock.h"
#include "cuda/launch.h"
#include "cuda/profile.h"

static Status enter(Gpu *gpu) {
  if (driver_was_forked) return driver_start();
  if (*gpu->lost)
    return FAIL(STATUS_DEVICE, "%s is lost until the process restarts: %s", gpu->device.name,
                gpu->lost);
  return DRIVER(cuCtxPushCurrent, gpu->context);
}

static Status leave(Gpu *gpu, Status status) {
  CUcontext popped;
  driver.cuCtxPopCurrent(&popped);
  if (status == STATUS_DEVICE && !*gpu->lost && driver_failure_was_fatal())
    snprintf(gpu->lost, sizeof gpu->lost, "%.250s", failure_message());
  return status;
}

#define RETURN_IN_CONTEXT(gpu, call)                                                               \
  TRY(enter(gpu));                                                                                 \
  return leave(gpu, call)

static Status take_fault(Gpu *gpu) {
  Fault fault = *gpu->fault;
  if (fault.kind == FAULT_NONE) return STATUS_OK;
  gpu->fault->kind = FAULT_NONE;
  return fault_status(&fault);
}

// A running kernel cannot be stopped, so one that outlasts the device's patience loses the device.
static Status wait_for_stream(Gpu *gpu) {
  timer_open_gate(gpu);
  double patience = gpu->device.monitor.patience;
  if (!patience) return DRIVER(cuStreamSynchronize, gpu->stream);
  for (double deadline = monotonic_seconds() + patience; monotonic_seconds() < deadline;) {
    CUresult result = driver.cuStreamQuery(gpu->stream);
    if (result != CUDA_ERROR_NOT_READY) return driver_status(result, "cuStreamQuery");
    sched_yield();
  }
  gpu->hung = true;
  snprintf(gpu->lost, sizeof gpu->lost, "a kernel ran past the timeout of %g s", patience);
  return FAIL(STATUS_DEVICE, "%s", gpu->lost);
}

Status gpu_finish_work(Gpu *gpu) {
  TRY(wait_for_stream(gpu));
  return take_fault(gpu);
}

static Status allocate(Device *device, size_t bytes, void **data) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, DRIVER(cuMemAlloc, (CUdeviceptr *)data, bytes));
}

static void free_memory(Device *device, void *data, size_t bytes) {
  (void)bytes;
  Gpu *gpu = (Gpu *)device;
  if (enter(gpu) != STATUS_OK) return;
  Status status = wait_for_stream(gpu);
  if (!gpu->hung) {
    // Any stream may be using memory that was exported.
    if (status == STATUS_OK) status = driver_status(driver.cuCtxSynchronize(), "cuCtxSynchronize");
    driver.cuMemFree((CUdeviceptr)data);
  }
  leave(gpu, status);
}

static Status upload(Device *device, void *to, const void *from, size_t bytes) {
  Gpu *gpu = (Gpu *)device;
  timer_open_gate(gpu);
  RETURN_IN_CONTEXT(gpu, DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)to, from, bytes, gpu->stream));
}

static Status copy_to_host(Gpu *gpu, void *to, const void *from, size_t bytes) {
  timer_open_gate(gpu);
  if (gpu->device.monitor.patience) TRY(wait_for_stream(gpu)); // the copy would wait with no limit
  TRY(DRIVER(cuMemcpyDtoHAsync, to, (CUdeviceptr)from, bytes, gpu->stream));
  return gpu_finish_work(gpu);
}

static Status download(Device *device, void *to, const void *from, size_t bytes) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, copy_to_host(gpu, to, from, bytes));
}

static Status fill(Device *device, void *data, uint16_t pattern, size_t bytes) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu,
                    DRIVER(cuMemsetD16Async, (CUdeviceptr)data, pattern, bytes / 2, gpu->stream));
}

static Status wait_for_work(Device *device) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_finish_work(gpu));
}

// A step that checks its data is waited for, so that the call at fault is the one that fails.
static Status run_checked(Gpu *gpu, const Step *step) {
  TRY(gpu_run_step(gpu, step));
  const Program *program = &step->program;
  for (int i = 0; program->primitive == PRIMITIVE_MAP && i < program->length; i++)
    if (program->code[i].op == OP_GATHER || program->code[i].op == OP_DIVISOR)
      return gpu_finish_work(gpu);
  return STATUS_OK;
}

static Status run(Device *device, const Step *step) {
  Gpu *gpu = (Gpu *)device;
  monitor_count_step(&device->monitor, step);
  RETURN_IN_CONTEXT(gpu, run_checked(gpu, step));
}

static Status describe(Device *device, const Step *step, StepDescription *description) {
  Gpu *gpu = (Gpu *)device;
  TRY(enter(gpu));
  gpu->rehearsing = true;
  gpu->description = description;
  Status status = gpu_run_step(gpu, step);
  gpu->rehearsing = false;
  gpu->description = NULL;
  return leave(gpu, status);
}

static Status draw(Device *device, const Draw *request) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_draw(gpu, request));
}

static Status load_kernel(Device *device, const KernelSource *source, UserKernel **kernel) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_load_user_kernel(gpu, source, kernel));
}

static Status launch(Device *device, const UserLaunch *user) {
  Gpu *gpu = (Gpu *)device;
  device->monitor.steps_and_launches++;
  RETURN_IN_CONTEXT(gpu, gpu_launch_user_kernel(gpu, user));
}

static Status record(Device *device, const Sequence *sequence, Replay **recorded) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_record(gpu, sequence, recorded));
}

static Status replay(Device *device, Replay *recorded) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, DRIVER(cuGraphLaunch, recorded->graph, gpu->stream));
}

static void discard(Device *device, Replay *recorded) {
  Gpu *gpu = (Gpu *)device;
  bool entered = enter(gpu) == STATUS_OK;
  gpu_discard(recorded);
  if (entered) leave(gpu, STATUS_OK);
}

static Status start_timer(Device *device, TimerMode mode) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_start_timer(gpu, mode));
}

static Status stop_timer(Device *device, double *seconds) {
  Gpu *gpu = (Gpu *)device;
  RETURN_IN_CONTEXT(gpu, gpu_stop_timer(gpu, seconds));
}

static Status facts(Device *device, DeviceFacts *result) {
  return gpu_facts((Gpu *)device, result);
}

static Status make_wait(CUstream first, CUstream then) {
  CUevent event;
  TRY(DRIVER(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  Status status = DRIVER(cuEventRecord, event, first);
  if (status == STATUS_OK) status = DRIVER(cuStreamWaitEvent, then, event, 0);
  driver.cuEventDestroy(event);
  return status;
}

static Status order_streams(Device *device, void *first, void *then) {
  Gpu *gpu = (Gpu *)device;
  if (first == then) return STATUS_OK;
  RETURN_IN_CONTEXT(gpu, make_wait(first, then));
}

static Status use_stream(Device *device, void *stream) {
  TRY(order_streams(device, device->stream, stream));
  device->stream = ((Gpu *)device)->stream = stream;
  return STATUS_OK;
}

// A kernel that met a wrong address would take the whole context down.
static Status check_address(Device *device, const void *data) {
  Gpu *gpu = (Gpu *)device;
  TRY(enter(gpu));
  CUdeviceptr mapped;
  CUresult result =
      driver.cuPointerGetAttribute(&mapped, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (CUdeviceptr)data);
  bool is_ours = result == CUDA_SUCCESS && mapped == (CUdeviceptr)data;
  return leave(gpu, is_ours ? STATUS_OK
                            : FAIL(STATUS_INVALID, "%p is not memory that %s can address", data,
                                   device->name));
}

// A device that is lost runs nothing more, unless it hangs: then work passes only at its close.
static bool has_passed(Device *device, void **marker, bool idle) {
  Gpu *gpu = (Gpu *)device;
  if (enter(gpu) != STATUS_OK) return idle || !gpu->hung;
  CUevent event = *marker;
  if (!idle && !event && driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS)
    driver.cuEventRecord(event, gpu->stream);
  bool passed = idle || (event && driver.cuEventQuery(event) != CUDA_ERROR_NOT_READY);
  if (passed && event) driver.cuEventDestroy(event);
  *marker = event;
  leave(gpu, STATUS_OK);
  return passed;
}

// Also takes a GPU that is only partly open. Failures are ignored: nothing more could be done.
static void close_gpu(Device *device) {
  Gpu *gpu = (Gpu *)device;
  if (gpu->context && !driver_was_forked && !gpu->hung) {
    driver.cuCtxPushCurrent(gpu->context);
    gpu->stream = gpu->own_stream; // the host may have destroyed its own by now
    timer_close(gpu);
    curand_close(gpu);
    cublas_close(gpu);
    kernel_table_close(gpu);
    user_kernels_close(gpu);
    if (gpu->fault) driver.cuMemFreeHost(gpu->fault);
    if (gpu->own_stream) driver.cuStreamDestroy(gpu->own_stream);
    leave(gpu, STATUS_OK);
    driver.cuDevicePrimaryCtxRelease(gpu->handle);
  }
  free(gpu);
}

static Status create_stream(Gpu *gpu) {
  TRY(DRIVER(cuStreamCreate, &gpu->own_stream, CU_STREAM_NON_BLOCKING));
  gpu->device.stream = gpu->stream = gpu->own_stream;
  TRY(DRIVER(cuMemAllocHost, (void **)&gpu->fault, sizeof *gpu->fault));
  *gpu->fault = (Fault){0};
  return STATUS_OK;
}

Status gpu_start(Gpu *gpu) {
  static const Backend BACKEND = {
      .close = close_gpu,
      .allocate = allocate,
      .free = free_memory,
      .upload = upload,
      .download = download,
      .fill = fill,
      .wait = wait_for_work,
      .run = run,
      .describe = describe,
      .draw = draw,
      .load_kernel = load_kernel,
      .launch = launch,
      .record = record,
      .replay = replay,
      .discard = discard,
      .start_timer = start_timer,
      .stop_timer = stop_timer,
      .facts = facts,
      .use_stream = use_stream,
      .order_streams = order_streams,
      .check_address = check_address,
      .has_passed = has_passed,
  };
  gpu->device.backend = &BACKEND;
  TRY(DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
  RETURN_IN_CONTEXT(gpu, create_stream(gpu));
}
