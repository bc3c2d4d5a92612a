// Chooses a convolution's route.
#include <math.h>
#include <stdlib.h>

#include "core/box_split.h"
#include "cuda/conv/routes.h"
#include "cuda/matmul/choice.h"

static const ConvRoute *const ROUTES[] = {
    &CONV_CUBLAS,
    &CONV_DIRECT,
    &CONV_TILES,
};

// The route that the step's engine names, if that can take it, or else the fastest. Those in the
// set `refused` are passed over. Returns its place, or -1; and the fastest's estimate.
static int choose(const Step *step, const GpuTraits *traits, unsigned refused, double *least) {
  int best = -1;
  *least = INFINITY;
  for (int i = 0; i < COUNT_OF(ROUTES); i++) {
    double microseconds = refused >> i & 1 ? INFINITY : ROUTES[i]->estimate(step, traits);
    if (microseconds < INFINITY && ROUTES[i]->engine == step->product.engine) return i;
    if (microseconds < *least) *least = microseconds, best = i;
  }
  return best;
}

// Short of scratch memory, it goes on to the next route.
static Status prepare(Gpu *gpu, const Preparation *preparation) {
  Prepared *prepared = preparation->prepared;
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
  return STATUS_OK;
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const ConvState *state = dispatch->prepared->state;
  return state->route->primitive.run(gpu, dispatch);
}

// What the step's program would add to the bare convolution, with its reductions in a later step.
static double reduction_microseconds(const Step *step) {
  static const double LAUNCH = 3, ADDITIONS_PER_MICROSECOND = 30e6;
  const Program *program = &step->program;
  int64_t points = product_of(step->shape, CONV_RANK), cost = 0;
  double pass = memory_microseconds(points * (int64_t)dtype_size(step->product.a.dtype));
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (op_is_elementwise(at->op) && !at->per_row && !at->phase) cost += OP_INFO[at->op].cost;
  double work = (double)(points * cost) / ADDITIONS_PER_MICROSECOND;
  if (!step_stores_points(step)) return LAUNCH + fmax(1.25 * pass, work);
  // Statistics alone save only a read, as a step that normalizes follows them either way.
  return LAUNCH + work + pass * (program_can_split(program) ? 1 : 2.5);
}

// Unless an engine is named, only if that beats storing the sums and reducing them apart.
static bool takes_boxes(const Gpu *gpu, const Step *step) {
  if (program_can_split(&step->program) && !boxes_can_split(step)) return false;
  double fused, apart;
  int route = choose(step, &gpu->traits, 0, &fused);
  if (route < 0) return false;
  if (step->product.engine != ENGINE_AUTO) return ROUTES[route]->engine == step->product.engine;
  Step bare;
  Operand sums = packed_operand(SCRATCH_STAND_IN, step->product.a.dtype, step);
  step_init_bare(&bare, step, &sums);
  choose(&bare, &gpu->traits, 0, &apart);
  return fused < apart + reduction_microseconds(step);
}

const GpuPrimitive gpu_conv = {.prepare = prepare, .run = run, .takes_boxes = takes_boxes};
