#include "core/box_pieces.h"

#include "core/box_split.h"

enum {
  LEAST_BOXES = 256,    // to a piece, if they cannot be split
  LEAST_PART = 64,      // points, so that the parts' results are far fewer
  WHOLE_BOX_BONUS = 16, // how much longer than the other sides a piece may be, to spare a merge
  GRAIN = 64,           // of a side that cuts a box, which keeps the pieces aligned
  LEAST_POINTS = 1 << 16,
};

typedef struct {
  int64_t extent[STEP_MAX_RANK]; // a multiple of the box, or less than it
  int64_t sum_bytes;
} PieceShape;

bool box_pieces_suit(const Step *step, int64_t points) {
  return min_i64(product_of(step->shape, step->rank) / box_points(step), LEAST_BOXES) <=
             points / box_points(step) ||
         (!step_stores_points(step) && boxes_can_split(step));
}

// Which side to double next: the least goes first. A convolution's piece takes whole images before
// it takes several, and a matmul's is near a square before it takes several matrices.
static int64_t turn_to_grow(const Step *step, const int64_t *extent, int d) {
  if (step_has_window(step) || d < step->rank - 2) return INT64_MAX - d;
  return extent[d] < step->box[d] ? extent[d] / WHOLE_BOX_BONUS : extent[d];
}

static void start_extent(const Step *step, int64_t least_part, int64_t *extent) {
  int64_t part = 1;
  for (int d = step->rank - 1; d >= 0; d--) {
    extent[d] = !least_part ? step->box[d] : min_i64(step->box[d], divide_up(least_part, part));
    if (step_has_window(step) && d == CONV_CHANNEL) extent[d] = step->shape[d];
    part *= min_i64(extent[d], step->box[d]);
  }
}

// Cuts evenly. The last part of a box is never one point long, as that may leave nothing to reduce.
static int64_t even_extent(int64_t size, int64_t box, int64_t most) {
  if (most >= box) return divide_up(size / box, divide_up(size / box, most / box)) * box;
  int64_t grain = most >= GRAIN ? GRAIN : 1;
  int64_t extent = round_up(divide_up(box, divide_up(box, most)), grain);
  while (extent > 1 && box % extent == 1) extent += grain;
  return min_i64(extent, box);
}

void box_piece_extent(const Step *step, int64_t least_part, int64_t points, int64_t *extent) {
  start_extent(step, least_part, extent);
  for (;;) {
    int next = -1;
    for (int d = 0; d < step->rank; d++)
      if (extent[d] < step->shape[d] &&
          (next < 0 || turn_to_grow(step, extent, d) <= turn_to_grow(step, extent, next)))
        next = d;
    if (next < 0) break;
    int64_t room = points / (product_of(extent, step->rank) / extent[next]);
    int64_t grown = min_i64(min_i64(2 * extent[next], room), step->shape[next]);
    if (grown <= extent[next]) break;
    extent[next] = grown;
  }
  for (int d = 0; d < step->rank; d++)
    extent[d] = even_extent(step->shape[d], step->box[d], extent[d]);
}

void describe_pieces(const Preparation *preparation, const int64_t *extent) {
  const Step *step = preparation->prepared->command.step;
  int64_t count = 1;
  for (int d = 0; d < step->rank; d++) count *= divide_up(step->shape[d], extent[d]);
  if (count > 1) DESCRIBE(preparation, "; in %lld pieces", (long long)count);
}

static void choose_shape(const Step *step, int64_t points, PieceShape *shape) {
  int64_t *extent = shape->extent;
  box_piece_extent(step, boxes_can_split(step) ? LEAST_PART : 0, points, extent);
  int64_t size = (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
  shape->sum_bytes = round_up(product_of(extent, step->rank) * size, STORAGE_ALIGNMENT);
}

// The scratch memory holds a piece's sums, the parts' results, and then that of the inner steps.
static Status run_pieces(InnerSteps *inner, const Step *step, const PieceShape *shape, char *sums,
                         char *free_scratch) {
  int64_t at[STEP_MAX_RANK] = {0};
  do {
    Step piece, next;
    step_cut(&piece, step, at, shape->extent);
    for (int d = 0; d < step->rank; d++)
      if (piece.shape[d] == 1) piece.product.a.stride[d] = piece.product.b.stride[d] = 0;
    Operand packed = packed_operand(sums, dtype_compute(step->product.a.dtype), &piece);
    step_init_bare(&next, &piece, &packed);
    TRY(inner_step(inner, &next, free_scratch));
    step_init_box_reduction(&next, &piece, &packed);
    TRY(inner_step(inner, &next, free_scratch));
  } while (step_next_piece(step, shape->extent, at));
  return STATUS_OK;
}

// A group is the boxes that one piece meets.
static Status run_groups(InnerSteps *inner, const Step *step, const PieceShape *shape,
                         char *scratch) {
  char *partials = scratch + shape->sum_bytes;
  int64_t extent[STEP_MAX_RANK], at[STEP_MAX_RANK] = {0};
  BoxParts parts;
  for (int d = 0; d < step->rank; d++) {
    extent[d] = max_i64(shape->extent[d], step->box[d]);
    parts.extent[d] = min_i64(shape->extent[d], step->box[d]);
    parts.count[d] = divide_up(step->box[d], parts.extent[d]);
  }
  do {
    Step group;
    BoxSplit split;
    step_cut(&group, step, at, extent);
    if (!box_split(&group, &parts, partials, &split))
      return run_pieces(inner, step, shape, scratch, partials);
    TRY(run_pieces(inner, &split.part, shape, scratch, partials + split.bytes));
    TRY(inner_step(inner, &split.merge, partials + split.bytes));
  } while (step_next_piece(step, extent, at));
  return STATUS_OK;
}

Status box_pieces_prepare(Device *device, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  const Step *step = prepared->command.step;
  TRY(preparation_add_state(preparation, sizeof(PieceShape)));
  PieceShape *shape = prepared->state;
  for (int64_t points = *(const int64_t *)prepared->command.attributes;; points /= 2) {
    choose_shape(step, points, shape);
    InnerSteps inner = inner_preparation(device, preparation);
    TRY(run_groups(&inner, step, shape, SCRATCH_STAND_IN));
    prepared->scratch_bytes = inner.scratch_bytes;
    if (prepared->scratch_bytes <= preparation->scratch_limit || points <= LEAST_POINTS) break;
  }
  describe_pieces(preparation, shape->extent);
  return STATUS_OK;
}

Status box_pieces_run(Device *device, const Dispatch *dispatch) {
  return run_groups(&(InnerSteps){.device = device}, dispatch_step(dispatch),
                    dispatch->prepared->state, dispatch->scratch);
}
