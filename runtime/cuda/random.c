// Normal values. cuRAND's host API would give the same, but it waits for the whole context whenever
// its place in the stream moves, which breaks any capture that the process is making.
#include "core/draw.h"
#include "cuda/launch.h"
#include "cuda/primitives.h"

enum { THREADS = 256, BLOCKS_PER_SM = 32 };

static void instantiate(Text *source, const void *variant) {
  text_append(
      source,
      "#include \"normal.cuh\"\n"
      "extern \"C\" __global__ void normal_values(%s *result, u64 fours, u64 seed, u64 group) {\n"
      "  draw_normal(result, fours, seed, group);\n"
      "}\n",
      dtype_name(*(const DType *)variant));
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  static const KernelFamily NORMAL = {"normal_values", instantiate};
  const DrawAttributes *draw = preparation->prepared->command.attributes;
  TRY(preparation_add_state(preparation, sizeof(Kernel *)));
  return kernel_request(gpu, &(KernelKey){&NORMAL, NULL, &draw->dtype, sizeof draw->dtype},
                        preparation->description, (Kernel **)preparation->prepared->state);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  Draw draw = dispatch_draw(dispatch);
  int64_t fours = draw.count / 4;
  int64_t blocks =
      min_i64(divide_up(fours, THREADS), (int64_t)BLOCKS_PER_SM * gpu->traits.sm_count);
  return gpu_launch(gpu, *(Kernel **)dispatch->prepared->state,
                    &(LaunchShape){.grid = {(unsigned)blocks}, .threads = THREADS},
                    (void *[]){(void *)&draw.data, &fours, &draw.seed, &draw.first_group});
}

const GpuPrimitive gpu_normal = {.prepare = prepare, .run = run};
