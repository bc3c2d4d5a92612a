// Finds the GPUs, and says why one cannot be used.
#include "cuda/cuda_device.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/cache_folder.h"
#include "cuda/compiler.h"
#include "cuda/gpu.h"

enum { OLDEST_ARCH = 75 };

// LUNAFUSE_ARCH=80 makes a GPU take the paths, and run the PTX, of that older one.
static Status lower_arch(GpuTraits *traits) {
  const char *setting = getenv("LUNAFUSE_ARCH");
  if (!setting || !*setting) return STATUS_OK;
  char *end;
  long arch = strtol(setting, &end, 10);
  if (*end || arch < OLDEST_ARCH || arch > traits->arch || (arch == 90 && traits->arch != 90))
    return FAIL(STATUS_INVALID,
                "LUNAFUSE_ARCH is '%s', but this GPU can stand in only for %d to %d", setting,
                OLDEST_ARCH, traits->arch);
  if (arch < traits->arch)
    traits->shared_per_block = (int)min_i64(traits->shared_per_block, (arch < 80 ? 64 : 99) << 10);
  traits->arch = (int)arch;
  return STATUS_OK;
}

static Status read_specialization(GpuTraits *traits) {
  const char *setting = getenv("LUNAFUSE_SPECIALIZE");
  if (!setting || !*setting || strcmp(setting, "large") == 0) return STATUS_OK;
  if (strcmp(setting, "always") != 0)
    return FAIL(STATUS_INVALID, "LUNAFUSE_SPECIALIZE is '%s', but must be large or always",
                setting);
  traits->always_specializes = true;
  return STATUS_OK;
}

static Status inspect(int ordinal, Gpu *gpu) {
  int count, major, minor, version;
  TRY(driver_start());
  TRY(DRIVER(cuDeviceGetCount, &count));
  if (ordinal >= count)
    return FAIL(STATUS_UNAVAILABLE, "there %s %d GPU%s, numbered from 0", count == 1 ? "is" : "are",
                count, count == 1 ? "" : "s");
  TRY(DRIVER(cuDeviceGet, &gpu->handle, ordinal));
  TRY(DRIVER(cuDeviceGetName, gpu->device.model, sizeof gpu->device.model, gpu->handle));
  const struct {
    CUdevice_attribute attribute;
    int *value;
  } wanted[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &gpu->traits.sm_count},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &gpu->traits.shared_per_block},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &gpu->traits.l2_bytes},
  };
  for (int i = 0; i < COUNT_OF(wanted); i++)
    TRY(DRIVER(cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, gpu->handle));
  gpu->native_arch = gpu->traits.arch = 10 * major + minor;
  if (gpu->native_arch < OLDEST_ARCH)
    return FAIL(STATUS_UNAVAILABLE, "%s has compute capability %d.%d, and the least is 7.5",
                gpu->device.model, major, minor);
  TRY(lower_arch(&gpu->traits));
  TRY(read_specialization(&gpu->traits));
  return compiler_version(&version);
}

Status cuda_open(MemoryUse *memory, int ordinal, Device **device) {
  Gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return FAIL_NO_HOST_MEMORY();
  gpu->device.memory = memory;
  snprintf(gpu->device.name, sizeof gpu->device.name, "cuda:%d", ordinal);
  Status status = inspect(ordinal, gpu);
  if (status == STATUS_OK) status = gpu_start(gpu);
  if (status == STATUS_OK) {
    *device = &gpu->device;
    return STATUS_OK;
  }
  if (gpu->device.backend)
    gpu->device.backend->close(&gpu->device);
  else
    free(gpu);
  return FAIL(status, "cuda:%d is not usable: %s", ordinal, failure_message());
}

int cuda_count(void) {
  int count;
  return driver_start() == STATUS_OK && DRIVER(cuDeviceGetCount, &count) == STATUS_OK ? count : 0;
}

static void describe_version(Text *text, const char *label, Status status, int version) {
  if (status == STATUS_OK)
    text_append(text, "%s: %d.%d\n", label, version / 1000, version % 1000 / 10);
  else
    text_append(text, "%s: not usable: %s\n", label, failure_message());
}

void cuda_describe(Text *text) {
  int version = 0, count = 0;
  Status status = compiler_version(&version);
  describe_version(text, "NVRTC", status, version);
  status = driver_start();
  if (status == STATUS_OK) status = DRIVER(cuDriverGetVersion, &version);
  if (status == STATUS_OK) status = DRIVER(cuDeviceGetCount, &count);
  describe_version(text, "CUDA driver", status, version);
  for (int ordinal = 0; ordinal < count; ordinal++) {
    Gpu gpu = {0};
    if (inspect(ordinal, &gpu) != STATUS_OK)
      text_append(text, "cuda:%d: not usable: %s\n", ordinal, failure_message());
    else
      text_append(text, "cuda:%d: %s, sm_%d, %d multiprocessors\n", ordinal, gpu.device.model,
                  gpu.traits.arch, gpu.traits.sm_count);
  }
  char folder[PATH_MAX];
  text_append(text, "kernel cache: %s\n", cache_folder(folder, sizeof folder) ? folder : "none");
}
