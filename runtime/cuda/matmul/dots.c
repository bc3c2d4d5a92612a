// Launches kernels/matmul/dots.cuh.
#include "cuda/launch.h"
#include "cuda/matmul/routes.h"

typedef struct {
  uint8_t dtype, rank, columns, k_major, run, split_k;
} Variant;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  text_append(source,
              "#include \"matmul/dots.cuh\"\n"
              "extern \"C\" __global__ void __launch_bounds__(32 * DOT_WARPS) matmul_dots(\n"
              "    const __grid_constant__ DotArguments arguments,\n"
              "    const __grid_constant__ ArgumentsOf<Program, %d> step) {\n"
              "  Dots<%s, %d, %d, %d, %d>::multiply<Program>(arguments, step);\n"
              "}\n",
              variant->rank, dtype_name(variant->dtype), variant->columns, variant->k_major,
              variant->run, variant->split_k);
}

static const KernelFamily FAMILY = {"matmul_dots", instantiate};

Status run_dots(Gpu *gpu, const Problem *problem, const DotPlan *plan) {
  const Step *step = problem->step;
  DotArguments arguments = {.rows = *problem_rows(problem, plan->transposed),
                            .columns = *problem_columns(problem, plan->transposed),
                            .k = problem->k,
                            .row_blocks = (unsigned)plan->row_blocks,
                            .slices = (unsigned)plan->slices,
                            .warps_along_k = (unsigned)plan->warps_along_k,
                            .transposed = plan->transposed};
  if (plan->scratch_bytes)
    TRY(gpu_scratch(gpu, (size_t)plan->scratch_bytes, &arguments.partial_sums));
  StepArguments step_arguments;
  pack_arguments(step, &step_arguments);
  Variant variant = {problem->dtype, step->rank, plan->columns,
                     plan->k_major,  plan->run,  plan->slices > 1};
  KernelKey key = {&FAMILY, &step->program, &variant, sizeof variant};
  LaunchShape shape = {
      .grid = {(unsigned)(problem->batch_count * plan->row_blocks), arguments.slices},
      .threads = 32 * DOT_WARPS};
  TRY(gpu_launch(gpu, &key, &shape, (void *[]){&arguments, &step_arguments}));
  if (plan->slices > 1) GPU_DESCRIBE(gpu, " (split-K %d)", plan->slices);
  return STATUS_OK;
}
