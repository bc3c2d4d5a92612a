#include "cuda/steps/choice.h"

enum {
  THREADS = 256,
  TILE_BYTES = 16384,
  MOST_TILE_ELEMENTS = 8192,
  OUTER_SIDE = 64,
  LONG_ENOUGH = 1024,
  SHORT_RUN_BYTES = 64,
  FEW_STREAMS = 0,
};

// The dimension along which a load had better be read than along the stores, or -1. A short run
// that both share, as in [a, b, 2] to [b, a, 2], is not enough to fill the memory's sectors.
static int crossing_dimension(const Step *step, const Operand *load) {
  int64_t run = (int64_t)dtype_size(load->dtype);
  for (int last = step->rank - 1; last > 0 && load->stride[last] != 0; last--) {
    int nearest = last;
    for (int d = 0; d < last; d++)
      if (distance_along(load, d) < distance_along(load, nearest)) nearest = d;
    if (nearest != last) return nearest;
    run *= step->shape[last];
    if (run >= SHORT_RUN_BYTES) break;
  }
  return -1;
}

// Orders the dimensions as batch, outer axis, inner axis. Each axis takes the dimensions that are
// innermost on its side, until it is long enough that a ragged last tile costs little.
static void order_dimensions(const Step *step, const Operand *load, int *order, int *outer_first,
                             int *inner_first) {
  int crossing = crossing_dimension(step, load), first = step->rank;
  for (int d = 0; d < step->rank; d++) order[d] = d;
  for (int64_t size = 1; first > crossing + 1 && size < LONG_ENOUGH;) size *= step->shape[--first];
  *inner_first = first;
  sort_by_stride(order, first, load);
  for (int64_t size = 1; first > 0 && size < LONG_ENOUGH;) size *= step->shape[order[--first]];
  *outer_first = first;
}

// Spreads a block's threads over a tile, given the vectors along `fast`.
static void cover(Axis *fast, int fast_span, Axis *slow, int slow_span) {
  int vectors = fast_span / fast->vector;
  fast->threads = (int16_t)max_i64(min_i64(vectors, WARP_SIZE), THREADS / slow_span);
  fast->steps = (int16_t)(vectors / fast->threads);
  slow->threads = (int16_t)(THREADS / fast->threads);
  slow->steps = (int16_t)(slow_span / slow->threads);
}

static bool stores_in_place(const Step *step, const Tiling *tiling) {
  for (int store = 0; store < tiling->operand_count; store++)
    for (int i = 0; i < tiling->operand_count && tiling->access[store].role == ROLE_STORE; i++)
      if (i != store && step->operands[i].data == step->operands[store].data) return true;
  return false;
}

// Lets the last tile overlap its neighbour instead of masking what hangs over the end.
static void make_sure(Axis *stored, Axis *loaded) {
  stored->sure_steps = stored->steps;
  loaded->sure_steps = loaded->steps;
}

bool choose_transpose(const Step *step, Choice *choice) {
  unsigned crossing = 0;
  for (int i = 0; i < step->program.operand_count; i++)
    crossing |= (unsigned)(crossing_dimension(step, &step->operands[i]) >= 0) << i;
  int leader = crossing ? largest_load(step, crossing) : -1;
  if (leader < 0) return false;

  int order[STEP_MAX_RANK], outer_first, inner_first;
  order_dimensions(step, &step->operands[leader], order, &outer_first, &inner_first);
  if (product_of(step->shape + inner_first, step->rank - inner_first) <= FEW_STREAMS) return false;
  choice_init(choice, KERNEL_TRANSPOSE, step, order);
  step = choice->step;
  Tiling *tiling = &choice->tiling;
  tiling_set_axis(tiling, step, AXIS_INNER, inner_first, step->rank);
  tiling_set_axis(tiling, step, AXIS_OUTER, outer_first, inner_first);
  tiling->turned_inner = tiling->inner;
  tiling->turned_outer = tiling->outer;

  int staged_element = 1;
  for (int i = 0; i < tiling->operand_count; i++) {
    Access *access = &tiling->access[i];
    if (access->role != ROLE_LOAD) continue;
    if (crossing_dimension(step, &step->operands[i]) == inner_first - 1 || i == leader) {
      access->role = ROLE_STAGED;
      staged_element = (int)max_i64(staged_element, (int64_t)dtype_size(access->dtype));
    } else if (is_full_size(step, &step->operands[i])) {
      access->role = ROLE_HELD;
    }
  }

  int64_t inner_size = axis_size(step, &tiling->inner),
          outer_size = axis_size(step, &tiling->outer);
  int element = widest_element(tiling, step, step->rank - 1);
  tiling_vectorize(tiling, step, &tiling->inner, 1U << ROLE_STORE,
                   vector_limit(inner_size, element));
  tiling_vectorize(tiling, step, &tiling->turned_outer, 1U << ROLE_STAGED,
                   vector_limit(outer_size, staged_element));

  // A tile is about square, unless one axis is too short for that.
  int area = (int)min_i64(TILE_BYTES / element, MOST_TILE_ELEMENTS);
  int outer_span = power_of_two_for(outer_size, OUTER_SIDE);
  int inner_span = power_of_two_for(inner_size, area / outer_span);
  outer_span = area / inner_span;
  cover(&tiling->inner, inner_span, &tiling->outer, outer_span);
  cover(&tiling->turned_outer, outer_span, &tiling->turned_inner, inner_span);

  if (!stores_in_place(step, tiling)) {
    if (inner_size >= inner_span) make_sure(&tiling->inner, &tiling->turned_inner);
    if (outer_size >= outer_span) make_sure(&tiling->outer, &tiling->turned_outer);
  }

  // The gaps of staged_at add at most an eighth.
  choice->shared_bytes = area * staged_element / 8 * 9;
  choice->blocks = product_of(step->shape, outer_first) * axis_tiles(step, &tiling->outer) *
                   axis_tiles(step, &tiling->inner);
  return true;
}
