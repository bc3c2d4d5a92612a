#include "cuda/steps/choice.h"

enum {
  THREADS = 256,
  MOST_THREADS = 1024,
  CLUSTERED_THREADS = 256,
  THREADS_PER_PROCESSOR = 1024,
  MOST_CLUSTER_BLOCKS = 8,
  DATA_REGISTERS = 32,
  SHORT_REGISTERS = 16, // what a thread with a short row fills up to, by taking more rows
  STATIC_SHARED_BYTES = 47 * 1024,
  ROW_TEAM_BYTES = 64,
  ROW_TEAM_LANES = 8,
  COLUMN_BYTES = 128,
  NARROW_COLUMN_BYTES = 32,
  WIDE_COLUMN_THREADS = 512,
  COLUMN_VECTOR = 8,
  STREAMED_COLUMN_BYTES = 256,
  BLOCKS_TO_FILL = 16, // to each processor
  LEAST_TILES = 4,     // to each block that shares a row
};

// A reduction step, as the choice of its tiling sees it.
typedef struct {
  Tiling *tiling;
  Axis *along, *across;
  int64_t length, rows; // in vectors
  int vector_bytes;
  int most_steps; // that a thread has the registers for
} Problem;

static int64_t size_in_registers(DType dtype) { return dtype_size(dtype) == 8 ? 2 : 1; }

static int64_t registers_per_element(const Tiling *tiling) {
  int64_t loaded = 1, stored = 0;
  for (int i = 0, held = 0; i < tiling->operand_count; i++) {
    const Access *access = &tiling->access[i];
    if (access->role == ROLE_HELD)
      loaded = size_in_registers(access->dtype) + (held++ ? loaded : 0);
    if (access->role == ROLE_STORE) stored += size_in_registers(access->dtype);
  }
  return max_i64(loaded, stored);
}

// At least the size of a reduction's Partial in partial.cuh.
static int64_t partial_size(const Reduction *reduction) {
  int64_t widest =
      max_i64(size_in_registers(reduction->input), size_in_registers(reduction->result));
  return 4 * widest * (OP_INFO[reduction->op].arity);
}

// Whether there is room for the exchanges in team.cuh.
static bool exchanges_fit(const Problem *problem) {
  const Tiling *tiling = problem->tiling;
  int lanes = tiling->columns ? (int)max_i64(WARP_SIZE / tiling->inner.threads, 1) : WARP_SIZE;
  int64_t warps = divide_up(problem->along->threads, lanes), blocks = problem->along->blocks;
  if (warps * blocks == 1) return true;
  int64_t bytes = 0;
  for (int i = 0; i < tiling->reduction_count; i++) bytes += partial_size(&tiling->reductions[i]);
  return bytes * (warps + (blocks > 1 ? blocks : 0)) * axis_span(problem->across) <=
         STATIC_SHARED_BYTES;
}

// The threads along the inner axis that read `bytes` together, if the axis is that long.
static int threads_for_bytes(const Problem *problem, int bytes) {
  int64_t vectors = problem->tiling->columns ? problem->rows : problem->length;
  return power_of_two_for(min_i64(bytes / problem->vector_bytes, vectors), THREADS);
}

// Gives each row a team that holds all of it, with at least `team` threads to a row and `teams`
// rows side by side.
static bool lay_out_resident(const Problem *problem, int team, int teams, int most_blocks,
                             int most_threads) {
  int room = most_blocks * most_threads / teams;
  if (problem->length > (int64_t)room * problem->most_steps) return false;
  team =
      (int)max_i64(team, power_of_two_for(divide_up(problem->length, problem->most_steps), room));
  int blocks = power_of_two_for(team * teams / CLUSTERED_THREADS, most_blocks);

  Axis *along = problem->along, *across = problem->across;
  along->blocks = (int16_t)blocks;
  along->threads = (int16_t)(team / blocks);
  across->threads = (int16_t)max_i64(teams, THREADS / along->threads);
  // Lengths share a kernel in four classes to each doubling.
  int64_t grain = max_i64(power_of_two_for(divide_up(problem->length, team), 64) / 8, 1);
  along->steps = (int16_t)round_up(divide_up(problem->length, team), grain);
  along->sure_steps = (int16_t)(along->steps - grain +
                                (problem->length == (int64_t)team * along->steps ? grain : 0));
  across->steps =
      (int16_t)max_i64(problem->most_steps * SHORT_REGISTERS / DATA_REGISTERS / along->steps, 1);
  return exchanges_fit(problem);
}

static bool choose_resident(const GpuTraits *traits, const Step *step, const Problem *problem) {
  // With one pass there is nothing to keep, and only short rows gain from a tile of their size.
  bool rereads = step->program.phases + problem->tiling->stores_whole_rows > 1;
  int blocks = rereads && traits->arch >= 90 ? MOST_CLUSTER_BLOCKS : 1;
  int threads = rereads ? MOST_THREADS : THREADS;
  if (!problem->tiling->columns) {
    int team = (int)min_i64(threads_for_bytes(problem, ROW_TEAM_BYTES), ROW_TEAM_LANES);
    return lay_out_resident(problem, team, 1, blocks, threads);
  }
  for (int bytes = COLUMN_BYTES; bytes >= (rereads ? NARROW_COLUMN_BYTES : COLUMN_BYTES);
       bytes /= 2) {
    int most = bytes > NARROW_COLUMN_BYTES ? (int)min_i64(threads, WIDE_COLUMN_THREADS) : threads;
    if (lay_out_resident(problem, 1, threads_for_bytes(problem, bytes), blocks, most)) return true;
  }
  return false;
}

static bool lay_out_streamed(const Problem *problem) {
  Axis *along = problem->along, *across = problem->across;
  int teams = problem->tiling->columns ? threads_for_bytes(problem, STREAMED_COLUMN_BYTES) : 1;
  across->threads = (int16_t)teams;
  across->steps = 1;
  along->threads = (int16_t)(THREADS / teams);
  along->steps = (int16_t)problem->most_steps;
  along->sure_steps = 0;
  along->blocks = 1;
  return exchanges_fit(problem);
}

// Shares rows among blocks until there are enough to keep every processor busy to the end.
static void split_rows(const GpuTraits *traits, const Problem *problem, Choice *choice) {
  int64_t tiles = axis_tiles(choice->step, problem->along);
  int64_t wanted = (int64_t)traits->processors * BLOCKS_TO_FILL / choice->blocks;
  int64_t tiles_each = max_i64(divide_up(tiles, max_i64(wanted, 1)), LEAST_TILES);
  choice->parts = (int)divide_up(tiles, tiles_each);
  if (choice->parts == 1) return;
  int64_t widest = 0;
  for (int i = 0; i < choice->tiling.reduction_count; i++)
    widest = max_i64(widest, partial_size(&choice->tiling.reductions[i]));
  choice->partial_bytes = widest * choice->blocks * choice->parts * axis_span(problem->across);
}

// Follows the largest load: its innermost dimension ends the inner axis.
static void choose_axes(const Step *step, Choice *choice) {
  int row_rank = step->rank - step->reduced, order[STEP_MAX_RANK];
  for (int d = 0; d < step->rank; d++) order[d] = d;
  bool columns = false;
  int leader = largest_load(step, ~0U);
  if (leader >= 0) {
    const Operand *load = &step->operands[leader];
    sort_by_stride(order, row_rank, load);
    sort_by_stride(order + row_rank, step->reduced, load);
    columns =
        distance_along(load, order[row_rank - 1]) < distance_along(load, order[step->rank - 1]);
  }

  choice_init(choice, KERNEL_REDUCE_RESIDENT, step, order);
  step = choice->step;
  Tiling *tiling = &choice->tiling;
  tiling->columns = columns;
  tiling_set_axis(tiling, step, columns ? AXIS_INNER : AXIS_OUTER, 0, row_rank);
  tiling_set_axis(tiling, step, columns ? AXIS_OUTER : AXIS_INNER, row_rank, step->rank);
  for (int i = 0; i < tiling->operand_count; i++)
    if (tiling->access[i].role == ROLE_LOAD && is_full_size(step, &step->operands[i]))
      tiling->access[i].role = ROLE_HELD;
}

static Problem vectorize(const Step *step, Tiling *tiling, int limit) {
  Axis *inner = &tiling->inner;
  int element = widest_element(tiling, step, inner->end - 1);
  limit = (int)min_i64(limit, vector_limit(axis_size(step, inner), element));
  tiling_vectorize(tiling, step, inner, 1U << ROLE_HELD | 1U << ROLE_STORE | 1U << ROLE_ROW_STORE,
                   limit);
  Axis *along = tiling->columns ? &tiling->outer : inner;
  Axis *across = tiling->columns ? inner : &tiling->outer;
  int64_t registers = registers_per_element(tiling) * inner->vector;
  return (Problem){
      .tiling = tiling,
      .along = along,
      .across = across,
      .length = axis_size(step, along) / along->vector,
      .rows = axis_size(step, across) / across->vector,
      .vector_bytes = element * inner->vector,
      .most_steps = DATA_REGISTERS / power_of_two_for(registers, DATA_REGISTERS),
  };
}

void choose_reduce(const GpuTraits *traits, const Step *step, Choice *choice) {
  choose_axes(step, choice);
  step = choice->step;
  Tiling *tiling = &choice->tiling;
  Problem problem = vectorize(step, tiling, tiling->columns ? COLUMN_VECTOR : VECTOR_BYTES);
  if (!choose_resident(traits, step, &problem)) {
    tiling->kernel = KERNEL_REDUCE_STREAMED;
    while (!lay_out_streamed(&problem)) problem = vectorize(step, tiling, tiling->inner.vector / 2);
  }
  tiling->blocks_per_processor =
      (uint8_t)max_i64(THREADS_PER_PROCESSOR / (tiling->inner.threads * tiling->outer.threads), 1);
  choice->blocks = axis_tiles(step, problem.across) * problem.along->blocks;
  if (tiling->kernel == KERNEL_REDUCE_STREAMED) split_rows(traits, &problem, choice);
}
