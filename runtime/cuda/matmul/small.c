// Launches kernels/matmul/small.cuh. For such products this host code is much of the time.
#include "cuda/launch.h"
#include "cuda/matmul/routes.h"

typedef struct {
  uint8_t dtype, rank, wide;
} Variant;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  text_append(source,
              "#include \"matmul/small.cuh\"\n"
              "extern \"C\" __global__ void matmul_small(const __grid_constant__ SmallArguments "
              "arguments,\n"
              "    const __grid_constant__ StepArguments<%d, Program::OPERANDS, Program::SCALARS> "
              "step) {\n"
              "  multiply_small<%s, %s, Program>(arguments, step);\n"
              "}\n",
              variant->rank, dtype_name(variant->dtype), variant->wide ? "u64" : "u32");
}

static const KernelFamily FAMILY = {"matmul_small", instantiate};

Status run_small(Gpu *gpu, const Problem *problem) {
  const Step *step = problem->step;
  SmallArguments arguments = {problem->a, problem->b, problem->k, problem_outputs(problem)};
  StepArguments step_arguments;
  pack_arguments(step, &step_arguments);
  Variant variant = {problem->dtype, step->rank, arguments.outputs > INT32_MAX || problem->k > 512};
  KernelKey key = {&FAMILY, &step->program, &variant, sizeof variant};
  LaunchShape shape = {.grid = {(unsigned)divide_up(arguments.outputs, 128)}, .threads = 128};
  return gpu_launch(gpu, &key, &shape, (void *[]){&arguments, &step_arguments});
}
