#include "cuda/matmul/choice.h"

#include <math.h>

enum { MAX_DOT_COLUMNS = 4 };

// A thread's time grows with k, and the threads share none of their loads.
static bool is_small(const Problem *problem) {
  return problem->k <= 128 && problem_outputs(problem) <= (1 << 21) / problem->k;
}

static int dot_run(const Problem *problem, const Factor *rows, const Factor *columns) {
  int run = 16 / (int)dtype_size(problem->dtype);
  Order order = factor_order(problem, rows);
  if (!order.pitch || factor_alignment(problem, rows) < 16) return 1;
  if (!order.along_k) return rows->lines % run ? 1 : run;
  bool columns_follow = columns->k_stride == 1 && factor_order(problem, columns).along_k &&
                        factor_alignment(problem, columns) >= 16;
  return columns_follow && problem->k % run == 0 ? run : 1;
}

bool plan_dots(const Problem *problem, const GpuTraits *traits, DotPlan *plan) {
  bool transposed = problem->b.lines > problem->a.lines;
  const Factor *rows = problem_rows(problem, transposed);
  const Factor *columns = problem_columns(problem, transposed);
  if (columns->lines > MAX_DOT_COLUMNS) return false;
  *plan = (DotPlan){.transposed = transposed,
                    .along_k = factor_runs_along_k(problem, rows) ||
                                       rows->lines<8, .columns = columns->lines> 2
                                   ? 4
                                   : (int)columns->lines,
                    .run = 1};
  if (plan->along_k == factor_runs_along_k(problem, rows))
    plan->run = dot_run(problem, rows, columns);

  int warp_rows = DOT_WARP_ROWS(plan->along_k, plan->run);
  int64_t rounds = divide_up(problem->k, DOT_WARP_DEPTH(plan->along_k, plan->run));
  int64_t groups = problem->batch_count * divide_up(rows->lines, warp_rows);
  // Warps share a k while that leaves each some rounds, or while the GPU is not yet full.
  int64_t wanted_warps = (int64_t)traits->processors * 32;
  int64_t along = 1;
  while (along < DOT_WARPS && along < rounds &&
         (8 * along <= rounds || groups * along < wanted_warps))
    along *= 2;
  int64_t block_rows = DOT_WARPS / along * warp_rows;
  plan->warps_along_k = (int)along;
  plan->row_blocks = divide_up(rows->lines, block_rows);
  int64_t parts = problem->batch_count * plan->row_blocks;
  int64_t slices = min_i64(wanted_warps / (parts * DOT_WARPS), rounds / (2 * along));
  plan->slices = parts <= MAX_SLICED_PARTS ? (int)max_i64(slices, 1) : 1;
  if (plan->slices > 1)
    plan->scratch_bytes = parts * plan->slices * block_rows * plan->columns *
                          (int64_t)dtype_size(dtype_compute(problem->dtype));
  return parts <= INT32_MAX;
}

// What cuBLAS and the map after it would take on an H100.
static double cublas_microseconds(const Problem *problem) {
  bool is_aligned = factor_alignment(problem, &problem->a) >= 16 &&
                    factor_alignment(problem, &problem->b) >= 16 && problem->b.lines % 8 == 0;
  double products_per_microsecond = is_aligned ? 380e6 : 70e6;
  if (problem->dtype == DTYPE_F32)
    products_per_microsecond =
        problem->step->product.precision == PRECISION_TF32 && is_aligned ? 180e6 : 24e6;
  double products = (double)problem->batch_count * (double)round_up(problem->a.lines, 32) *
                    (double)round_up(problem->b.lines, 32) * (double)problem->k;
  double time = 4 + fmax(products / products_per_microsecond, memory_microseconds(problem));
  if (step_bare_product_target(problem->step)) return time;
  return time + 3 + 8 * (double)problem_outputs(problem) / BYTES_PER_MICROSECOND;
}

void choose_matmul(const Problem *problem, const GpuTraits *traits, MatmulPlan *plan) {
  if (problem->step->product.engine == ENGINE_CUBLAS)
    plan->route = ROUTE_CUBLAS;
  else if (is_small(problem))
    plan->route = ROUTE_SMALL;
  else if (plan_dots(problem, traits, &plan->dots))
    plan->route = ROUTE_DOTS;
  else if (plan_tiles(problem, traits, &plan->tiles) &&
           plan->tiles.microseconds < cublas_microseconds(problem))
    plan->route = ROUTE_TILES;
  else
    plan->route = ROUTE_CUBLAS;
}
