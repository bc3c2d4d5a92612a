#include "cuda/steps/choice.h"

enum {
  THREADS = 256,
  TILE_BYTES = 16384,
  MOST_ITERATIONS = 32,
  OUTER_SIDE = 64,
  UNALIGNED_OUTER_SIDE = 32,
  LONG_RUN_BYTES = 256, // pieces this long stream from memory at full speed
  LONG_ENOUGH = 1024,   // an axis on which a ragged last tile costs little
};

// Where a load's order in memory parts from that of the stores.
typedef struct {
  int dim;              // along which the load had better be read, or -1 for none
  int64_t shared_bytes; // of the run that the two have in common, as in [a, b, 2] to [b, a, 2]
} Crossing;

static Crossing find_crossing(const Step *step, const Operand *load) {
  int64_t run = (int64_t)dtype_size(load->dtype);
  for (int last = step->rank - 1; last > 0 && load->stride[last] && run < LONG_RUN_BYTES; last--) {
    int nearest = last;
    for (int d = 0; d < last; d++)
      if (distance_along(load, d) < distance_along(load, nearest)) nearest = d;
    if (nearest != last) return (Crossing){nearest, run};
    run *= step->shape[last];
  }
  return (Crossing){-1, 0};
}

// Orders the dimensions as batch, outer axis, inner axis. Each axis takes the dimensions that are
// innermost on its side, until it is long enough.
static void order_dimensions(const Step *step, const Operand *load, int *order, int *outer_first,
                             int *inner_first) {
  int crossing = find_crossing(step, load).dim, first = step->rank;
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
  fast->iterations = (int16_t)(vectors / fast->threads);
  slow->threads = (int16_t)(THREADS / fast->threads);
  slow->iterations = (int16_t)(slow_span / slow->threads);
}

static bool stores_in_place(const Step *step, const Tiling *tiling) {
  for (int store = 0; store < tiling->operand_count; store++)
    for (int i = 0; i < tiling->operand_count && tiling->uses[store].role == ROLE_STORE; i++)
      if (i != store && step->operands[i].data == step->operands[store].data) return true;
  return false;
}

// Lets the last tile overlap its neighbour instead of masking what hangs over the end.
static void drop_masks(Axis *stored, Axis *loaded) {
  stored->unmasked = stored->iterations;
  loaded->unmasked = loaded->iterations;
}

// Returns the size of the widest element that is staged. A load that shares whole sectors with the
// stores needs only the tile's locality.
static int assign_roles(const Step *step, Tiling *tiling) {
  int64_t widest = 0;
  for (int i = 0; i < tiling->operand_count; i++) {
    OperandUse *use = &tiling->uses[i];
    if (use->role != ROLE_LOAD) continue;
    Crossing crossing = find_crossing(step, &step->operands[i]);
    if (crossing.dim == tiling->outer.end - 1 && crossing.shared_bytes < SECTOR_BYTES) {
      use->role = ROLE_STAGED;
      widest = max_i64(widest, (int64_t)dtype_size(use->dtype));
    } else if (is_full_size(step, &step->operands[i])) {
      use->role = ROLE_HELD;
    }
  }
  return (int)widest;
}

// About square, unless an axis is too short for that. Stores that begin inside a sector are slow at
// each edge of the tile, so they get a flatter one.
static int choose_outer_span(const Step *step, const Tiling *tiling, int element, int area) {
  int64_t inner_size = axis_size(step, &tiling->inner),
          outer_size = axis_size(step, &tiling->outer);
  bool aligned = tiling->inner.vector > 1 && inner_size * element % SECTOR_BYTES == 0;
  int side = aligned ? (int)max_i64(OUTER_SIDE, 2 * OUTER_SIDE / element) : UNALIGNED_OUTER_SIDE;
  int span = power_of_two_for(outer_size, outer_size / 2 <= side ? 2 * side : side);
  return area / power_of_two_for(inner_size, area / span);
}

// The largest load that shares less than `bytes` with the order of the stores, or -1.
static int largest_crossing_load(const Step *step, int64_t bytes) {
  unsigned loads = 0;
  for (int i = 0; i < step->program.operand_count; i++) {
    Crossing crossing = find_crossing(step, &step->operands[i]);
    loads |= (unsigned)(crossing.dim >= 0 && crossing.shared_bytes < bytes) << i;
  }
  return loads ? largest_load(step, loads) : -1;
}

int transposed_dimension(const Step *step) {
  int load = largest_crossing_load(step, SECTOR_BYTES);
  return load < 0 ? -1 : find_crossing(step, &step->operands[load]).dim;
}

bool choose_transpose(const Step *step, Choice *choice) {
  int leader = largest_crossing_load(step, LONG_RUN_BYTES);
  if (leader < 0) return false;

  int order[STEP_MAX_RANK], outer_first, inner_first;
  order_dimensions(step, &step->operands[leader], order, &outer_first, &inner_first);
  choice_init(choice, KERNEL_TRANSPOSE, step, order);
  step = choice->step;
  Tiling *tiling = &choice->tiling;
  Axis *inner = &tiling->inner, *outer = &tiling->outer;
  tiling_set_axis(tiling, step, AXIS_INNER, inner_first, step->rank);
  tiling_set_axis(tiling, step, AXIS_OUTER, outer_first, inner_first);
  tiling->loaded_inner = *inner;
  tiling->loaded_outer = *outer;

  int element = widest_element(tiling, step, step->rank - 1);
  int staged = assign_roles(step, tiling);
  int64_t inner_size = axis_size(step, inner), outer_size = axis_size(step, outer);
  tiling_vectorize(tiling, step, inner, 1U << ROLE_STORE, vector_limit(inner_size, element));
  int64_t share =
      TILE_BYTES / element / THREADS; // a vector cannot be more than a thread's elements
  tiling_vectorize(tiling, step, &tiling->loaded_outer, 1U << ROLE_STAGED,
                   (int)min_i64(vector_limit(outer_size, staged ? staged : element), share));

  int64_t narrowest = min_i64(inner->vector, tiling->loaded_outer.vector);
  int area = (int)min_i64(TILE_BYTES / element, narrowest * MOST_ITERATIONS * THREADS);
  int outer_span = choose_outer_span(step, tiling, element, area), inner_span = area / outer_span;
  cover(inner, inner_span, outer, outer_span);
  cover(&tiling->loaded_outer, outer_span, &tiling->loaded_inner, inner_span);
  if (!stores_in_place(step, tiling)) {
    if (inner_size >= inner_span) drop_masks(inner, &tiling->loaded_inner);
    if (outer_size >= outer_span) drop_masks(outer, &tiling->loaded_outer);
  }

  choice->shared_bytes = area * staged / 8 * 9; // the gaps of staged_at add at most an eighth
  choice->blocks =
      product_of(step->shape, outer_first) * axis_tiles(step, outer) * axis_tiles(step, inner);
  return true;
}
