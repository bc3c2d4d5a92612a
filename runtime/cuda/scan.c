// Scan steps: lays a warp's tile over the rows, for kernels/scan/scan.cuh.
#include "cuda/primitives.h"
#include "cuda/steps/choice.h"
#include "scan/contract.h"

enum {
  DATA_BYTES = 128, // of a thread's registers
  BLOCKS_PER_SM = 4,
  COLUMN_VECTOR = 4,
  MOST_COLUMNS = 64, // to a warp

  // Small steps share one tiling, whatever their lengths.
  SMALL_ITERATIONS = 8,
  SMALL_ROWS = 1 << 21, // elements, with each row rounded up to a warp's
  SMALL_COLUMNS = 1 << 17,
};

typedef struct {
  Choice choice;
  Extents extents;
  ScanGrid grid;
  int warps;
  Kernel *kernel;
} ScanLaunch;

static void instantiate(Text *source, const void *variant) {
  tiling_write_definitions(source, variant);
  text_append(source, "#include \"scan/scan.cuh\"\n");
}

static const KernelFamily FAMILY = {"scan", instantiate};

static Axis *along_axis(Tiling *tiling) {
  return tiling->columns ? &tiling->outer : &tiling->inner;
}
static Axis *across_axis(Tiling *tiling) {
  return tiling->columns ? &tiling->inner : &tiling->outer;
}

// Follows the last store. Returns whether the step is small.
static bool choose_axes(const Step *step, Choice *choice) {
  int last = step->rank - 1, order[STEP_MAX_RANK];
  const Operand *store = &step->operands[step->program.operand_count - 1];
  for (int d = 0; d < step->rank; d++) order[d] = d;
  sort_by_stride(order, last, store);
  bool columns = distance_along(store, order[last - 1]) < distance_along(store, last);
  int64_t padded = round_up(step->shape[last], (int64_t)WARP_SIZE * SMALL_ITERATIONS);
  bool is_small = product_of(step->shape, last) <= SMALL_ROWS / padded &&
                  (!columns || product_of(step->shape, step->rank) <= SMALL_COLUMNS);

  choice_init(choice, KERNEL_REDUCE_RESIDENT, step, order);
  Tiling *tiling = &choice->tiling;
  tiling->columns = columns && !is_small;
  tiling_set_axis(tiling, choice->step, tiling->columns ? AXIS_INNER : AXIS_OUTER, 0, last);
  tiling_set_axis(tiling, choice->step, tiling->columns ? AXIS_OUTER : AXIS_INNER, last, last + 1);
  for (int i = 0; i < tiling->operand_count; i++)
    if (tiling->uses[i].role == ROLE_LOAD && is_full_size(choice->step, &choice->step->operands[i]))
      tiling->uses[i].role = ROLE_HELD;
  return is_small;
}

static bool is_heavy(const Program *program) {
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (OP_INFO[at->op].cost >= HEAVY_COST && !op_is_reduction(at->op)) return true;
  return false;
}

// How many vectors a thread has the registers for.
static int most_iterations(const Step *step, Tiling *tiling) {
  int64_t vector = tiling->inner.vector, loaded = 0, stored = 0;
  for (const OperandUse *use = tiling->uses; use < tiling->uses + tiling->operand_count; use++) {
    int64_t bytes = max_i64(vector * (int64_t)dtype_size(use->dtype), 4);
    if (use->role == ROLE_HELD || use->role == ROLE_LOAD) loaded += bytes;
    if (use->role == ROLE_STORE) stored += bytes;
  }
  int64_t totals = vector * partial_size(tiling->reductions);
  bool heavy = is_heavy(&step->program);
  tiling->stays_packed = along_axis(tiling)->vector > 1 && loaded < totals && !heavy;
  if (tiling->stays_packed) totals = partial_size(tiling->reductions);
  // Measured: long rows of single elements go faster in smaller tiles, if they take several strips.
  bool is_thin = vector == 1 && axis_tiles(step, across_axis(tiling)) > 1 &&
                 axis_size(step, along_axis(tiling)) > WARP_SIZE;
  int64_t bytes = max_i64(max_i64(loaded, stored), totals) * (heavy || is_thin ? 2 : 1);
  return DATA_BYTES / power_of_two_for(bytes, DATA_BYTES);
}

static void lay_out_large(const Step *step, Tiling *tiling) {
  Axis *inner = &tiling->inner, *along = along_axis(tiling), *across = across_axis(tiling);
  int64_t side_by_side = step->shape[inner->end - 1];
  int limit = vector_limit(side_by_side, widest_element(tiling, step, inner->end - 1));
  tiling_vectorize(tiling, step, inner, 1U << ROLE_STORE,
                   tiling->columns ? (int)min_i64(limit, COLUMN_VECTOR) : limit);
  int most_lanes =
      tiling->columns ? (int)min_i64(WARP_SIZE, MOST_COLUMNS / inner->vector) : WARP_SIZE;
  inner->threads = (int16_t)power_of_two_for(side_by_side / inner->vector, most_lanes);
  tiling->outer.threads = (int16_t)(WARP_SIZE / inner->threads);

  int iterations = most_iterations(step, tiling);
  along->iterations = (int16_t)power_of_two_for(axis_tiles(step, along), iterations);
  across->iterations = (int16_t)(iterations / along->iterations);
}

static void choose_grid(const GpuTraits *traits, ScanLaunch *launch) {
  const Step *step = launch->choice.step;
  Tiling *tiling = &launch->choice.tiling;
  int64_t warps = axis_tiles(step, along_axis(tiling)), tiles = divide_up(warps, SCAN_MOST_WARPS);
  int64_t warps_along = divide_up(warps, tiles),
          warps_across = tiles > 1 ? 1 : SCAN_MOST_WARPS / warps;
  int64_t strips = divide_up(axis_tiles(step, across_axis(tiling)), warps_across);
  // With more strips than blocks that run at once, a tile's forerunners have long finished.
  int64_t running = (int64_t)traits->sm_count * BLOCKS_PER_SM;
  int64_t lead = tiles > 1 && strips < running ? running / 3 : 0;
  launch->warps = (int)(warps_along * warps_across);
  launch->choice.blocks = strips * tiles;
  launch->grid =
      (ScanGrid){NULL, (unsigned)strips, (unsigned)tiles, (unsigned)warps_along, (unsigned)lead};
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  TRY(preparation_add_state(preparation, sizeof(ScanLaunch)));
  ScanLaunch *launch = prepared->state;
  Choice *choice = &launch->choice;
  Tiling *tiling = &choice->tiling;
  if (choose_axes(prepared->command.step, choice)) {
    tiling_vectorize(tiling, choice->step, &tiling->inner, 0, 1);
    tiling->inner.threads = WARP_SIZE;
    tiling->inner.iterations = SMALL_ITERATIONS;
  } else {
    lay_out_large(choice->step, tiling);
  }
  tiling->blocks_per_sm = BLOCKS_PER_SM;
  choose_grid(&gpu->traits, launch);
  if (choice->blocks > INT32_MAX) return FAIL(STATUS_INVALID, "too large for one kernel");
  tiling_measure(choice->step, tiling, &launch->extents);
  if (launch->grid.tiles > 1) // each word of a post has a flag as large as itself
    prepared->scratch_bytes = (size_t)(choice->blocks * axis_span(across_axis(tiling)) * 2 *
                                       partial_size(tiling->reductions));

  KernelKey key = {&FAMILY, &choice->step->program, tiling, sizeof *tiling};
  TRY(kernel_request(gpu, &key, preparation->description, &launch->kernel));
  DESCRIBE(preparation, " (a warp takes %d x %d, in vectors of %d; %u blocks to a row)",
           axis_span(&tiling->outer), axis_span(&tiling->inner), tiling->inner.vector,
           launch->grid.tiles);
  return STATUS_OK;
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  ScanLaunch *launch = dispatch->prepared->state;
  StepArguments arguments;
  pack_arguments(step_bind((Step *)launch->choice.step, dispatch), &arguments);
  ScanGrid grid = launch->grid;
  grid.posts = (unsigned long long *)dispatch->scratch;
  if (grid.posts)
    TRY(DRIVER(cuMemsetD8Async, (CUdeviceptr)grid.posts, 0, dispatch->prepared->scratch_bytes,
               gpu->stream));
  LaunchShape shape = {.grid = {(unsigned)launch->choice.blocks},
                       .threads = (unsigned)launch->warps * WARP_SIZE};
  return gpu_launch(gpu, launch->kernel, &shape, (void *[]){&arguments, &launch->extents, &grid});
}

const GpuPrimitive gpu_scan = {.prepare = prepare, .run = run};
