// Runs a transposed layer as one step of tiles for each of its phases along the depth. A tile with
// fewer phases has room for more channels. Along the other axes that was no faster, as the steps
// then take turns at short runs of the output.
#include <math.h>

#include "core/inner.h"
#include "cuda/conv/routes.h"
#include "cuda/conv/tile_plan.h"

// A smaller layer would not repay the further launches, nor the time to plan them.
enum { DEPTH = 0, FEWEST_OUTPUTS = 1 << 22 };

static int64_t phase_count(const Step *step) { return window_phases(&step->product.window, DEPTH); }

// Returns false if the phase has no outputs or no taps.
static bool cut_phase(Step *piece, const Step *step, int64_t number) {
  WindowPhase phase = window_phase(&step->product.window, DEPTH, step->shape[CONV_DEPTH], number);
  if (phase.count < 1 || !phase.taps) return false;
  step_cut(piece, step, (int64_t[CONV_RANK]){[CONV_DEPTH] = number}, step->shape);
  piece->shape[CONV_DEPTH] = phase.count;
  for (int i = 0; i < step->program.operand_count; i++)
    piece->operands[i].stride[CONV_DEPTH] *= phase.count > 1 ? phase_count(step) : 0;
  Product *product = &piece->product;
  int64_t skipped = window_keep_phase(&product->window, DEPTH, &phase);
  product->b.data += skipped * (int64_t)dtype_size(product->b.dtype);
  product->engine = ENGINE_TILES;
  return true;
}

static bool fits_one_tile(const Step *step) {
  const Window *window = &step->product.window;
  int64_t sums = step->shape[CONV_CHANNEL] / window->groups; // of a pixel
  for (int axis = 0; axis < WINDOW_AXES; axis++)
    sums *= min_i64(window_phases(window, axis), MAX_PHASES);
  return sums * ROW_BLOCK <= (int64_t)MOST_SUMS * WARPGROUP;
}

static double estimate(const Step *step, const GpuTraits *traits) {
  if (phase_count(step) == 1 || phase_count(step) > MAX_AXIS_PHASES ||
      product_of(step->shape, CONV_RANK) < FEWEST_OUTPUTS || fits_one_tile(step) ||
      (step_has_boxes(step) && step->box[CONV_DEPTH] > 1))
    return INFINITY;
  double total = 0;
  for (int64_t i = 0; i < phase_count(step) && total < INFINITY; i++) {
    Step piece;
    total += cut_phase(&piece, step, i) ? CONV_TILES.estimate(&piece, traits) : INFINITY;
  }
  return total;
}

static Status convolve_phases(InnerSteps *inner, const Step *step, char *scratch) {
  for (int64_t i = 0; i < phase_count(step); i++) {
    Step piece;
    if (cut_phase(&piece, step, i)) TRY(inner_step(inner, &piece, scratch));
  }
  return STATUS_OK;
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  const Step *step = preparation->prepared->command.step;
  TRY(preparation_add_state(preparation, sizeof(ConvState)));
  InnerSteps inner = inner_preparation(&gpu->device, preparation);
  TRY(convolve_phases(&inner, step, SCRATCH_STAND_IN));
  preparation->prepared->scratch_bytes = inner.scratch_bytes;
  DESCRIBE(preparation, ", for %d phases in turn", (int)phase_count(step));
  return STATUS_OK;
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  return convolve_phases(&(InnerSteps){.device = &gpu->device}, dispatch_step(dispatch),
                         dispatch->scratch);
}

const ConvRoute CONV_PHASES = {ENGINE_TILES, estimate, {.prepare = prepare, .run = run}};
