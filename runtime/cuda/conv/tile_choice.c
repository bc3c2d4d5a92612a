// Searches for the fastest tiling of a convolution.
#include <math.h>

#include "cuda/conv/tile_plan.h"

enum { WIDEST_PANEL = 128, MOST_UNROLLED_BLOCKS = 8 };

typedef struct {
  const TiledConv *conv;
  const GpuTraits *traits;
  double least_epilogue; // instructions for each output
  ConvTilePlan best;
} Search;

// The epilogue's own cost takes long to work out, so most plans are dropped without it.
static void try_plan(Search *search, ConvTilePlan plan, int raw_slabs) {
  const TiledConv *conv = search->conv;
  if (!tile_plan_add_patch(conv, search->traits, raw_slabs, &plan) ||
      tile_plan_microseconds(conv, search->traits, &plan, search->least_epilogue) >=
          search->best.microseconds)
    return;
  double epilogue = conv_epilogue_cost(conv->step, &plan.tiling.finish);
  plan.microseconds = tile_plan_microseconds(conv, search->traits, &plan, epilogue);
  if (plan.microseconds < search->best.microseconds) search->best = plan;
}

static void try_stackings(Search *search, ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  for (int axis = 0; axis < PIXEL_AXES; axis++) {
    if (axis && tiling->box[axis] >= search->conv->pixels[axis]) continue;
    tiling->stacked_axis = axis;
    for (int slabs = 1; search->conv->suits_tma && tiling->planes % slabs == 0; slabs *= 2) {
      try_plan(search, *plan, slabs);
      if (tiling->folded_taps) break;
    }
    try_plan(search, *plan, 0);
  }
}

// Along each axis, from the last, a box has a power of two of pixels, or all that it has room for.
// Where that would hang far over the edge, it may instead have an equal share of the axis.
static void try_boxes(Search *search, ConvTilePlan *plan, int axis, int room) {
  if (axis < 0) return try_stackings(search, plan);
  int pixels = search->conv->pixels[axis], most = (int)min_i64(pixels, room), outer = 1;
  for (int before = 0; before < axis; before++)
    outer = (int)min_i64((int64_t)outer * search->conv->pixels[before], room);
  for (int size = axis == PIXEL_AXES - 1 ? 8 : 1;; size *= 2) {
    if (size > most) size = most;
    plan->tiling.box[axis] = size;
    if (size == most || 2 * size * outer > room) try_boxes(search, plan, axis - 1, room / size);
    int share = (int)divide_up(pixels, divide_up(pixels, size));
    plan->tiling.box[axis] = share;
    if (8 * share <= 7 * size && 2 * share * outer > room)
      try_boxes(search, plan, axis - 1, room / share);
    if (size == most) return;
  }
}

// The epilogue stages only boxes, and TMA brings only those.
static void try_range(Search *search, ConvTilePlan plan) {
  plan.holds_sums = true;
  if (tile_plan_add_range(search->conv, &plan)) try_plan(search, plan, 0);
}

static void try_roles(Search *search, ConvTilePlan *plan) {
  static const struct {
    int consumers, producers;
  } ROLES[] = {{2, 2}, {2, 1}, {3, 1}, {4, 1}, {3, 2}, {2, 3}};
  ConvTiling *tiling = &plan->tiling;
  for (int i = 0; i < COUNT_OF(ROLES); i++) {
    tiling->consumers = ROLES[i].consumers, tiling->producers = ROLES[i].producers;
    for (tiling->row_blocks = 1; tiling->row_blocks <= 4; tiling->row_blocks *= 2) {
      // Narrower panels take fewer registers, and more waits.
      int widest = (int)min_i64((int64_t)plan->widest_set * tiling->columns, WIDEST_PANEL);
      tiling->panel = search->conv->halves == 2 ? widest : tiling->columns;
      bool fits = tile_plan_add_roles(search->conv, plan);
      if (!fits && tiling->panel > 64 && search->conv->halves == 2)
        tiling->panel = 64, fits = tile_plan_add_roles(search->conv, plan);
      tiling->unrolls = plan->chunk_blocks * tiling->row_blocks <= MOST_UNROLLED_BLOCKS;
      if (!fits || tile_plan_least_microseconds(search->conv, search->traits, plan) >=
                       search->best.microseconds)
        continue;
      for (int holds = 0; holds < 2; holds++) {
        plan->holds_sums = holds;
        try_boxes(search, plan, PIXEL_AXES - 1, tiling->row_blocks * ROW_BLOCK);
      }
      try_range(search, *plan);
    }
  }
}

static void try_columns(Search *search, const TapSets *taps, int planes, int folded_taps) {
  static const int COLUMNS[] = {8, 16, 24, 32, 48, 64, 96, 128};
  ConvTilePlan plan = {.tiling = {.planes = planes, .folded_taps = folded_taps}, .taps = taps};
  if (!tile_plan_add_chunks(search->conv, &plan)) return;
  int widest = 0;
  while (widest < COUNT_OF(COLUMNS) - 1 && COLUMNS[widest] < search->conv->factors.outputs)
    widest++;
  for (int i = widest; i >= 0; i--) {
    plan.tiling.columns = COLUMNS[i];
    try_roles(search, &plan);
  }
}

// Merged sets are smaller, so with an odd number of planes more of their k-steps are half empty.
static void try_chunks(Search *search, int planes, int folded_taps) {
  const TiledConv *conv = search->conv;
  if (conv->merged.count) try_columns(search, &conv->merged, planes, folded_taps);
  if (!conv->merged.count || planes % 2 || search->best.microseconds == INFINITY)
    try_columns(search, &conv->by_phase, planes, folded_taps);
}

ConvTilePlan plan_conv_tiles(const TiledConv *conv, const GpuTraits *traits) {
  enum { MOST_PLANES = 8, MOST_FOLDED_TAPS = 32 };
  const ConvFactors *factors = &conv->factors;
  StagedTile usual =
      tiling_piece(&(ConvTiling){.box = {1, 1, 4, 32}, .phases = {1, 1, 1}, .piece = 32});
  Search search = {.conv = conv,
                   .traits = traits,
                   .least_epilogue = step_has_boxes(conv->step)
                                         ? 6
                                         : 0.8 * conv_epilogue_cost(conv->step, &usual),
                   .best.microseconds = INFINITY};
  int all_planes = (int)divide_up(factors->channels, CELL_CHANNELS);
  int taps = factors->runs[TAP_AXES - 1][0].taps;
  int64_t folded_planes = divide_up((int64_t)taps * factors->channels, CELL_CHANNELS);
  if (factors->phases[TAP_AXES - 1] == 1 && taps <= MOST_FOLDED_TAPS &&
      folded_planes <= min_i64(MOST_PLANES, (int64_t)taps * all_planes - 1))
    try_chunks(&search, (int)folded_planes, taps);
  for (int planes = MOST_PLANES; planes > 0; planes--)
    if (planes == all_planes || (planes < all_planes && (planes & (planes - 1)) == 0))
      try_chunks(&search, planes, 0);
  return search.best;
}
