// Chooses a convolution's route.
#include <math.h>
#include <stdlib.h>

#include "core/inner.h"
#include "cuda/conv/routes.h"

static const ConvRoute *const ROUTES[] = {
    &CONV_CUBLAS, &CONV_DIRECT, &CONV_STATIONARY, &CONV_TILES, &CONV_PHASES,
};

// The fastest of the routes that the step's engine names, or of all if none of those can take it.
// Those in the set `refused` are passed over. Returns its place, or -1; and its estimate.
static int choose(const Step *step, const GpuTraits *traits, unsigned refused, double *least) {
  int best = -1;
  *least = INFINITY;
  for (int takes_any = 0; takes_any < 2 && best < 0; takes_any++) {
    for (int i = 0; i < COUNT_OF(ROUTES); i++) {
      if (refused >> i & 1 || !(takes_any || ROUTES[i]->engine == step->product.engine)) continue;
      double microseconds = ROUTES[i]->estimate(step, traits);
      if (microseconds < *least) *least = microseconds, best = i;
    }
  }
  return best;
}

const ConvRoute *conv_fastest_route(const Step *step, const GpuTraits *traits,
                                    double *microseconds) {
  int best = choose(step, traits, 0, microseconds);
  return best < 0 ? NULL : ROUTES[best];
}

// No kernel reads an operand that channels share, so each is first copied for every channel.
static Status spread_and_convolve(InnerSteps *inner, const Step *step, char *scratch) {
  Step plain = *step, copy;
  int64_t channels = step->shape[CONV_CHANNEL], shared = step->product.shared_channels;
  for (uint64_t left = step->product.shared_operands; left; left &= left - 1) {
    Operand *operand = &plain.operands[__builtin_ctzll(left)];
    int64_t images = operand->stride[CONV_IMAGE] ? step->shape[CONV_IMAGE] : 1;
    Operand spread = {.data = scratch, operand->dtype, {images > 1 ? channels : 0, shared, 1}};
    step_init_copy(&copy, 3, (int64_t[]){images, channels / shared, shared}, operand, &spread);
    scratch += round_up(images * channels * (int64_t)dtype_size(spread.dtype), STORAGE_ALIGNMENT);
    TRY(inner_step(inner, &copy, scratch));
    *operand = (Operand){.data = spread.data, spread.dtype, {spread.stride[CONV_IMAGE], 1}};
  }
  plain.product.shared_operands = 0, plain.product.shared_channels = 0;
  return inner_step(inner, &plain, scratch);
}

// Short of scratch memory, it goes on to the next route.
static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  if (prepared->command.step->product.shared_operands) {
    InnerSteps inner = inner_preparation(&gpu->device, preparation);
    TRY(spread_and_convolve(&inner, prepared->command.step, SCRATCH_STAND_IN));
    prepared->scratch_bytes = inner.scratch_bytes;
    return STATUS_OK;
  }
  unsigned refused = 0;
  double microseconds;
  for (int i; (i = choose(prepared->command.step, &gpu->traits, refused, &microseconds)) >= 0;
       refused |= 1U << i) {
    free(prepared->state);
    prepared->state = NULL;
    prepared->scratch_bytes = 0;
    TRY(ROUTES[i]->primitive.prepare(gpu, preparation));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the route has added its state
    ((ConvState *)prepared->state)->route = ROUTES[i];
    if (prepared->scratch_bytes <= preparation->scratch_limit) break;
  }
  return prepared->state ? STATUS_OK
                         : FAIL(STATUS_INVALID, "internal error: no kernel takes this convolution");
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const ConvState *state = dispatch->prepared->state;
  if (!state)
    return spread_and_convolve(&(InnerSteps){.device = &gpu->device}, dispatch_step(dispatch),
                               dispatch->scratch);
  return state->route->primitive.run(gpu, dispatch);
}

const GpuPrimitive gpu_conv = {.prepare = prepare, .run = run, .takes_boxes = conv_takes_boxes};
