#include "cpu/scatter_plan.h"

#include "cpu/loops.h"

enum {
  WIDE = 16,        // columns, from which vectors run along them
  MOST_SPARSE = 16, // places to an id, if each place is to have a sum
  MOST_ABREAST = 64,
  CACHED_STRIP = 1 << 16, // elements
  LARGEST_STRIP = 1 << 22,
};

// Where neighbouring ids belong to different batches, a batch alone would use only one element of
// each cache line.
static void choose_strips(ScatterPlan *plan) {
  const ScatterShape *shape = &plan->problem.shape;
  const int last = (int)shape->batches.rank - 1;
  if (last < 0 || shape->batches.shape[last] < WIDE || shape->size > LARGEST_STRIP / WIDE ||
      shape->batches.stride[last][SCATTER_IDS] >= shape->along.of[SCATTER_IDS])
    return;
  plan->way = WAY_STRIP;
  plan->side = shape->batches.shape[last];
  const int64_t fitting = CACHED_STRIP / max_i64(shape->size, 1) / WIDE * WIDE;
  plan->abreast = min_i64(max_i64(fitting, WIDE), MOST_ABREAST);
  for (int i = 0; i < NEST_TENSORS; i++) {
    plan->across.of[i] = shape->batches.stride[last][i];
    plan->checked.batches.stride[last][i] = shape->along.of[i];
  }
  plan->checked.batches.shape[last] = shape->count;
  plan->checked.batches.count = shape->batches.count / plan->side * shape->count;
  plan->checked.along = plan->across;
  plan->checked.count = plan->side;
}

static void choose_way(ScatterPlan *plan) {
  const ScatterShape *shape = &plan->problem.shape;
  const LoopNest *columns = &shape->columns;
  plan->width = columns->rank ? columns->shape[columns->rank - 1] : 1;
  for (int i = 0; i < NEST_TENSORS && columns->rank; i++)
    plan->step.of[i] = columns->stride[columns->rank - 1][i];
  const bool lies_along = shape->along.of[SCATTER_TARGET] < plan->step.of[SCATTER_TARGET];
  const bool is_dense = shape->size / MOST_SPARSE <= shape->count;
  plan->way = !plan->problem.adds                              ? WAY_WRITE
              : is_dense && (lies_along || plan->width < WIDE) ? WAY_TABLE
                                                               : WAY_SORTED;
  if (plan->way == WAY_TABLE || (lies_along && shape->count >= WIDE)) plan->width = 1;
  plan->lines = columns->count / plan->width;
  if (is_dense && !columns->rank) choose_strips(plan);
}

ScatterPlan scatter_plan(ScatterProblem problem, ThreadPool *pool) {
  const ScatterShape *shape = &problem.shape;
  ScatterPlan plan = {.problem = problem,
                      .size = (int64_t)dtype_size(problem.dtype),
                      .side = 1,
                      .abreast = 1,
                      .checked = *shape};
  choose_way(&plan);
  const int64_t words = plan.way == WAY_WRITE    ? 0
                        : plan.way == WAY_SORTED ? 3 * shape->count
                                                 : shape->size * plan.abreast;
  plan.scratch = (size_t)round_up(words, SCATTER_LINE) * sizeof(uint64_t);
  plan.tasks = shape->batches.count / plan.side * divide_up(plan.side, plan.abreast) * plan.lines;
  plan.cost = (double)(shape->batches.count * plan.lines) * (double)shape->count *
              (2 + 0.3 * (double)plan.width);
  const bool can_share = plan.width >= WIDE;
  plan.parts = thread_pool_share(pool, can_share ? MAX_THREADS : plan.tasks, plan.cost);
  plan.shares = divide_up(plan.parts, plan.tasks);
  return plan;
}
