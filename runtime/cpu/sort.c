// Sorts. To keep only some of a row, it collects the keys that beat the worst of the best so far.
// A few are kept in order, and more are sorted and thinned out whenever there are too many.
#include "core/sort.h"

#include "core/selection.h"
#include "cpu/element.h"
#include "cpu/primitives.h"
#include "cpu/radix_sort.h"

enum { BLOCK = 64, MOST_IN_ORDER = 64, SHARED_ROW = 1 << 17 };

typedef struct {
  SortProblem problem;
  int64_t capacity; // for candidates
  int64_t parts;    // each is some rows, with its own share of the scratch memory
  size_t key_size, share;
} SortPlan;

typedef struct {
  Cpu *cpu;
  const SortPlan *plan;
  const Dispatch *dispatch;
} Job;

// Among equal keys they are in the row's order.
typedef struct {
  RadixSort sort;
  uint32_t *places; // unless they are the whole row
} Candidates;

static uint64_t key_at(const void *keys, bool is_wide, int64_t i) {
  return is_wide ? ((const uint64_t *)keys)[i] : ((const uint32_t *)keys)[i];
}

static void add_candidate(Candidates *candidates, uint64_t key, uint32_t place) {
  RadixSort *sort = &candidates->sort;
  if (sort->is_wide)
    ((uint64_t *)sort->keys)[sort->count] = key;
  else
    ((uint32_t *)sort->keys)[sort->count] = (uint32_t)key;
  candidates->places[sort->count++] = place;
}

// Returns the worst key that is left.
static uint64_t thin_out(Candidates *candidates, int64_t kept) {
  RadixSort *sort = &candidates->sort;
  uint64_t *order = (uint64_t *)radix_sort(sort);
  uint64_t *keys = order == sort->room ? order + sort->count : sort->room;
  for (int64_t i = 0; i < kept; i++) {
    keys[i] = key_at(sort->keys, sort->is_wide, (uint32_t)order[i]);
    order[i] = candidates->places[(uint32_t)order[i]];
  }
  sort->count = 0;
  for (int64_t i = 0; i < kept; i++) add_candidate(candidates, keys[i], (uint32_t)order[i]);
  return keys[kept - 1];
}

// `best` is in order, and has room for one more than is kept.
static void insert(uint64_t *best, uint32_t *places, int64_t count, uint64_t key, uint32_t place) {
  for (; count > 0 && best[count - 1] > key; count--) {
    best[count] = best[count - 1];
    places[count] = places[count - 1];
  }
  best[count] = key;
  places[count] = place;
}

// Leaves the places of the kept keys in order.
static void collect(const Job *job, const char *row, Candidates *candidates) {
  const SortProblem *problem = &job->plan->problem;
  const int64_t stride = problem->along.of[SORT_INPUT];
  const int64_t kept = problem->kept;
  const bool is_wide = candidates->sort.is_wide;
  bool has_limit = false;
  uint64_t keys[BLOCK], *best = candidates->sort.room, limit = 0;
  for (int64_t first = 0; first < problem->length; first += BLOCK) {
    const int64_t count = min_i64(problem->length - first, BLOCK);
    const uint64_t least = job->cpu->loops->sort_keys(problem->order, count, keys,
                                                      row + first * stride * problem->element_size,
                                                      stride, (size_t)problem->element_size);
    if (has_limit && least >= limit) continue;
    for (int64_t i = 0, place = first; i < count; i++, place++) {
      const uint64_t key = key_at(keys, is_wide, i);
      if (has_limit && key >= limit) continue;
      if (kept <= MOST_IN_ORDER) {
        insert(best, candidates->places, min_i64(place, kept), key, (uint32_t)place);
        has_limit = place >= kept - 1;
        if (has_limit) limit = best[kept - 1];
        continue;
      }
      add_candidate(candidates, key, (uint32_t)place);
      if (candidates->sort.count < job->plan->capacity) continue;
      limit = thin_out(candidates, kept);
      has_limit = true;
    }
  }
  if (kept > MOST_IN_ORDER) thin_out(candidates, kept);
}

static void sort_row(const Job *job, int64_t index, char *memory) {
  const SortPlan *plan = job->plan;
  const SortProblem *problem = &plan->problem;
  const Offsets offsets = nest_offsets(&problem->rows, (uint64_t)index), along = problem->along;
  const int64_t size = problem->element_size, kept = problem->kept;
  char *const *buffers = job->dispatch->buffers;
  const char *row = buffers[SORT_INPUT] + offsets.of[SORT_INPUT] * size;
  char *keys = memory + (size_t)plan->capacity * 2 * sizeof(uint64_t);
  Candidates candidates = {.sort = {.pool = plan->parts == 1 ? &job->cpu->pool : NULL,
                                    .keys = keys,
                                    .is_wide = size == 8,
                                    .room = (uint64_t *)memory}};
  const uint64_t *order = NULL;
  const bool collects = plan->capacity < problem->length;
  if (collects) {
    candidates.places = (uint32_t *)(keys + (size_t)plan->capacity * plan->key_size);
    collect(job, row, &candidates);
  } else {
    candidates.sort.count = problem->length;
    job->cpu->loops->sort_keys(problem->order, problem->length, keys, row, along.of[SORT_INPUT],
                               (size_t)size);
    order = radix_sort(&candidates.sort);
  }

  char *values = buffers[SORT_VALUES];
  int64_t *indices = (int64_t *)buffers[SORT_INDICES];
  for (int64_t i = 0, at = offsets.of[SORT_VALUES]; i < kept; i++, at += along.of[SORT_VALUES]) {
    const int64_t place = collects ? candidates.places[i] : (uint32_t)order[i];
    if (indices) indices[at] = place + 1;
    if (values)
      copy_element(values + at * size, row + place * along.of[SORT_INPUT] * size, (size_t)size);
  }
}

static void sort_parts(void *context, char *workspace, int64_t first, int64_t end) {
  (void)workspace;
  const Job *job = context;
  const SortPlan *plan = job->plan;
  const int64_t rows = plan->problem.rows.count, each = divide_up(rows, plan->parts);
  for (int64_t row = first * each; row < min_i64(end * each, rows); row++)
    sort_row(job, row, job->dispatch->scratch + (size_t)first * plan->share);
}

static double cost_of(const SortPlan *plan) {
  return (double)plan->problem.rows.count *
         (0.5 * (double)plan->problem.length + 10 * (double)plan->capacity);
}

static Status prepare(Cpu *cpu, const Preparation *preparation) {
  if (preparation->prepared->command.step) {
    TRY(preparation_add_state(preparation, sizeof(SelectionPieces)));
    return selection_prepare(&cpu->device, preparation, preparation->prepared->state);
  }
  TRY(preparation_add_state(preparation, sizeof(SortPlan)));
  SortPlan *plan = preparation->prepared->state;
  const SortProblem *problem = &plan->problem;
  plan->problem = sort_problem(&preparation->prepared->command);
  plan->capacity = 2 * problem->kept;
  if (plan->capacity > problem->length / 2) plan->capacity = problem->length;
  const bool shares_rows =
      problem->rows.count < cpu->pool.threads / 2 && plan->capacity >= SHARED_ROW;
  plan->parts = shares_rows ? 1 : thread_pool_share(&cpu->pool, problem->rows.count, cost_of(plan));
  plan->key_size = problem->element_size == 8 ? 8 : 4;
  const size_t each = 2 * sizeof(uint64_t) + plan->key_size + sizeof(uint32_t);
  plan->share = (size_t)round_up(plan->capacity * (int64_t)each, CACHE_LINE);
  preparation->prepared->scratch_bytes = plan->share * (size_t)plan->parts;
  DESCRIBE(preparation, "radix sort%s", plan->capacity < problem->length ? " of candidates" : "");
  return STATUS_OK;
}

static Status run(Cpu *cpu, const Dispatch *dispatch) {
  if (dispatch->prepared->command.step)
    return selection_run(&cpu->device, dispatch, dispatch->prepared->state);
  const SortPlan *plan = dispatch->prepared->state;
  Job job = {cpu, plan, dispatch};
  if (plan->parts == 1)
    sort_parts(&job, NULL, 0, 1);
  else
    thread_pool_run(&cpu->pool, sort_parts, &job, plan->parts, cost_of(plan));
  return STATUS_OK;
}

const CpuPrimitive cpu_sort = {prepare, run};
