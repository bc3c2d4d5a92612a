#include "cuda/matmul/routes.h"

Status pack_factor(Gpu *gpu, const Problem *problem, Factor *factor, char *memory) {
  Factor original = *factor;
  factor_packed(problem, &original, factor);
  factor->data = memory;
  Step copy;
  step_init_factor_copy(&copy, problem, &original, factor);
  return gpu_run_map(gpu, &copy);
}

Status gpu_run_matmul(Gpu *gpu, const Step *step) {
  Step transposed;
  Problem problem;
  MatmulPlan plan;
  problem_init(&problem, step_storing_by_rows(step, &transposed));
  choose_matmul(&problem, &gpu->traits, &plan);

  Status status = STATUS_OK;
  switch (plan.route) {
  case ROUTE_SMALL: return run_small(gpu, &problem);
  case ROUTE_DOTS: status = run_dots(gpu, &problem, &plan.dots); break;
  case ROUTE_TILES: status = run_tiles(gpu, &problem, &plan.tiles); break;
  case ROUTE_CUBLAS: status = run_cublas(gpu, &problem); break;
  }
  if (gpu->device.memory->can_collect && !gpu->rehearsing) return status;
  // Short of scratch memory: cuBLAS mostly needs none, and the small kernel never does.
  if (status == STATUS_NO_MEMORY && plan.route != ROUTE_CUBLAS) status = run_cublas(gpu, &problem);
  if (status == STATUS_NO_MEMORY) status = run_small(gpu, &problem);
  return status;
}
