// Normal values, from cuRAND.
#include "core/toolkit.h"
#include "cuda/abi/curand.h"
#include "cuda/primitives.h"

#define POINTER(...) LIBRARY_FUNCTION(curandStatus_t, __VA_ARGS__)
static struct { CURAND_FUNCTIONS(POINTER) } curand;

static Status locate_curand(char file[PATH_MAX]) {
  const Toolkit *toolkit;
  TRY(toolkit_find(&toolkit));
  toolkit_locate(toolkit, "libcurand.so.10", file);
  return STATUS_OK;
}

#define SYMBOL(...) LIBRARY_VERSIONED_SYMBOL(curand, __VA_ARGS__)
static const LibrarySymbol SYMBOLS[] = {CURAND_FUNCTIONS(SYMBOL)};
Library curand_library = {.locate = locate_curand,
                          .remedy = TOOLKIT_REMEDY,
                          .symbols = SYMBOLS,
                          .symbol_count = COUNT_OF(SYMBOLS)};

static Status curand_status(curandStatus_t result, const char *function) {
  if (result == CURAND_STATUS_SUCCESS) return STATUS_OK;
  char cause[32];
  text_print(cause, sizeof cause, "cuRAND's status %d", result);
  return library_failure(function, cause, result == CURAND_STATUS_ALLOCATION_FAILED);
}
#define CURAND(function, ...) curand_status(curand.function(__VA_ARGS__), #function)

static Status generate(Gpu *gpu, const Draw *draw) {
  if (draw->dtype == DTYPE_F64)
    return CURAND(curandGenerateNormalDouble, gpu->curand, draw->data, (size_t)draw->count, 0, 1);
  return CURAND(curandGenerateNormal, gpu->curand, draw->data, (size_t)draw->count, 0, 1);
}

// After a move, cuRAND sets its state up anew, which fails while any stream is being captured.
static Status move_and_generate(Gpu *gpu, const Draw *draw) {
  // Only this order of values is promised to be the same in every release and on every GPU.
  TRY(CURAND(curandSetGeneratorOrdering, gpu->curand, CURAND_ORDERING_PSEUDO_LEGACY));
  TRY(CURAND(curandSetPseudoRandomGeneratorSeed, gpu->curand, draw->seed));
  TRY(CURAND(curandSetGeneratorOffset, gpu->curand, 4 * draw->first_group));
  captures_exclude();
  Status status = generate(gpu, draw);
  captures_allow();
  return status;
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  (void)preparation;
  if (gpu->curand) return STATUS_OK;
  TRY(library_load(&curand_library));
  return CURAND(curandCreateGenerator, &gpu->curand, CURAND_RNG_PSEUDO_PHILOX4_32_10);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const Draw wanted = dispatch_draw(dispatch), *draw = &wanted;
  TRY(CURAND(curandSetStream, gpu->curand, gpu->stream));
  Draw *next = &gpu->next_draw;
  bool follows_on = next->count && next->seed == draw->seed &&
                    next->first_group == draw->first_group && draw->dtype == DTYPE_F32;
  next->count = 0;
  TRY((follows_on ? generate : move_and_generate)(gpu, draw));
  if (draw->dtype == DTYPE_F64) return STATUS_OK;
  *next = *draw;
  next->first_group += draw_groups(draw->dtype, draw->count);
  return STATUS_OK;
}

const GpuPrimitive gpu_normal = {.prepare = prepare, .run = run};

void curand_close(Gpu *gpu) {
  if (gpu->curand) curand.curandDestroyGenerator(gpu->curand);
}
