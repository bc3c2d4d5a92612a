// Map steps: each tile is evaluated once, on any thread.
#include "cpu/state.h"

enum {
  MAP_TILE = 1024,     // elements: a few registers of this size fit in the first-level cache
  BLOCKED_TILE = 4096, // when transposing or multiplying, which reuse what a tile has read
  LONG_ROW = 256, // from here, tiles of one row, which broadcast without copying, are the faster
};

static void choose_tiles(Tiling *tiling, const Step *step, int64_t most) {
  const int64_t row = step->shape[step->rank - 1];
  int64_t volume = most;
  tiles_init(tiling, step, 0);
  if (step->program.kind == STEP_MAP) {
    volume = min_i64(most, row < LONG_ROW ? MAP_TILE : min_i64(row, MAP_TILE));
    if (step->rank > 1 && product_of(step->shape, step->rank) > volume)
      tiling_cover_runs(tiling, most);
  }
  tiling_fill(tiling, 0, step->rank, volume);
}

void map_plan(Cpu *cpu, const Step *step) {
  Plan *plan = &cpu->plan;
  plan->loops = cpu->loops;
  plan->row_rank = step->rank;
  plan->across = false;
  for (int64_t most = BLOCKED_TILE;; most /= 2) {
    choose_tiles(&plan->tiling, step, most);
    if (plan_lower(plan)) return;
  }
}

static void run_tiles(void *context, char *workspace, int64_t first, int64_t end) {
  static const Tile ONE_ELEMENT = {.count = 1};
  Cpu *cpu = context;
  const Plan *plan = &cpu->plan;
  Evaluator evaluator;
  evaluator_init(&evaluator, plan, workspace, &cpu->faults);
  Tile tile;
  evaluate(&evaluator, &ONE_ELEMENT, plan->row_stage[0]);
  for (int64_t i = first; i < end; i++) {
    tile_seek(&tile, &plan->tiling, 0, plan->row_rank, i);
    tile_pack(&tile, &plan->tiling);
    evaluate(&evaluator, &tile, plan->tile_stage[0]);
  }
}

void map_run(Cpu *cpu, const Step *step) {
  map_plan(cpu, step);
  team_run(&cpu->team, run_tiles, cpu, tiling_count(&cpu->plan.tiling, 0, step->rank),
           cpu->plan.cost);
}
