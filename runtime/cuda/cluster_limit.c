// How many blocks a cluster can have on a small GPU, or on a MIG slice of a large one.
#include "cuda/launch.h"

static void instantiate_probe(Text *source, const void *variant) {
  (void)variant;
  text_append(source, "extern \"C\" __global__ void cluster_probe() {}\n");
}

// The driver answers only for a kernel. This one takes a whole SM for each block, as ours may.
Status gpu_ask_cluster_limit(Gpu *gpu, int *blocks) {
  static const KernelFamily PROBE = {"cluster_probe", instantiate_probe};
  Kernel *kernel;
  Function *function;
  TRY(kernel_request(gpu, &(KernelKey){.family = &PROBE}, NULL, &kernel));
  TRY(kernel_load(kernel, &function));
  CUlaunchConfig config = {PORTABLE_CLUSTER_BLOCKS,
                           1,
                           1,
                           1024,
                           1,
                           1,
                           .sharedMemBytes = (unsigned)gpu->traits.shared_per_block};
  TRY(function_allow_shared(function, config.sharedMemBytes));
  return DRIVER(cuOccupancyMaxPotentialClusterSize, blocks, function->handle, &config);
}

// A cluster lies within one GPC. With this many SMs, some GPC must have room for the portable size.
Status gpu_limit_clusters(Gpu *gpu) {
  enum { MOST_GPCS = 12, AMPLE_SMS = MOST_GPCS * (PORTABLE_CLUSTER_BLOCKS - 1) + 1 };
  if (gpu->traits.arch < 90 || gpu->traits.sm_count >= AMPLE_SMS) return STATUS_OK;
  int blocks;
  TRY(gpu_ask_cluster_limit(gpu, &blocks));
  while (most_cluster_blocks(&gpu->traits) > max_i64(blocks, 1)) gpu->traits.cluster_halvings++;
  return STATUS_OK;
}
