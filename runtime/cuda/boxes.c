// Whether a GPU takes a step with boxes: in the product's own kernels, in pieces, or not at all.
#include "core/boxes.h"
#include "core/box_pieces.h"
#include "cuda/matmul/choice.h"
#include "cuda/primitives.h"

bool gpu_takes_boxes(const Device *device, const Step *step) {
  const GpuPrimitive *primitive = gpu_primitive_row(step->program.primitive);
  return primitive->takes_boxes && primitive->takes_boxes((const Gpu *)device, step);
}

static int64_t input_bytes(const Step *step) {
  if (step_has_window(step)) return conv_input_bytes(step);
  Problem problem;
  problem_init(&problem, step);
  return factor_bytes(&problem, &problem.a) + factor_bytes(&problem, &problem.b);
}

// Pieces are no quicker than a stored product, so they are only for saving memory.
int64_t gpu_piece_points(const Device *device, const Step *step) {
  (void)device;
  int64_t points = (input_bytes(step) + SPARE_SCRATCH_BYTES) /
                   (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
  bool saves_memory = !step_stores_points(step) && product_of(step->shape, step->rank) > points;
  return saves_memory || !step_has_boxes(step) ? points : 0;
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  return box_pieces_prepare(&gpu->device, preparation);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  return box_pieces_run(&gpu->device, dispatch);
}

const GpuPrimitive gpu_pieces = {.prepare = prepare, .run = run};
