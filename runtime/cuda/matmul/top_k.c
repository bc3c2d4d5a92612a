// The best few scores of each row of a product: on Hopper's tiles if that pays, or else in pieces.
#include "core/selection.h"
#include "cuda/matmul/finisher.h"
#include "cuda/matmul/routes.h"

enum { MOST_KEPT = 32, FILTER_COST = 4 };

typedef struct {
  bool on_tiles;
  union {
    PreparedMatmul matmul;
    SelectionPieces pieces;
  };
} PreparedTopK;

static bool plan_top_k(const Selection *selection, const GpuTraits *traits, TilePlan *best) {
  const Step *step = &selection->step;
  if (step_has_window(step) || selection->dim < step->rank - 2 || selection->kept > MOST_KEPT ||
      dtype_compute(selection->values.dtype) != DTYPE_F32)
    return false;
  Problem problem;
  problem_init(&problem, step);
  double to_beat = reducing_tiles_must_beat(&problem, traits);
  if (to_beat <= 0) return false;
  // A sort is slower than a reduction to go through its input.
  to_beat += 2.5 * memory_microseconds(problem_outputs(&problem) * (int64_t)sizeof(float));
  best->microseconds = to_beat;
  TileRequest request = {.transposed = selection->dim == step->rank - 2,
                         .kept = (int)selection->kept,
                         .cost = finisher_cost(step, 1) + FILTER_COST};
  for (request.columns = 256; request.columns; request.columns -= 64) {
    TilePlan plan;
    if (plan_requested_tiles(&problem, traits, &request, best->microseconds, &plan)) *best = plan;
  }
  best->keeps_largest = selection->descending;
  return best->microseconds < to_beat;
}

// Prepares, if given a preparation, or else runs. The scratch memory holds the strips' lists, if
// there are several, and then that of the tiles or of the merge.
static Status select_on_tiles(Gpu *gpu, InnerSteps *inner, const Preparation *preparation,
                              const Selection *selection, PreparedMatmul *matmul, char *scratch) {
  const TilePlan *plan = &matmul->plan.tiles;
  int64_t span = (int64_t)plan->strips.tiles * plan->columns;
  Selection lists = *selection;
  if (plan->strips.count > 1) scratch = selection_place_lists(&lists, selection, span, scratch);
  Step *step = &lists.step;
  step->operands[step->program.operand_count - 1] = lists.values;
  step->operands[step->program.operand_count++] = lists.indices;
  Problem problem;
  problem_init(&problem, step);
  if (preparation) {
    TRY(prepare_tiles(gpu, &problem, preparation, matmul));
    inner->scratch_bytes =
        (size_t)(scratch - SCRATCH_STAND_IN) + preparation->prepared->scratch_bytes;
  } else {
    TRY(run_tiles(gpu, &problem, matmul, scratch));
  }
  return plan->strips.count > 1 ? selection_merge(inner, selection, &lists, span, scratch)
                                : STATUS_OK;
}

Status prepare_top_k(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  TRY(preparation_add_state(preparation, sizeof(PreparedTopK)));
  PreparedTopK *top = prepared->state;
  Selection selection;
  selection_init(&selection, &prepared->command, NULL);
  top->on_tiles = preparation->scratch_limit == SIZE_MAX &&
                  plan_top_k(&selection, &gpu->traits, &top->matmul.plan.tiles);
  if (!top->on_tiles) return selection_prepare(&gpu->device, preparation, &top->pieces);
  InnerSteps inner = inner_preparation(&gpu->device, preparation);
  TRY(select_on_tiles(gpu, &inner, preparation, &selection, &top->matmul, SCRATCH_STAND_IN));
  prepared->scratch_bytes = inner.scratch_bytes;
  return STATUS_OK;
}

Status run_top_k(Gpu *gpu, const Dispatch *dispatch) {
  PreparedTopK *top = dispatch->prepared->state;
  if (!top->on_tiles) return selection_run(&gpu->device, dispatch, &top->pieces);
  Selection selection;
  selection_init(&selection, &dispatch->prepared->command, dispatch);
  return select_on_tiles(gpu, &(InnerSteps){.device = &gpu->device}, NULL, &selection, &top->matmul,
                         dispatch->scratch);
}
