// Chooses a convolution's route.
#include <math.h>
#include <stdlib.h>

#include "cuda/conv/routes.h"

static const ConvRoute *const ROUTES[] = {
    &CONV_CUBLAS,
};

// The route that the step's engine names, if that can take it, or else the fastest. Those in the
// set `refused` are passed over. Returns its place, or -1.
static int choose(const Step *step, const GpuTraits *traits, unsigned refused) {
  int best = -1;
  double least = INFINITY;
  for (int i = 0; i < COUNT_OF(ROUTES); i++) {
    double microseconds = refused >> i & 1 ? INFINITY : ROUTES[i]->estimate(step, traits);
    if (microseconds < INFINITY && ROUTES[i]->engine == step->product.engine) return i;
    if (microseconds < least) least = microseconds, best = i;
  }
  return best;
}

// Short of scratch memory, it goes on to the next route.
static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
  unsigned refused = 0;
  for (int i; (i = choose(prepared->command.step, &gpu->traits, refused)) >= 0;
       refused |= 1U << i) {
    free(prepared->state);
    prepared->state = NULL;
    prepared->scratch_bytes = 0;
    TRY(ROUTES[i]->primitive.prepare(gpu, preparation));
    ((ConvState *)prepared->state)->route = ROUTES[i];
    if (prepared->scratch_bytes <= preparation->scratch_limit) break;
  }
  return STATUS_OK;
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const ConvState *state = dispatch->prepared->state;
  return state->route->primitive.run(gpu, dispatch);
}

const GpuPrimitive gpu_conv = {.prepare = prepare, .run = run};
