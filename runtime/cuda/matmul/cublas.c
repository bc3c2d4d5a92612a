#include "cuda/matmul/cublas.h"

#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

// The _internal functions are what the header's inline initialisers call.
#define CUBLAS_FUNCTIONS(X)                                                                        \
  X(cublasLtCreate)                                                                                \
  X(cublasLtDestroy)                                                                               \
  X(cublasLtGetStatusString)                                                                       \
  X(cublasLtMatmulDescInit_internal)                                                               \
  X(cublasLtMatmulDescSetAttribute)                                                                \
  X(cublasLtMatrixLayoutInit_internal)                                                             \
  X(cublasLtMatrixLayoutSetAttribute)                                                              \
  X(cublasLtMatmulPreferenceInit_internal)                                                         \
  X(cublasLtMatmulPreferenceSetAttribute)                                                          \
  X(cublasLtMatmulAlgoGetHeuristic)                                                                \
  X(cublasLtMatmul)

static struct { CUBLAS_FUNCTIONS(LIBRARY_POINTER) } lt;

#define SYMBOL(function) LIBRARY_SYMBOL(lt, function)
static const LibrarySymbol SYMBOLS[] = {CUBLAS_FUNCTIONS(SYMBOL)};
static Library library = {.file = "libcublasLt.so." CUDA_MAJOR,
                          .folder = CUDA_LIBRARY_FOLDER,
                          .remedy = TOOLKIT_REMEDY,
                          .symbols = SYMBOLS,
                          .symbol_count = COUNT_OF(SYMBOLS)};

static Status cublas_status(cublasStatus_t result, const char *function) {
  if (result == CUBLAS_STATUS_SUCCESS) return STATUS_OK;
  return FAIL(result == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_NO_MEMORY : STATUS_DEVICE, "%s: %s",
              function, lt.cublasLtGetStatusString(result));
}
#define CUBLAS(function, ...) cublas_status(lt.function(__VA_ARGS__), #function)
#define SET(kind, object, attribute, type, value)                                                  \
  CUBLAS(cublasLt##kind##SetAttribute, object, attribute, &(type){(type)(value)}, sizeof(type))

// cuBLAS is column-major, so it is given the transposed product: b first, then a.
typedef struct {
  Gemm gemm;
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  cublasLtMatmulHeuristicResult_t choice;
} Recipe;

struct Cublas {
  cublasLtHandle_t handle;
  Recipe recipes[64]; // by hash, since making one takes longer than a small product
};

static Status cublas_open(Gpu *gpu) {
  TRY(library_load(&library));
  Cublas *cublas = calloc(1, sizeof *cublas);
  if (!cublas) return FAIL_NO_HOST_MEMORY();
  Status status = CUBLAS(cublasLtCreate, &cublas->handle);
  if (status == STATUS_OK)
    gpu->cublas = cublas;
  else
    free(cublas);
  return status;
}

void cublas_close(Gpu *gpu) {
  if (!gpu->cublas) return;
  lt.cublasLtDestroy(gpu->cublas->handle);
  free(gpu->cublas);
  gpu->cublas = NULL;
}

static cudaDataType data_type(int64_t dtype) {
  static const cudaDataType TYPES[DTYPE_COUNT] = {[DTYPE_F16] = CUDA_R_16F,
                                                  [DTYPE_BF16] = CUDA_R_16BF,
                                                  [DTYPE_F32] = CUDA_R_32F,
                                                  [DTYPE_F64] = CUDA_R_64F};
  return TYPES[dtype];
}

static Status describe_matrix(cublasLtMatrixLayout_t layout, const Gemm *gemm,
                              const GemmMatrix *matrix, int64_t dtype, int64_t lines, int64_t k) {
  TRY(CUBLAS(cublasLtMatrixLayoutInit_internal, layout, sizeof *layout, data_type(dtype),
             matrix->along_k ? k : lines, matrix->along_k ? lines : k, matrix->pitch));
  TRY(SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, gemm->batch_count));
  return SET(MatrixLayout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
             matrix->batch_stride);
}

static Status describe_operation(cublasLtMatmulDesc_t operation, const Gemm *gemm) {
  cublasComputeType_t sums = gemm->dtype == DTYPE_F64 ? CUBLAS_COMPUTE_64F
                             : gemm->tf32             ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                      : CUBLAS_COMPUTE_32F;
  TRY(CUBLAS(cublasLtMatmulDescInit_internal, operation, sizeof *operation, sums,
             data_type(dtype_compute(gemm->dtype))));
  TRY(SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t,
          gemm->b.along_k ? CUBLAS_OP_T : CUBLAS_OP_N));
  return SET(MatmulDesc, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
             gemm->a.along_k ? CUBLAS_OP_N : CUBLAS_OP_T);
}

static Status describe_limits(cublasLtMatmulPreference_t limits, const Gemm *gemm) {
  TRY(CUBLAS(cublasLtMatmulPreferenceInit_internal, limits, sizeof *limits));
#define LIMIT(name, type, value)                                                                   \
  SET(MatmulPreference, limits, CUBLASLT_MATMUL_PREF_##name, type, value)
  TRY(LIMIT(MAX_WORKSPACE_BYTES, uint64_t, gemm->workspace_bytes));
  TRY(LIMIT(MIN_ALIGNMENT_A_BYTES, uint32_t, gemm->b.alignment));
  TRY(LIMIT(MIN_ALIGNMENT_B_BYTES, uint32_t, gemm->a.alignment));
  TRY(LIMIT(MIN_ALIGNMENT_C_BYTES, uint32_t, gemm->c.alignment));
  TRY(LIMIT(MIN_ALIGNMENT_D_BYTES, uint32_t, gemm->c.alignment));
  // The other schemes would sum slices of k in the output's 16 bits.
  return dtype_is_half(gemm->c_dtype)
             ? LIMIT(REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
             : STATUS_OK;
}

static Status find_recipe(Gpu *gpu, const Gemm *gemm, Recipe **found) {
  if (!gpu->cublas) TRY(cublas_open(gpu));
  Cublas *cublas = gpu->cublas;
  Recipe *recipe = &cublas->recipes[XXH3_64bits(gemm, sizeof *gemm) % COUNT_OF(cublas->recipes)];
  *found = recipe;
  if (memcmp(&recipe->gemm, gemm, sizeof *gemm) == 0) return STATUS_OK;

  recipe->gemm = (Gemm){0};
  cublasLtMatmulPreferenceOpaque_t limits;
  TRY(describe_limits(&limits, gemm));
  TRY(describe_operation(&recipe->operation, gemm));
  TRY(describe_matrix(&recipe->a, gemm, &gemm->a, gemm->dtype, gemm->m, gemm->k));
  TRY(describe_matrix(&recipe->b, gemm, &gemm->b, gemm->dtype, gemm->n, gemm->k));
  TRY(describe_matrix(&recipe->c, gemm, &gemm->c, gemm->c_dtype, gemm->n, gemm->m));
  int count = 0;
  cublasStatus_t result = lt.cublasLtMatmulAlgoGetHeuristic(
      cublas->handle, &recipe->operation, &recipe->b, &recipe->a, &recipe->c, &recipe->c, &limits,
      1, &recipe->choice, &count);
  if (result == CUBLAS_STATUS_NOT_SUPPORTED || (result == CUBLAS_STATUS_SUCCESS && count == 0))
    return FAIL(STATUS_UNAVAILABLE, "cuBLAS has no kernel for %lld x %lld x %lld in %s on this GPU",
                (long long)gemm->m, (long long)gemm->k, (long long)gemm->n,
                dtype_name(gemm->dtype));
  TRY(cublas_status(result, "cublasLtMatmulAlgoGetHeuristic"));
  recipe->gemm = *gemm;
  return STATUS_OK;
}

Status cublas_prepare(Gpu *gpu, const Gemm *gemm, size_t *workspace_bytes) {
  Recipe *recipe;
  TRY(find_recipe(gpu, gemm, &recipe));
  *workspace_bytes = recipe->choice.workspaceSize;
  return STATUS_OK;
}

Status cublas_multiply(Gpu *gpu, const Gemm *gemm, const void *a, const void *b, void *c,
                       void *workspace) {
  Recipe *recipe;
  TRY(find_recipe(gpu, gemm, &recipe));
  if (gpu->rehearsing) return STATUS_OK;
  Scalar one = gemm->dtype == DTYPE_F64 ? (Scalar){.f64 = 1} : (Scalar){.f32 = 1};
  Scalar zero = {.f64 = 0};
  return CUBLAS(cublasLtMatmul, gpu->cublas->handle, &recipe->operation, &one, b, &recipe->b, a,
                &recipe->a, &zero, c, &recipe->c, c, &recipe->c, &recipe->choice.algo, workspace,
                recipe->choice.workspaceSize, gpu->stream);
}
