#include "cuda/driver.h"

#include <unistd.h>

#include "core/numbers.h"
#include "core/toolkit.h"
#include "cuda/cuda_device.h"

Driver driver;
bool driver_was_forked;
static _Thread_local CUresult last_failure;

#define SYMBOL(...) LIBRARY_VERSIONED_SYMBOL(driver, __VA_ARGS__)
static const LibrarySymbol SYMBOLS[] = {DRIVER_FUNCTIONS(SYMBOL)};
static Library library = {
    .file = "libcuda.so.1",
    .remedy = "a GPU needs an NVIDIA driver for CUDA 12 or later",
    .symbols = SYMBOLS,
    .symbol_count = COUNT_OF(SYMBOLS),
};

static void note_fork(void) { driver_was_forked = true; }
static void watch_for_forks(void) { pthread_atfork(NULL, NULL, note_fork); }

bool cuda_has_driver(void) { return library_load(&library) == STATUS_OK; }

// A driver that is missing or too old still leaves the kernel module's file.
bool cuda_has_gpu(void) {
  if (!cuda_has_driver()) return access("/dev/nvidiactl", F_OK) == 0;
  CUresult result = driver_was_forked ? CUDA_SUCCESS : driver.cuInit(0);
  return result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY;
}

int driver_version(void) {
  int version = 0;
  driver.cuDriverGetVersion(&version);
  return version;
}

Status driver_start(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (driver_was_forked)
    return FAIL(STATUS_UNAVAILABLE, "a process that was forked after CUDA started cannot use it");
  TRY(library_load(&library));
  if (DRIVER(cuInit, 0)) return STATUS_UNAVAILABLE;
  pthread_once(&once, watch_for_forks);
  int version = driver_version();
  if (version < TOOLKIT_OLDEST)
    return FAIL(STATUS_UNAVAILABLE,
                "the NVIDIA driver is for CUDA %d.%d; update it for 12 or later", version / 1000,
                version % 1000 / 10);
  return STATUS_OK;
}

bool driver_failure_was_fatal(void) {
  static const int FATAL[] = {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  for (int i = 0; i < COUNT_OF(FATAL); i++)
    if ((int)last_failure == FATAL[i]) return true;
  return false;
}

Status driver_failure(CUresult result, const char *function) {
  const char *name = NULL, *text = NULL;
  driver.cuGetErrorName(result, &name);
  driver.cuGetErrorString(result, &text);
  last_failure = result;
  return FAIL(result == CUDA_ERROR_OUT_OF_MEMORY ? STATUS_NO_MEMORY : STATUS_DEVICE,
              "%s failed: %s (%s, %d)", function, text ? text : "unknown error", name ? name : "?",
              result);
}
