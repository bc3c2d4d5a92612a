// The CUDA driver API, loaded on first use: driver.cuMemAlloc(...).
#pragma once
#include <cuda.h>

#include "core/library.h"

// Their header is in a package of its own, which a toolkit may lack.
CUresult cuProfilerStart(void), cuProfilerStop(void);

#define DRIVER_FUNCTIONS(X)                                                                        \
  X(cuInit)                                                                                        \
  X(cuDriverGetVersion)                                                                            \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGetName)                                                                               \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuDevicePrimaryCtxRelease)                                                                     \
  X(cuCtxPushCurrent)                                                                              \
  X(cuCtxPopCurrent)                                                                               \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuPointerGetAttribute)                                                                         \
  X(cuStreamWaitEvent)                                                                             \
  X(cuEventQuery)                                                                                  \
  X(cuStreamCreate)                                                                                \
  X(cuStreamDestroy)                                                                               \
  X(cuStreamQuery)                                                                                 \
  X(cuStreamSynchronize)                                                                           \
  X(cuStreamBeginCapture)                                                                          \
  X(cuStreamEndCapture)                                                                            \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuEventCreate)                                                                                 \
  X(cuEventDestroy)                                                                                \
  X(cuEventRecord)                                                                                 \
  X(cuEventElapsedTime)                                                                            \
  X(cuMemGetInfo)                                                                                  \
  X(cuMemAlloc)                                                                                    \
  X(cuMemFree)                                                                                     \
  X(cuMemAllocHost)                                                                                \
  X(cuMemFreeHost)                                                                                 \
  X(cuMemcpyHtoDAsync)                                                                             \
  X(cuMemcpyDtoHAsync)                                                                             \
  X(cuMemsetD8Async)                                                                               \
  X(cuMemsetD16Async)                                                                              \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleUnload)                                                                                \
  X(cuModuleGetFunction)                                                                           \
  X(cuFuncGetAttribute)                                                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                                                   \
  X(cuFuncSetAttribute)                                                                            \
  X(cuLaunchKernelEx)                                                                              \
  X(cuProfilerStart)                                                                               \
  X(cuProfilerStop)                                                                                \
  X(cuTensorMapEncodeTiled)

typedef struct {
  DRIVER_FUNCTIONS(LIBRARY_POINTER)
} Driver;
extern Driver driver;

// The failure of a call into cuRAND or cuBLAS. They load their kernels on first use, and when there
// is no room for that they blame something else.
Status library_failure(const char *function, const char *cause, bool admits_no_memory);

#define TOOLKIT_REMEDY                                                                             \
  "install the CUDA " CUDA_MAJOR " toolkit, or add its libraries to LD_LIBRARY_PATH"

// Loads and initialises the driver, or says why it cannot be used.
Status driver_start(void);
// Whether this process was forked from one that had started the driver, and so cannot use it.
extern bool driver_was_forked;
// Whether the thread's last failure has destroyed the context, for as long as the process lives.
bool driver_failure_was_fatal(void);
Status driver_failure(CUresult result, const char *function);

static inline Status driver_status(CUresult result, const char *function) {
  return result == CUDA_SUCCESS ? STATUS_OK : driver_failure(result, function);
}
// Calls a driver function and evaluates to a Status: TRY(DRIVER(cuMemAlloc, &pointer, bytes));
#define DRIVER(function, ...) driver_status(driver.function(__VA_ARGS__), #function)
