// Random numbers, from cuRAND.
#include <curand.h>

#include "cuda/gpu.h"

// clang-format off
#define CURAND_FUNCTIONS(X) \
  X(curandCreateGenerator) \
  X(curandDestroyGenerator) \
  X(curandSetStream) \
  X(curandSetPseudoRandomGeneratorSeed) \
  X(curandSetGeneratorOffset) \
  X(curandGenerate) \
  X(curandGenerateUniform) \
  X(curandGenerateUniformDouble) \
  X(curandGenerateNormal) \
  X(curandGenerateNormalDouble)
// clang-format on

static struct { CURAND_FUNCTIONS(LIBRARY_POINTER) } curand;

#define SYMBOL(function) LIBRARY_SYMBOL(curand, function)
static const LibrarySymbol SYMBOLS[] = {CURAND_FUNCTIONS(SYMBOL)};
static Library library = {
    .file = "libcurand.so.10",
    .folder = CUDA_LIBRARY_FOLDER,
    .remedy = TOOLKIT_REMEDY,
    .symbols = SYMBOLS,
    .symbol_count = COUNT_OF(SYMBOLS),
};

static Status curand_status(curandStatus_t result, const char *function) {
  if (result == CURAND_STATUS_SUCCESS) return STATUS_OK;
  return FAIL(result == CURAND_STATUS_ALLOCATION_FAILED ? STATUS_NO_MEMORY : STATUS_DEVICE,
              "%s failed with status %d", function, result);
}
#define CURAND(function, ...) curand_status(curand.function(__VA_ARGS__), #function)

static Status generate(curandGenerator_t generator, const Draw *draw) {
  size_t count = (size_t)draw->count;
  bool is_double = draw->dtype == DTYPE_F64;
  if (draw->kind == DRAW_BITS) return CURAND(curandGenerate, generator, draw->data, 2 * count);
  if (draw->kind == DRAW_UNIFORM)
    return is_double ? CURAND(curandGenerateUniformDouble, generator, draw->data, count)
                     : CURAND(curandGenerateUniform, generator, draw->data, count);
  return is_double ? CURAND(curandGenerateNormalDouble, generator, draw->data, count, 0, 1)
                   : CURAND(curandGenerateNormal, generator, draw->data, count, 0, 1);
}

// cuRAND's range is (0, 1], and u - floor(u) takes it to [0, 1).
static Status wrap_ones_to_zero(Gpu *gpu, const Draw *draw) {
  Operand values = {.data = draw->data, .dtype = draw->dtype, .stride = {1}};
  Step step = {
      .program = {.kind = STEP_MAP,
                  .length = 4,
                  .operand_count = 2,
                  .code = {{.op = OP_LOAD, .dtype = draw->dtype},
                           {.op = OP_FLOOR, .dtype = draw->dtype, .in = {0}},
                           {.op = OP_SUB, .dtype = draw->dtype, .in = {0, 1}},
                           {.op = OP_STORE, .dtype = draw->dtype, .slot = 1, .in = {2}}}},
      .rank = 1,
      .shape = {draw->count},
      .operands = {values, values},
  };
  return gpu_run_step(gpu, &step);
}

Status gpu_draw(Gpu *gpu, const Draw *draw) {
  TRY(library_load(&library));
  if (!gpu->curand)
    TRY(CURAND(curandCreateGenerator, &gpu->curand, CURAND_RNG_PSEUDO_PHILOX4_32_10));
  TRY(CURAND(curandSetStream, gpu->curand, gpu->stream));
  TRY(CURAND(curandSetPseudoRandomGeneratorSeed, gpu->curand, draw->seed));
  TRY(CURAND(curandSetGeneratorOffset, gpu->curand, draw->offset));
  TRY(generate(gpu->curand, draw));
  return draw->kind == DRAW_UNIFORM ? wrap_ones_to_zero(gpu, draw) : STATUS_OK;
}

void curand_close(Gpu *gpu) {
  if (gpu->curand) curand.curandDestroyGenerator(gpu->curand);
}
