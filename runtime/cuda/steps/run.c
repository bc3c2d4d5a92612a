// Launches the kernels chosen for map and reduction steps.
#include "cuda/launch.h"
#include "cuda/steps/choice.h"

_Static_assert((int)EXTENTS_MAX_RANK == (int)STEP_MAX_RANK, "a reciprocal for each dimension");

static const KernelFamily FAMILIES[] = {
    [KERNEL_MAP] = {"map", tiling_write_source},
    [KERNEL_TRANSPOSE] = {"transpose", tiling_write_source},
    [KERNEL_REDUCE_RESIDENT] = {"reduce_resident", tiling_write_source},
    [KERNEL_REDUCE_STREAMED] = {"reduce_streamed", tiling_write_source},
};

static void measure_extents(const Step *step, const Tiling *tiling, Extents *extents) {
  *extents = (Extents){.size = {axis_size(step, &tiling->inner), axis_size(step, &tiling->outer)}};
  for (int d = 1; d < step->rank; d++)
    extents->reciprocal[d] = UINT64_MAX / (uint64_t)step->shape[d] + 1;
}

// `last` points to the kernel's third parameter.
static Status launch(Gpu *gpu, const Choice *choice, int grid_y, void *last) {
  const Tiling *tiling = &choice->tiling;
  if (choice->blocks > INT32_MAX)
    return FAIL(STATUS_INVALID, "shape %s is too large for one kernel",
                sizes_text((int)min_i64(tiling->rank, MAX_RANK), choice->step->shape).text);
  StepArguments arguments;
  Extents extents;
  pack_arguments(choice->step, &arguments);
  measure_extents(choice->step, tiling, &extents);

  int cluster = tiling->inner.blocks * tiling->outer.blocks;
  LaunchShape shape = {
      .grid = {(unsigned)choice->blocks, (unsigned)grid_y},
      .threads = (unsigned)(tiling->inner.threads * tiling->outer.threads),
      .cluster = cluster > 1 ? (unsigned)cluster : 0,
      .shared_bytes = (unsigned)choice->shared_bytes,
  };
  KernelKey key = {&FAMILIES[tiling->kernel], &choice->step->program, tiling, sizeof *tiling};
  return gpu_launch(gpu, &key, &shape, (void *[]){&arguments, &extents, last});
}

static void describe(Gpu *gpu, const Choice *choice) {
  const Tiling *tiling = &choice->tiling;
  GPU_DESCRIBE(gpu, " (tiles of %d x %d, vectors of %d", axis_span(&tiling->outer),
               axis_span(&tiling->inner), tiling->inner.vector);
  int blocks = tiling->inner.blocks * tiling->outer.blocks * choice->parts;
  if (blocks > 1) GPU_DESCRIBE(gpu, ", %d blocks to a row", blocks);
  GPU_DESCRIBE(gpu, ")");
}

Status gpu_run_map(Gpu *gpu, const Step *step) {
  Choice choice;
  choose_map(step, &choice);
  TRY(launch(gpu, &choice, 1, (void *)&gpu->fault));
  if (gpu->description) describe(gpu, &choice);
  return STATUS_OK;
}

static Status run_split(Gpu *gpu, const Choice *choice) {
  const Program *program = &choice->step->program;
  void *partials;
  TRY(gpu_scratch(gpu, (size_t)choice->partial_bytes * program->reduction_count, &partials));
  Split split = {partials, choice->partial_bytes, choice->parts, 1};
  // The launches share one kernel, which a rehearsal need see only once.
  for (; split.phase <= program->phases && !gpu->rehearsing; split.phase++)
    TRY(launch(gpu, choice, choice->parts, &split));
  return launch(gpu, choice, choice->tiling.stores_whole_rows ? choice->parts : 1, &split);
}

Status gpu_run_reduce(Gpu *gpu, const Step *step) {
  Choice choice;
  choose_reduce(&gpu->traits, step, &choice);
  TRY(choice.parts > 1 ? run_split(gpu, &choice) : launch(gpu, &choice, 1, &(Split){.parts = 1}));
  if (gpu->description) describe(gpu, &choice);
  return STATUS_OK;
}
