// The CUDA driver API, loaded on first use: driver.cuMemAlloc(...).
#pragma once
#include "core/library.h"
#include "cuda/abi/driver.h"

#define DRIVER_POINTER(...) LIBRARY_FUNCTION(CUresult, __VA_ARGS__)
typedef struct {
  DRIVER_FUNCTIONS(DRIVER_POINTER)
} Driver;
extern Driver driver;

// Loads and initialises the driver, or says why it cannot be used.
Status driver_start(void);
// Once it has started: the CUDA that it is for, as 12040 for 12.4.
int driver_version(void);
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
