// Searches the input-stationary kernel's tiles for the fastest.
#include <math.h>
#include <stdlib.h>

#include "cuda/conv/stationary.h"
#include "cuda/matmul/choice.h"

enum {
  MOST_TERMS = 128,
  MOST_PIXELS = 8, // along an axis
  MOST_BAND = 16,
  MOST_SUMS = 128,
  MOST_SPAN = 512,           // of a window, with the inputs that it skips
  MOST_MULTIPLY_ADDS = 1400, // for a band, as they are unrolled
  MOST_HELD = 168,           // words of the window and the sums
  OTHER_REGISTERS = 40,
  MOST_WEIGHT_BYTES = 40 << 10,
  LEAST_MULTIPLY_ADDS = 1 << 26, // that repay a kernel for the shape
  WARP = 32,
};
_Static_assert((int)STATIONARY_OPERANDS == STEP_MAX_OPERANDS, "a plan has room for each");

static int widest_vector(const Step *step, const StationaryPlan *plan, const Instruction *at) {
  const Operand *operand = &step->operands[at->slot];
  if (operand->stride[CONV_WIDTH] != 1) return 0;
  if (at->op == OP_POSITION || (at->per_row && (plan->merges_warps || plan->box[CONV_WIDTH] > 1)))
    return 1;
  int64_t size = (int64_t)dtype_size(operand->dtype);
  int64_t lengths = 16 / size | plan->tile[CONV_WIDTH] | step->shape[CONV_WIDTH] |
                    (int64_t)((uintptr_t)operand->data % 16) / size;
  for (int d = 0; d < CONV_WIDTH; d++) lengths |= operand->stride[d];
  return (int)(lengths & -lengths);
}

void stationary_describe_operands(const Step *step, StationaryPlan *plan) {
  const Program *program = &step->program;
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (!is_access(at)) continue;
    StationaryOperand *use = &plan->operands[at->slot];
    *use = (StationaryOperand){at->op == OP_POSITION ? 1 : (int)dtype_size(at->dtype),
                               .per_row = at->per_row, .vector = widest_vector(step, plan, at)};
    for (int d = 0; d < CONV_RANK; d++) use->varies |= !!step->operands[at->slot].stride[d] << d;
  }
}

// The kernel has 32 bits for the offsets within a window or a group's weights, and for each
// stride of an operand but that between images.
static bool offsets_fit(const Step *step) {
  const Product *product = &step->product;
  double x = (double)product->a_k_stride * (double)product->k;
  double w = (double)product->b_k_stride * (double)product->k +
             (double)product->b.stride[CONV_CHANNEL] * (double)group_outputs(step);
  for (const WindowAxis *axis = product->window.axes; axis < product->window.axes + WINDOW_AXES;
       axis++) {
    x += (double)axis->x_stride * (double)min_i64(axis->size, MOST_SPAN);
    w += (double)axis->w_stride * (double)axis->taps;
  }
  for (int i = 0; i < step->program.operand_count; i++)
    for (int d = CONV_CHANNEL; d < CONV_RANK; d++)
      x = fmax(x,
               (double)step->operands[i].stride[d] * (double)dtype_size(step->operands[i].dtype));
  return x <= INT32_MAX && w <= INT32_MAX;
}

// Either a tile holds whole boxes, or they are images, and each warp takes a part of one.
static bool fit_boxes(const Step *step, StationaryChoice *choice, int64_t image_tiles) {
  StationaryPlan *plan = &choice->plan;
  bool holds = true, are_images = plan->group_lanes == 1;
  for (int d = 0; d < CONV_RANK; d++) {
    int64_t box = step_has_boxes(step) ? step->box[d] : 1;
    holds &= plan->tile[d] % box == 0;
    are_images &= d < CONV_FIRST_AXIS || box == step->shape[d];
    plan->box[d] = (int)greatest_common_divisor(plan->tile[d], box);
    choice->parts.extent[d] = d < CONV_FIRST_AXIS ? plan->box[d] : box;
    choice->parts.count[d] = box / choice->parts.extent[d];
  }
  plan->merges_warps = !holds;
  if (holds) return true;
  for (int d = CONV_FIRST_AXIS; d < CONV_RANK; d++) plan->box[d] = plan->tile[d];
  choice->parts.count[CONV_WIDTH] = divide_up(image_tiles, WARP);
  // A part saves up to a value for each reduction and two more.
  double saved = (double)choice->parts.count[CONV_WIDTH] * (double)step->shape[CONV_IMAGE] *
                 (double)step->shape[CONV_CHANNEL] / plan->box[CONV_CHANNEL] *
                 (step->program.reduction_count + 2) *
                 (double)dtype_size(dtype_compute(step->product.a.dtype));
  return are_images && saved <= (double)conv_input_bytes(step) / 2 + SPARE_SCRATCH_BYTES / 2.0 &&
         program_can_split(&step->program);
}

// Completes a choice whose plan has its pixels, its band and its group lanes.
static bool lay_out(const Step *step, StationaryChoice *choice) {
  StationaryPlan *plan = &choice->plan;
  int64_t tiles[WINDOW_AXES], span = plan->channels, points = 1;
  for (int i = 0; i < WINDOW_AXES; i++) {
    DirectAxis *axis = &plan->axes[i];
    direct_measure_axis(step, i, 1, axis);
    int d = CONV_FIRST_AXIS + i, size = plan->tile[d] = axis->pixels * axis->phases;
    plan->whole[d] = (int)((step->shape[d] - 1) % size + 1);
    tiles[i] = divide_up(step->shape[d], size);
    int64_t first = direct_patch_start(step, axis, i);
    int64_t end = first + (tiles[i] - 1) * axis->pixels * axis->step + axis->span;
    plan->checks[i] = first < 0 || end > step->product.window.axes[i].size;
    span *= axis->span, points *= size;
  }
  plan->whole[CONV_CHANNEL] = plan->tile[CONV_CHANNEL];
  int64_t image_tiles = product_of(tiles, WINDOW_AXES);
  if (span > MOST_SPAN || points * plan->tile[CONV_CHANNEL] > MOST_SUMS ||
      stationary_weights(plan) * stationary_pixels(plan) > MOST_MULTIPLY_ADDS ||
      !fit_boxes(step, choice, image_tiles))
    return false;
  if (plan->merges_warps) image_tiles = round_up(image_tiles, WARP);

  int64_t sum_size = (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
  int64_t held = (stationary_window_size(plan) + stationary_sums(plan)) * sum_size / 4;
  plan->band_pitch = (int)round_up(stationary_weights(plan), plan->group_lanes > 1 ? 1 : 4);
  // An odd pitch spreads the groups over the banks.
  int64_t pitch =
      group_outputs(step) / plan->tile[CONV_CHANNEL] * plan->band_pitch | (plan->group_lanes > 1);
  int64_t group_blocks = divide_up(step->product.window.groups, plan->group_lanes);
  double threads = (double)image_tiles * (double)step->shape[CONV_IMAGE];
  if (held > MOST_HELD || pitch * plan->group_lanes * sum_size > MOST_WEIGHT_BYTES ||
      threads * (double)group_blocks > CONV_LONGEST)
    return false;
  choice->shared_bytes = (int)(pitch * plan->group_lanes * sum_size);
  choice->blocks =
      divide_up((int64_t)threads, STATIONARY_THREADS / plan->group_lanes) * group_blocks;
  choice->blocks_per_sm =
      (int)min_i64(8, (1 << 16) / STATIONARY_THREADS / round_up(held + OTHER_REGISTERS, 8));
  choice->arguments = (StationaryArguments){direct_factors(step, plan->axes),
                                            radix_of(group_blocks),
                                            radix_of(image_tiles),
                                            radix_of(tiles[1]),
                                            radix_of(tiles[2]),
                                            (int)pitch};
  stationary_describe_operands(step, plan);
  return true;
}

static void search_pixels(const Step *step, const GpuTraits *traits, StationaryChoice *trial,
                          int axis, StationaryChoice *best) {
  if (axis == WINDOW_AXES) {
    if (!lay_out(step, trial)) return;
    trial->microseconds = stationary_microseconds(step, traits, trial);
    if (trial->microseconds < best->microseconds) *best = *trial;
    return;
  }
  DirectAxis *along = &trial->plan.axes[axis];
  int64_t enough = divide_up(step->shape[CONV_FIRST_AXIS + axis], along->phases);
  for (along->pixels = 1; along->pixels <= MOST_PIXELS && along->pixels < 2 * enough;
       along->pixels *= 2)
    search_pixels(step, traits, trial, axis + 1, best);
}

void choose_stationary(const Step *step, const GpuTraits *traits, StationaryChoice *choice) {
  const Product *product = &step->product;
  choice->microseconds = INFINITY;
  double work = (double)product_of(step->shape, CONV_RANK) * step_terms(step);
  if (step_terms(step) > MOST_TERMS || product->k > MOST_TERMS ||
      (work < LEAST_MULTIPLY_ADDS && !traits->always_specializes))
    return;
  StationaryChoice trial = {.plan = {.channels = (int)product->k,
                                     .tile = {1},
                                     .whole = {1},
                                     .is_dense = product->window.axes[2].x_stride == 1,
                                     .group_lanes = 1,
                                     .streams = conv_epilogue_streams(step)}};
  StationaryPlan *plan = &trial.plan;
  if (!direct_describe_axes(step, plan->axes) || !offsets_fit(step)) return;
  while (has_channels_last(step) && plan->group_lanes < min_i64(product->window.groups, WARP))
    plan->group_lanes *= 2;
  for (int band = 1; band <= MOST_BAND; band++) {
    plan->tile[CONV_CHANNEL] = band;
    if (group_outputs(step) % band == 0) search_pixels(step, traits, &trial, 0, choice);
  }
}
