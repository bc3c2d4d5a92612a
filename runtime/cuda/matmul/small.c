// Launches kernels/matmul/small.cuh. For such products this host code is much of the time.

#include "cuda/matmul/routes.h"

typedef struct {
  uint8_t dtype, rank, wide, dense, is_short;
} Variant;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  text_append(source,
              "#include \"matmul/small.cuh\"\n"
              "extern \"C\" __global__ void __launch_bounds__(128, 1) matmul_small(\n"
              "    const __grid_constant__ SmallArguments arguments,\n"
              "    const __grid_constant__ ArgumentsOf<Program, %d> step) {\n"
              "  multiply_small<%s, %s, %d, %d, Program>(arguments, step);\n"
              "}\n",
              variant->rank, dtype_name(variant->dtype), variant->wide ? "u64" : "u32",
              variant->dense, variant->is_short);
}

static const KernelFamily FAMILY = {"matmul_small", instantiate};

Status prepare_small(Gpu *gpu, const Problem *problem, const Preparation *preparation,
                     PreparedMatmul *matmul) {
  const Step *step = problem->step;
  Variant variant = {
      problem->dtype, step->rank, problem_outputs(problem) > INT32_MAX || problem->k > 512,
      problem->a.k_stride == 1 && problem->b.k_stride == 1, problem->k <= SMALL_ROUND};
  KernelKey key = {&FAMILY, &step->program, &variant, sizeof variant};
  return kernel_request(gpu, &key, preparation->description, &matmul->kernel);
}

Status run_small(Gpu *gpu, const Problem *problem, const PreparedMatmul *matmul, char *scratch) {
  (void)scratch;
  SmallArguments arguments = {problem->a, problem->b, problem->k, problem_outputs(problem)};
  StepArguments step_arguments;
  pack_arguments(problem->step, &step_arguments);
  // Few warps to an SM while there are SMs to spare, as each has one load unit.
  unsigned threads = arguments.outputs <= 64L * gpu->traits.sm_count ? 64 : 128;
  LaunchShape shape = {.grid = {(unsigned)divide_up(arguments.outputs, threads)},
                       .threads = threads};
  return gpu_launch(gpu, matmul->kernel, &shape, (void *[]){&arguments, &step_arguments});
}
