// Searches the direct kernel's tiles for the fastest.
#include <math.h>

#include "cuda/conv/direct.h"

enum {
  MOST_SUMS = 64,   // words of a thread's registers
  FEWEST_SUMS = 32, // that repay a thread's set-up
  SPECIALIZED_MICROSECONDS = 25,
  // A matrix product is faster from this many inputs and outputs, and terms to a sum.
  WIDE_LAYER = 32,
  WIDE_TERMS = 64,
};

typedef struct {
  const Step *step;
  const GpuTraits *traits;
  DirectChoice trial, *best;
} Search;

static void try_tile(Search *search) {
  DirectChoice *trial = &search->trial;
  if (!direct_lay_out(search->step, search->traits, trial)) return;
  // The epilogue's cost takes longer to find than all the rest.
  if (direct_microseconds(search->step, search->traits, trial, 3) >= search->best->microseconds)
    return;
  trial->microseconds = direct_microseconds(search->step, search->traits, trial,
                                            conv_epilogue_cost(search->step, &trial->tile));
  if (trial->microseconds < search->best->microseconds) *search->best = *trial;
}

// Whether a tile may hold several groups.
static bool has_whole_groups(const Step *step, const DirectPlan *plan) {
  return (int64_t)plan->bands * plan->outputs == group_outputs(step);
}

// One tile for all lengths: a warp of pixels, by four bands. It shrinks only until it fits.
static void try_plain_tile(Search *search) {
  const Step *step = search->step;
  DirectPlan *plan = &search->trial.plan;
  DirectAxis *height = &plan->axes[1], *width = &plan->axes[2];
  int64_t outputs = group_outputs(step);
  bool is_line = step->shape[CONV_HEIGHT] == 1 && height->taps == 1;
  width->pixels = width->phases == 1 ? 4 : width->phases == 2 ? 2 : 1;
  width->lanes = is_line ? 32 : 4;
  height->lanes = 32 / width->lanes;
  plan->outputs = width->phases > 8 || outputs <= 4 ? 1 : outputs <= 8 ? 2 : 4;
  plan->bands = (int)min_i64(4, divide_up(outputs, plan->outputs));
  if (has_whole_groups(step, plan) && step->product.k <= 4)
    plan->groups = (int)min_i64(4 / plan->bands, step->product.window.groups);
  int *counts[] = {&plan->groups, &height->lanes, &plan->bands, &width->lanes, &plan->outputs};
  for (int i = 0; i < COUNT_OF(counts) && !direct_lay_out(step, search->traits, &search->trial);)
    if (*counts[i] > 1)
      *counts[i] /= 2;
    else
      i++;
  try_tile(search);
}

// The counts that are tried: powers of two, and then just enough. Returns 0 after that.
static int next_count(int count, int64_t enough) {
  return count >= enough ? 0 : (int)min_i64(2L * count, enough);
}

// What threads are left take further groups, and then further images.
static void fill_block(Search *search) {
  const Step *step = search->step;
  DirectPlan *plan = &search->trial.plan;
  int workers = direct_workers(plan);
  int64_t groups = has_whole_groups(step, plan) ? step->product.window.groups : 1;
  for (int threads = 64, last = 0; threads <= DIRECT_THREADS; threads *= 2) {
    int room = threads * plan->rounds / workers;
    if (!room) continue;
    plan->groups = (int)min_i64(room, groups);
    plan->images = (int)min_i64(room / plan->groups, step->shape[CONV_IMAGE]);
    if (direct_workers(plan) > last) try_tile(search);
    last = direct_workers(plan);
  }
  plan->groups = plan->images = 1;
}

static void search_lanes(Search *search, int axis) {
  if (axis < 0) {
    fill_block(search);
    return;
  }
  DirectPlan *plan = &search->trial.plan;
  DirectAxis *along = &plan->axes[axis];
  int64_t enough = divide_up(search->step->shape[CONV_FIRST_AXIS + axis],
                             (int64_t)along->pixels * along->phases);
  for (along->lanes = axis == 2 ? (int)min_i64(2, enough) : 1;
       along->lanes && direct_workers(plan) <= DIRECT_THREADS * plan->rounds;
       along->lanes = next_count(along->lanes, enough))
    search_lanes(search, axis - 1);
  along->lanes = 1;
}

static void search_bands(Search *search) {
  DirectPlan *plan = &search->trial.plan;
  const DirectAxis *width = &plan->axes[2];
  int64_t enough = divide_up(group_outputs(search->step), plan->outputs);
  int64_t sums = (int64_t)direct_thread_sums(plan) * plan->axes[0].phases * plan->axes[1].phases;
  for (plan->bands = 1; plan->bands && plan->bands <= 16;
       plan->bands = next_count(plan->bands, enough)) {
    for (plan->rounds = 1; plan->rounds == 1 || plan->rounds * sums <= FEWEST_SUMS;
         plan->rounds *= 2) {
      plan->runs = 1;
      search_lanes(search, 2);
      plan->runs = width->step;
      if (width->step % 2 == 0) search_lanes(search, 2);
    }
  }
}

static void search_threads(Search *search) {
  const Step *step = search->step;
  DirectPlan *plan = &search->trial.plan;
  DirectAxis *height = &plan->axes[1], *width = &plan->axes[2];
  int most = MOST_SUMS * 4 / (int)dtype_size(dtype_compute(step->product.a.dtype));
  int64_t outputs = group_outputs(step);
  int64_t rows = divide_up(step->shape[CONV_HEIGHT], height->phases);
  int widest = outputs > 4 ? 8 : outputs > 2 ? 4 : (int)outputs;
  for (plan->outputs = widest; plan->outputs >= max_i64(widest / 2, 1); plan->outputs /= 2)
    for (width->pixels = width->phases > 4   ? 1
                         : width->phases > 1 ? 2
                                             : 4;
         width->pixels <= (rows == 1 && width->phases == 1 ? 8 : 4); width->pixels *= 2)
      for (height->pixels = 1; height->pixels <= min_i64(rows, 8); height->pixels *= 2) {
        int sums = direct_thread_sums(plan);
        if (sums <= most && (sums * 4 >= most || height->pixels * 2L > min_i64(rows, 2)))
          search_bands(search);
      }
}

void choose_direct(const Step *step, const GpuTraits *traits, DirectChoice *choice) {
  *choice = (DirectChoice){.microseconds = INFINITY};
  DirectPlan window = {.images = 1, .groups = 1, .rounds = 1, .runs = 1};
  if (!direct_describe_axes(step, window.axes)) return;
  Search search = {step, traits, {.plan = window}, choice};
  try_plain_tile(&search);
  bool is_wide = step_terms(step) >= WIDE_TERMS && step->product.k >= WIDE_LAYER &&
                 group_outputs(step) >= WIDE_LAYER;
  if (!traits->always_specializes && (choice->microseconds < SPECIALIZED_MICROSECONDS || is_wide))
    return;

  DirectChoice plain = *choice;
  choice->microseconds = INFINITY;
  search.trial = (DirectChoice){.plan = window, .specialized = true};
  search_threads(&search);
  if (choice->microseconds == INFINITY) *choice = plain;
}
