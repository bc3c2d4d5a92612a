#include "core/library_conv.h"

enum { PITCH_UNIT = 16 }; // elements; libraries are fastest on aligned rows

int64_t conv_most_terms(const Step *step) {
  int64_t terms = step->product.k;
  for (int axis = 0; axis < WINDOW_AXES; axis++)
    terms *= window_phase_taps(&step->product.window, axis);
  return terms;
}

static int64_t column_bytes(const ConvPieces *plan, const Step *step) {
  int64_t rows = plan->unfolds ? step->product.window.groups * conv_most_terms(step) : 0;
  return rows * (int64_t)dtype_size(plan->dtype);
}

static int64_t sum_size(const Step *step) {
  return (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
}

static bool has_phases(const Window *window) {
  return window_phases(window, 0) > 1 || window_phases(window, 1) > 1 ||
         window_phases(window, 2) > 1;
}

int64_t conv_pixel_bytes(const ConvPieces *plan, const Step *step) {
  int64_t sums = step->shape[CONV_CHANNEL] * (has_phases(&step->product.window) ? 2 : 1);
  return column_bytes(plan, step) + sums * sum_size(step);
}

// Takes the last dimension whole if it can, then the one before it, and cuts one evenly.
static void choose_extent(const Step *step, int64_t pixels, int64_t *extent) {
  for (int d = CONV_RANK - 1; d >= 0; d--) {
    int64_t size = extent[d] = step->shape[d];
    if (d == CONV_CHANNEL) continue;
    extent[d] = divide_up(size, divide_up(size, pixels));
    pixels = size <= pixels ? pixels / size : 1;
  }
}

// Rows this short are not padded, which could multiply the memory that they take.
static int64_t pitch_for(int64_t columns) {
  return columns < 8L * PITCH_UNIT ? columns : round_up(columns, PITCH_UNIT);
}

// A matrix with a row for each channel, as an operand over a box of that `shape`.
static Operand rows_of_channels(const int64_t *shape, DType dtype) {
  Operand operand = {.dtype = dtype};
  int64_t columns = 1;
  for (int d = CONV_RANK - 1; d >= 0; d--) {
    if (d == CONV_CHANNEL) continue;
    operand.stride[d] = columns;
    columns *= shape[d];
  }
  operand.stride[CONV_CHANNEL] = pitch_for(columns);
  return operand;
}

int64_t conv_pieces_choose(ConvPieces *plan, const Step *step, int64_t budget) {
  const Window *window = &step->product.window;
  Pieces *pieces = &plan->pieces;
  pieces->output = -1;
  choose_extent(step, max_i64(budget / conv_pixel_bytes(plan, step), 1), pieces->extent);
  pieces->scratch = rows_of_channels(pieces->extent, dtype_compute(plan->dtype));

  int64_t columns = pieces->extent[CONV_IMAGE], outputs = step->shape[CONV_CHANNEL];
  for (int axis = 0; axis < WINDOW_AXES; axis++)
    columns *= divide_up(pieces->extent[CONV_FIRST_AXIS + axis], window_phases(window, axis));
  int64_t pitch = pitch_for(columns), size = (int64_t)dtype_size(plan->dtype);
  plan->weight_bytes = round_up(conv_most_terms(step) * outputs * size, STORAGE_ALIGNMENT);
  plan->column_bytes = round_up(column_bytes(plan, step) * pitch, STORAGE_ALIGNMENT);
  if (has_phases(window))
    plan->phase_bytes = round_up(outputs * pitch * sum_size(step), STORAGE_ALIGNMENT);
  return plan->weight_bytes + plan->column_bytes + plan->phase_bytes +
         outputs * pieces->scratch.stride[CONV_CHANNEL] * sum_size(step);
}

// One phase of a piece. Its taps are in the order of the weights, so tap_step may be negative.
typedef struct {
  WindowPhase axes[WINDOW_AXES];
  int64_t shape[CONV_RANK];
  int64_t k; // the terms of each sum
} Phase;

static void phase_init(Phase *phase, const Step *piece, const int64_t *index) {
  phase->shape[CONV_IMAGE] = piece->shape[CONV_IMAGE];
  phase->shape[CONV_CHANNEL] = piece->shape[CONV_CHANNEL];
  phase->k = piece->product.k;
  for (int d = 0; d < WINDOW_AXES; d++) {
    WindowPhase *axis = &phase->axes[d];
    *axis = window_phase(&piece->product.window, d, piece->shape[CONV_FIRST_AXIS + d], index[d]);
    phase->shape[CONV_FIRST_AXIS + d] = axis->count;
    phase->k *= axis->taps;
    if (axis->w_step > 0) continue;
    axis->start += (axis->taps - 1) * axis->tap_step;
    axis->first_tap += (axis->taps - 1) * axis->w_step;
    axis->tap_step = -axis->tap_step;
    axis->w_step = -axis->w_step;
  }
}

// Sets `weights` to the phase's, as a dense [groups, outputs, k]: where they are, or a copy.
static Status gather_weights(ConvLibrary *library, const Step *piece, const Phase *phase,
                             char **weights) {
  enum { RANK = 3 + WINDOW_AXES };
  const Product *product = &piece->product;
  const Window *window = &product->window;
  int64_t shape[RANK] = {window->groups, piece->shape[CONV_CHANNEL] / window->groups, product->k};
  Operand from = {
      .data = product->b.data,
      .dtype = product->b.dtype,
      .stride = {window->w_group_stride, product->b.stride[CONV_CHANNEL], product->b_k_stride}};
  for (int d = 0; d < WINDOW_AXES; d++) {
    shape[3 + d] = phase->axes[d].taps;
    from.stride[3 + d] = phase->axes[d].w_step * window->axes[d].w_stride;
    from.start +=
        phase->axes[d].first_tap * window->axes[d].w_stride * (int64_t)dtype_size(from.dtype);
  }
  Operand to = {.data = library->scratch, .dtype = library->plan->dtype};
  bool is_dense = from.dtype == to.dtype;
  for (int64_t d = RANK - 1, stride = 1; d >= 0; stride *= shape[d--]) {
    to.stride[d] = stride;
    is_dense &= shape[d] == 1 || from.stride[d] == stride;
  }
  *weights = is_dense ? from.data : to.data;
  if (is_dense) return STATUS_OK;
  Step copy;
  step_init_copy(&copy, RANK, shape, &from, &to);
  return library->products.map(&library->products, &copy);
}

static Unfolding unfolding_of(const Step *piece, const Phase *phase, char *matrix) {
  const Product *product = &piece->product;
  Unfolding unfolding = {.from = product->a.data,
                         .to = matrix,
                         .rows = product->window.groups * phase->k,
                         .columns =
                             product_of(phase->shape, CONV_RANK) / phase->shape[CONV_CHANNEL],
                         .images = piece->shape[CONV_IMAGE],
                         .image_stride = product->a.stride[CONV_IMAGE],
                         .channel_stride = product->a_k_stride};
  unfolding.pitch = pitch_for(unfolding.columns);
  for (int d = 0; d < WINDOW_AXES; d++) {
    const WindowAxis *input = &product->window.axes[d];
    const WindowPhase *axis = &phase->axes[d];
    unfolding.axes[d] = (UnfoldedAxis){input->size, input->x_stride, axis->count,   axis->start,
                                       axis->step,  axis->taps,      axis->tap_step};
  }
  return unfolding;
}

// `sums` has a dense row for each channel.
static Status multiply_phase(ConvLibrary *library, const Step *piece, const Phase *phase,
                             const Operand *sums) {
  int64_t groups = piece->product.window.groups;
  WindowProduct product = {
      .windows = unfolding_of(piece, phase, library->scratch + library->plan->weight_bytes),
      .dtype = piece->product.a.dtype,
      .groups = groups,
      .outputs = piece->shape[CONV_CHANNEL] / groups,
      .terms = phase->k,
      .sums = *sums,
      .precision = piece->product.precision};
  TRY(gather_weights(library, piece, phase, &product.weights));
  return library->multiply(library, &product);
}

static Status sum_phase(ConvLibrary *library, const Step *piece, const Phase *phase,
                        const Operand *sums) {
  Operand target = *sums;
  bool is_in_place = true;
  Operand dense = rows_of_channels(phase->shape, sums->dtype);
  for (int d = 0; d < WINDOW_AXES; d++) {
    int64_t *stride = &target.stride[CONV_FIRST_AXIS + d];
    target.start += phase->axes[d].first * *stride * sum_size(piece);
    *stride *= window_phases(&piece->product.window, d);
  }
  // Only the outermost dimension that a piece has is ever cut short, so without phases this holds.
  for (int d = 0; d < CONV_RANK; d++)
    is_in_place &= d == CONV_CHANNEL || phase->shape[d] == 1 || target.stride[d] == dense.stride[d];
  if (phase->k && is_in_place) return multiply_phase(library, piece, phase, &target);

  Step step;
  if (phase->k) {
    dense.data = library->scratch + library->plan->weight_bytes + library->plan->column_bytes;
    TRY(multiply_phase(library, piece, phase, &dense));
    step_init_copy(&step, CONV_RANK, phase->shape, &dense, &target);
  } else {
    step_init_zeros(&step, CONV_RANK, phase->shape, &target);
  }
  return library->products.map(&library->products, &step);
}

static Status sum_piece(ProductLibrary *products, const Step *piece, const Operand *sums) {
  int64_t phases[WINDOW_AXES];
  for (int d = 0; d < WINDOW_AXES; d++)
    phases[d] =
        min_i64(window_phases(&piece->product.window, d), piece->shape[CONV_FIRST_AXIS + d]);
  for (int64_t i = 0; i < product_of(phases, WINDOW_AXES); i++) {
    Phase phase;
    phase_init(&phase, piece,
               (int64_t[]){i / phases[2] / phases[1], i / phases[2] % phases[1], i % phases[2]});
    TRY(sum_phase((ConvLibrary *)products, piece, &phase, sums));
  }
  return STATUS_OK;
}

Status conv_pieces_run(const ConvPieces *plan, const Step *step, char *scratch,
                       ConvLibrary *library) {
  library->products.multiply = sum_piece;
  library->plan = plan;
  library->scratch = scratch;
  char *sums = scratch + plan->weight_bytes + plan->column_bytes + plan->phase_bytes;
  return pieces_run(&plan->pieces, step, sums, &library->products);
}
