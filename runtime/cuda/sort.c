// Sorts. If few of a row are kept, rounds of selection shorten it first. Then its length decides
// between some lanes of a warp, a block, and a launch for each digit.
#include "cuda/sort.h"

#include "core/sort.h"
#include "cuda/matmul/routes.h"
#include "cuda/steps/tiling.h"

enum {
  BITONIC_LENGTH = WARP_SIZE * BITONIC_ITEMS,
  SELECT_THREADS = 256,
  ONESWEEP_THREADS = 512,
  LEAST_THINNING = 4,  // a round of selection keeps at most one of so many
  USUAL_THINNING = 16, // if a block can be large enough
  HISTOGRAMS_PER_SM = 8,
  MOST_ROUNDS = 64,
};

typedef struct {
  uint8_t kind, key_size;
} Variant;

static void instantiate(Text *source, const void *given);

static const KernelFamily FAMILIES[] = {
    [SORT_BITONIC] = {"sort_bitonic", instantiate},
    [SORT_BLOCK] = {"sort_block", instantiate},
    [SORT_SELECT] = {"sort_select", instantiate},
    [SORT_HISTOGRAM] = {"sort_histogram", instantiate},
    [SORT_ONESWEEP] = {"sort_onesweep", instantiate},
};

static void instantiate(Text *source, const void *given) {
  const Variant *variant = given;
  const char *name = FAMILIES[variant->kind].name;
  text_append(source,
              "#include \"sort/%s.cuh\"\n"
              "extern \"C\" __global__ void __launch_bounds__(%d) %s(const SortArguments sort) {\n"
              "  await_previous_kernel();\n"
              "  %s<%s>(sort);\n"
              "}\n",
              variant->kind == SORT_BITONIC  ? "bitonic"
              : variant->kind == SORT_SELECT ? "select"
                                             : "radix",
              variant->kind == SORT_BITONIC ? BITONIC_THREADS : SORT_MOST_THREADS, name, name,
              unsigned_type(variant->key_size));
}

static int64_t items_of(const SortPlan *plan) { return SORT_ITEMS(plan->key_size); }

// See RadixTile.
static int64_t radix_tile_bytes(const SortPlan *plan, int64_t threads, int64_t payload_size) {
  return threads / WARP_SIZE * DIGITS * (int64_t)sizeof(uint16_t) +
         threads * items_of(plan) * (max_i64(plan->key_size, 4) + payload_size);
}

static SortStage *add_stage(SortPlan *plan, SortKernel kind, int64_t length, int64_t kept,
                            int64_t threads, int64_t tiles) {
  SortStage *stage = &plan->stages[plan->stage_count++];
  *stage = (SortStage){.kind = kind,
                       .shape = {.grid = {(unsigned)min_i64(plan->rows * tiles, UINT32_MAX)},
                                 .threads = (unsigned)threads},
                       .length = (unsigned)length,
                       .kept = (unsigned)kept,
                       .tiles = (unsigned)tiles};
  return stage;
}

// Returns the length that is left.
static int64_t add_selections(SortPlan *plan) {
  int64_t length = plan->length, k = plan->kept, items = items_of(plan);
  int64_t usual =
      max_i64(power_of_two_for(k * USUAL_THINNING / items, SORT_MOST_THREADS), SELECT_THREADS);
  while (length > BITONIC_LENGTH && k * LEAST_THINNING <= min_i64(length, usual * items)) {
    int64_t warps = divide_up(length, WARP_SIZE * items),
            tiles = divide_up(warps * WARP_SIZE, usual);
    int64_t threads = divide_up(warps, tiles) * WARP_SIZE, span = threads * items;
    tiles = divide_up(length, span);
    int64_t left = (tiles - 1) * k + min_i64(k, length - (tiles - 1) * span);
    add_stage(plan, SORT_SELECT, length, left, threads, tiles)->detail = (unsigned)k;
    length = left;
  }
  return length;
}

static void add_onesweep(const GpuTraits *traits, SortPlan *plan, int64_t length) {
  int64_t threads = ONESWEEP_THREADS;
  if (radix_tile_bytes(plan, threads, 4) > traits->shared_per_block - 4 * DIGITS) threads = DIGITS;
  int64_t tiles = divide_up(length, threads * items_of(plan));
  int64_t rounds = min_i64(
      divide_up(plan->rows * tiles, (int64_t)traits->sm_count * HISTOGRAMS_PER_SM), MOST_ROUNDS);
  add_stage(plan, SORT_HISTOGRAM, length, 0, threads, divide_up(tiles, rounds))->detail =
      (unsigned)rounds;
  for (int pass = 0; pass < plan->passes; pass++) {
    SortStage *stage = add_stage(plan, SORT_ONESWEEP, length,
                                 pass == plan->passes - 1 ? plan->kept : length, threads, tiles);
    stage->detail = (unsigned)pass;
    stage->shape.shared_bytes = (unsigned)radix_tile_bytes(plan, threads, 4);
  }
  plan->count_bytes = (size_t)(plan->rows * plan->passes * DIGITS) * sizeof(uint32_t);
  plan->post_bytes = (size_t)(plan->rows * tiles * DIGITS) * sizeof(uint64_t);
}

static void add_sort(const GpuTraits *traits, SortPlan *plan, int64_t length) {
  int64_t threads = round_up(divide_up(length, items_of(plan)), WARP_SIZE);
  int64_t bytes = radix_tile_bytes(plan, threads, 2);
  if (length <= BITONIC_LENGTH) {
    SortStage *stage = add_stage(plan, SORT_BITONIC, length, plan->kept, BITONIC_THREADS, 1);
    stage->detail = (unsigned)power_of_two_for(divide_up(length, BITONIC_ITEMS), WARP_SIZE);
    stage->shape.grid[0] =
        (unsigned)min_i64(divide_up(plan->rows * stage->detail, BITONIC_THREADS), UINT32_MAX);
  } else if (threads <= SORT_MOST_THREADS && bytes <= traits->shared_per_block) {
    add_stage(plan, SORT_BLOCK, length, plan->kept, threads, 1)->shape.shared_bytes =
        (unsigned)bytes;
  } else {
    add_onesweep(traits, plan, length);
  }
}

static bool writes_pairs(const SortPlan *plan, int stage) {
  return plan->stages[stage].kind != SORT_HISTOGRAM &&
         (stage < plan->stage_count - 1 || !plan->has_tensors);
}

Status sort_plan(Gpu *gpu, SortPlan *plan, Description *description) {
  plan->stage_count = 0;
  plan->count_bytes = plan->post_bytes = 0;
  add_sort(&gpu->traits, plan, add_selections(plan));
  plan->pairs[0] = plan->has_tensors ? 0 : plan->rows * plan->length;
  plan->pairs[1] = 0;
  for (int i = 0, side = 0; i < plan->stage_count; i++) {
    SortStage *stage = &plan->stages[i];
    if (stage->shape.grid[0] > INT32_MAX) return FAIL(STATUS_INVALID, "too large for one kernel");
    Variant variant = {stage->kind, (uint8_t)plan->key_size};
    KernelKey key = {&FAMILIES[stage->kind], NULL, &variant, sizeof variant};
    bool is_new = i == 0 || stage->kind != stage[-1].kind;
    TRY(kernel_request(gpu, &key, is_new ? description : NULL, &stage->kernel));
    if (!writes_pairs(plan, i)) continue;
    side = !side;
    plan->pairs[side] = max_i64(plan->pairs[side], plan->rows * stage->kept);
  }
  return STATUS_OK;
}

// The lists are padded, so that each starts aligned and can be read in whole vectors.
static size_t list_bytes(const SortPlan *plan, int side, size_t each) {
  return (size_t)round_up(plan->pairs[side], STORAGE_ALIGNMENT) * each;
}

static size_t pair_bytes(const SortPlan *plan, int side) {
  return list_bytes(plan, side, (size_t)plan->key_size + sizeof(unsigned));
}

size_t sort_scratch_bytes(const SortPlan *plan) {
  return pair_bytes(plan, 0) + pair_bytes(plan, 1) + plan->count_bytes + plan->post_bytes;
}

static Pairs pairs_at(const SortPlan *plan, char *scratch, int side) {
  char *keys = scratch + (side ? pair_bytes(plan, 0) : 0);
  return (Pairs){keys, (unsigned *)(keys + list_bytes(plan, side, (size_t)plan->key_size))};
}

Pairs sort_first_pairs(const SortPlan *plan, char *scratch) { return pairs_at(plan, scratch, 0); }

Status sort_launch(Gpu *gpu, const SortPlan *plan, SortArguments *arguments, char *scratch) {
  if (plan->count_bytes) {
    char *counts = scratch + pair_bytes(plan, 0) + pair_bytes(plan, 1);
    arguments->counts = (unsigned *)counts;
    arguments->posts = (unsigned long long *)(counts + plan->count_bytes);
    TRY(DRIVER(cuMemsetD8Async, (CUdeviceptr)counts, 0, plan->count_bytes + plan->post_bytes,
               gpu->stream));
  }
  arguments->passes = (unsigned)plan->passes;
  arguments->from = plan->has_tensors ? (Pairs){0} : sort_first_pairs(plan, scratch);
  for (int i = 0, side = 0; i < plan->stage_count; i++) {
    const SortStage *stage = &plan->stages[i];
    arguments->to = writes_pairs(plan, i) ? pairs_at(plan, scratch, side = !side) : (Pairs){0};
    arguments->length = stage->length;
    arguments->kept = stage->kept;
    arguments->tiles = stage->tiles;
    arguments->pass = stage->detail;
    TRY(gpu_launch(gpu, stage->kernel, &stage->shape, (void *[]){arguments}));
    if (arguments->to.keys) arguments->from = arguments->to;
  }
  return STATUS_OK;
}

typedef struct {
  SortPlan plan;
  SortArguments arguments;
} SortCommand;

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  if (preparation->prepared->command.step) return prepare_top_k(gpu, preparation);
  TRY(preparation_add_state(preparation, sizeof(SortCommand)));
  SortCommand *sort = preparation->prepared->state;
  SortProblem problem = sort_problem(&preparation->prepared->command);
  sort->arguments =
      (SortArguments){.rows = problem.rows, .along = problem.along, .order = problem.order};
  sort->plan = (SortPlan){.key_size = problem.element_size,
                          .passes = problem.element_size,
                          .rows = problem.rows.count,
                          .length = problem.length,
                          .kept = problem.kept,
                          .has_tensors = true};
  TRY(sort_plan(gpu, &sort->plan, preparation->description));
  preparation->prepared->scratch_bytes = sort_scratch_bytes(&sort->plan);
  return STATUS_OK;
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  if (dispatch->prepared->command.step) return run_top_k(gpu, dispatch);
  SortCommand *sort = dispatch->prepared->state;
  sort->arguments.input = dispatch->buffers[SORT_INPUT];
  sort->arguments.values = dispatch->buffers[SORT_VALUES];
  sort->arguments.indices = (long long *)dispatch->buffers[SORT_INDICES];
  return sort_launch(gpu, &sort->plan, &sort->arguments, dispatch->scratch);
}

const GpuPrimitive gpu_sort = {.prepare = prepare, .run = run};
