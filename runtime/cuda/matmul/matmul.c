#include "cuda/matmul/routes.h"

Status prepare_factor_copy(Gpu *gpu, const Problem *problem, const Factor *from, const Factor *to,
                           Description *description) {
  Step copy;
  step_init_factor_copy(&copy, problem, from, to);
  return gpu_prepare_inner_map(gpu, &copy, description);
}

Status run_factor_copy(Gpu *gpu, const Problem *problem, const Factor *from, const Factor *to) {
  Step copy;
  step_init_factor_copy(&copy, problem, from, to);
  return gpu_run_inner_map(gpu, &copy);
}

static const struct {
  PrepareRoute *prepare;
  RunRoute *run;
} ROUTES[] = {
    [ROUTE_SMALL] = {prepare_small, run_small},
    [ROUTE_DOTS] = {prepare_dots, run_dots},
    [ROUTE_TILES] = {prepare_tiles, run_tiles},
    [ROUTE_CUBLAS] = {prepare_cublas, run_cublas},
};

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  TRY(preparation_add_state(preparation, sizeof(PreparedMatmul)));
  PreparedMatmul *matmul = prepared->state;
  Step transposed;
  Problem problem;
  problem_init(&problem, step_storing_by_rows(prepared->command.step, &transposed));
  choose_matmul(&problem, &gpu->traits, &matmul->plan);
  // Short of scratch memory: cuBLAS mostly needs none, and the small kernel never does.
  for (Route *route = &matmul->plan.route;;
       *route = *route == ROUTE_CUBLAS ? ROUTE_SMALL : ROUTE_CUBLAS) {
    prepared->scratch_bytes = 0;
    TRY(ROUTES[*route].prepare(gpu, &problem, preparation, matmul));
    if (prepared->scratch_bytes <= preparation->scratch_limit) return STATUS_OK;
  }
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const PreparedMatmul *matmul = dispatch->prepared->state;
  Step transposed;
  Problem problem;
  problem_init(&problem, step_storing_by_rows(dispatch_step(dispatch), &transposed));
  return ROUTES[matmul->plan.route].run(gpu, &problem, matmul, dispatch->scratch);
}

const GpuPrimitive gpu_matmul = {prepare, run};
