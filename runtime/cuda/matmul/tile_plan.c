// The fastest way to cut a product into Hopper's tiles, by a model fitted to an H100.
#include <math.h>

#include "cuda/matmul/choice.h"

enum { WIDTHS = 4, WIDTH_UNIT = 64 };

typedef struct {
  double launch;
  double k_block[WIDTHS]; // for each width of tile
  double tile_end;        // for each 64 columns
} TileCosts;

// In microseconds.
static const TileCosts SPLIT_COSTS = {7, {0.98, 1.45, 1.9, 2.35}, 0.9};
static const TileCosts HALF_COSTS = {3, {0.26, 0.38, 0.52, 0.67}, 0.5};

static bool tma_can_read(const Problem *problem, const Factor *factor) {
  int64_t pitch = factor_order(problem, factor).pitch;
  int64_t widest = max_i64(pitch, factor_batch_unit(problem, factor));
  return pitch && factor_alignment(problem, factor) >= 16 && widest < (int64_t)1 << 38 &&
         factor_batch_span(problem, factor) <= INT32_MAX;
}

// Fills in what depends only on which factor gives the rows, and returns the pre-passes' time.
static double plan_factors(const Problem *problem, TilePlan *plan) {
  const Factor *rows = problem_rows(problem, plan->transposed);
  const Factor *columns = problem_columns(problem, plan->transposed);
  plan->awkward_rows = !tma_can_read(problem, rows);
  if (problem->dtype == DTYPE_F32) {
    plan->column_bytes = factor_matrices(problem, columns) * columns->lines *
                         round_up(problem->k, BLOCK_K) * (int64_t)sizeof(float);
  } else {
    Factor packed;
    plan->awkward_columns = !tma_can_read(problem, columns);
    if (plan->awkward_rows) plan->row_bytes = factor_packed(problem, rows, &packed);
    if (plan->awkward_columns) plan->column_bytes = factor_packed(problem, columns, &packed);
  }
  return 2.5 * (double)(plan->row_bytes + plan->column_bytes) / BYTES_PER_MICROSECOND;
}

static int64_t scratch_allowed(const Problem *problem) {
  int64_t a = factor_bytes(problem, &problem->a), b = factor_bytes(problem, &problem->b);
  return (problem->dtype == DTYPE_F32 ? min_i64(a, b) : a + b) + SPARE_SCRATCH_BYTES;
}

// Completes a plan whose width is chosen, with the tiles of its last wave cut into enough slices
// to fill `rounds` waves, or left whole if that is 0.
static bool plan_schedule(const Problem *problem, const GpuTraits *traits, int rounds,
                          TilePlan *plan) {
  const Factor *columns = problem_columns(problem, plan->transposed);
  int64_t row_tiles = divide_up(problem_rows(problem, plan->transposed)->lines, TILE_ROWS);
  int64_t column_tiles = divide_up(columns->lines, plan->columns);
  int64_t k_blocks = divide_up(problem->k, BLOCK_K);
  row_tiles = divide_up(row_tiles, plan->blocks);
  int64_t tiles = problem->batch_count * row_tiles * column_tiles;
  int64_t teams = traits->processors / plan->blocks;
  int64_t sliced = rounds ? tiles % teams : 0;
  int64_t slices = sliced ? min_i64(rounds * teams / sliced, k_blocks / 2) : 1;
  if (tiles > INT32_MAX / 256 || (rounds && slices < 2)) return false;

  plan->schedule = (Schedule){.row_tiles = (unsigned)row_tiles,
                              .column_tiles = (unsigned)column_tiles,
                              .k_blocks = (unsigned)k_blocks,
                              .whole_tiles = (unsigned)(tiles - sliced),
                              .sliced_tiles = (unsigned)sliced,
                              .slices = (unsigned)slices};
  plan->grid = (int)min_i64(teams, tiles - sliced + sliced * slices) * plan->blocks;
  plan->partial_bytes =
      sliced * plan->blocks * slices * TILE_ROWS * plan->columns * (int64_t)sizeof(float);
  if (problem->dtype == DTYPE_F32)
    plan->summary_bytes = factor_matrices(problem, columns) * column_tiles * plan->columns *
                          (int64_t)sizeof(LineSummary);
  return sliced * plan->blocks * CONSUMER_WARPS <= MAX_SLICED_PARTS &&
         tile_scratch_bytes(plan) <= scratch_allowed(problem);
}

static double main_microseconds(const Problem *problem, const TilePlan *plan) {
  const TileCosts *costs = problem->dtype == DTYPE_F32 ? &SPLIT_COSTS : &HALF_COSTS;
  const Schedule *schedule = &plan->schedule;
  int units = plan->columns / WIDTH_UNIT, teams = plan->grid / plan->blocks;
  double k_block = costs->k_block[units - 1], tile_end = costs->tile_end * units;
  double time =
      (double)divide_up(schedule->whole_tiles, teams) * (schedule->k_blocks * k_block + tile_end);
  if (schedule->sliced_tiles) {
    double slice = (double)divide_up(schedule->k_blocks, schedule->slices) * k_block + tile_end;
    time += (double)divide_up((int64_t)schedule->sliced_tiles * schedule->slices, teams) * slice;
    time += 1 + 0.4 * units * (schedule->slices + 1);
  }
  return costs->launch + hypot(time, 0.7 * memory_microseconds(problem));
}

bool plan_tiles(const Problem *problem, const GpuTraits *traits, TilePlan *best) {
  int64_t longest = max_i64(max_i64(problem->a.lines, problem->b.lines), problem->k);
  if (traits->arch != 90 || traits->shared_per_block < TILE_SHARED_BYTES || longest > 1 << 29 ||
      problem->dtype == DTYPE_F64 ||
      (problem->dtype == DTYPE_F32 && problem->step->product.precision == PRECISION_IEEE))
    return false;

  best->microseconds = INFINITY;
  for (int transposed = 0; transposed < 2; transposed++) {
    TilePlan plan = {.transposed = transposed};
    double preparation = plan_factors(problem, &plan);
    for (plan.columns = WIDTHS * WIDTH_UNIT; plan.columns; plan.columns -= WIDTH_UNIT) {
      for (plan.blocks = 2; plan.blocks; plan.blocks--) {
        for (int rounds = 0; rounds <= 2; rounds++) {
          if (!plan_schedule(problem, traits, rounds, &plan)) continue;
          plan.microseconds = preparation + main_microseconds(problem, &plan);
          if (plan.microseconds < best->microseconds) *best = plan;
        }
      }
    }
  }
  return isfinite(best->microseconds);
}
