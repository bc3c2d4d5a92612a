// What `lunafuse --info` says of CUDA.
#include "core/cache_folder.h"
#include "core/toolkit.h"
#include "cuda/cuda_device.h"
#include "cuda/gpu.h"

static void describe_toolkit(Text *text) {
  const Toolkit *toolkit;
  if (toolkit_find(&toolkit) != STATUS_OK) {
    text_append(text, "CUDA toolkit: not usable: %s\n", failure_message());
    return;
  }
  text_append(text, "CUDA toolkit: %s (%s)\n", toolkit->root, toolkit->place);
  if (*toolkit_passed_over()) text_append(text, "passed over: %s\n", toolkit_passed_over());
  text_append(text, "NVRTC: %d.%d, %s\n", toolkit->version / 1000, toolkit->version % 1000 / 10,
              toolkit->nvrtc);
  if (library_load(&cublas_library) == STATUS_OK)
    text_append(text, "cuBLAS: %s\n", library_path(&cublas_library));
  else
    text_append(text, "cuBLAS: not usable: %s\n", failure_message());
  text_append(text, "CUDA headers:%s", toolkit->headers.count ? "" : " none");
  for (int i = 0; i < toolkit->headers.count; i++)
    text_append(text, "%s %s", i ? "," : "", toolkit->headers.paths[i]);
  text_append(text, "\nnvcc: %s\n", toolkit_nvcc(&toolkit));
}

static void describe_gpu(Text *text, int ordinal) {
  Gpu gpu = {0};
  if (gpu_inspect(ordinal, &gpu) != STATUS_OK) {
    text_append(text, "cuda:%d: not usable: %s\n", ordinal, failure_message());
    return;
  }
  text_append(text, "cuda:%d: %s, sm_%d, %d multiprocessors", ordinal, gpu.device.model,
              gpu.traits.arch, gpu.traits.sm_count);
  if (gpu.target.as_ptx) text_append(text, ", through PTX for sm_%d", gpu.target.arch);
  text_append(text, "\n");
}

void cuda_describe(Text *text) {
  describe_toolkit(text);
  if (driver_start() == STATUS_OK)
    text_append(text, "CUDA driver: %d.%d\n", driver_version() / 1000,
                driver_version() % 1000 / 10);
  else
    text_append(text, "CUDA driver: not usable: %s\n", failure_message());
  for (int ordinal = 0, count = cuda_count(); ordinal < count; ordinal++)
    describe_gpu(text, ordinal);
  char folder[PATH_MAX];
  text_append(text, "kernel cache: %s\n", cache_folder(folder, sizeof folder) ? folder : "none");
}
