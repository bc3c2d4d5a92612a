// Finds the GPUs, and says why one cannot be used.
#include "cuda/cuda_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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

Status gpu_inspect(int ordinal, Gpu *gpu) {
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
  TRY(compiler_version(&version));
  gpu->traits.lacks_st_async = version < 12010;
  gpu->driver_version = driver_version();
  return compiler_target(gpu->traits.arch, gpu->native_arch, &gpu->target);
}

Status cuda_open(MemoryUse *memory, int ordinal, Device **device) {
  Gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return FAIL_NO_HOST_MEMORY();
  gpu->device.memory = memory;
  snprintf(gpu->device.name, sizeof gpu->device.name, "cuda:%d", ordinal);
  Status status = gpu_inspect(ordinal, gpu);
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
