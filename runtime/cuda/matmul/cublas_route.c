// Any product, on any GPU: cuBLAS, and then the program as a map step.
//
// It goes piece by piece when cuBLAS cannot take all the batch dimensions, or when the sums would
// need too much scratch memory.
#include "cuda/matmul/cublas.h"
#include "cuda/matmul/routes.h"

enum { WORKSPACE_BYTES = 32 << 20 };

typedef struct {
  Step step;    // with factors that cuBLAS can read
  Operand sums; // an output of the step, or else one piece's worth of scratch memory
  bool sums_are_scratch, needs_map;
  int64_t piece[STEP_MAX_RANK];
  Workspace workspace;
} Pieces;

static bool cublas_can_read(const Problem *problem, const Factor *factor) {
  int64_t pitch = factor_order(problem, factor).pitch;
  return pitch && pitch <= INT32_MAX;
}

static bool cublas_can_write(const Step *step, const Operand *target) {
  int64_t m = step->shape[step->rank - 2], n = step->shape[step->rank - 1];
  int64_t pitch = target->stride[step->rank - 2];
  return (n == 1 || target->stride[step->rank - 1] == 1) &&
         (m == 1 || (pitch >= n && pitch <= INT32_MAX));
}

// An output that can hold the sums until the map overwrites them, or NULL.
static const Operand *output_for_sums(const Step *step) {
  const Program *program = &step->program;
  int slot = program->code[program->length - 1].slot;
  const Operand *target = &step->operands[slot];
  DType dtype = step->product.a.dtype;
  if (!cublas_can_write(step, target)) return NULL;
  if (step_bare_product_target(step) && target->dtype == dtype) return target;
  for (int i = 0; i < program->operand_count; i++)
    if (i != slot && step->operands[i].data == target->data) return NULL;
  return target->dtype == dtype_compute(dtype) ? target : NULL;
}

// Takes n whole if it can, then m, then the last batch dimension. A dimension that has to be cut
// is cut evenly, and where that keeps the pieces aligned.
static void choose_piece(const Step *step, int64_t most_outputs, int64_t *piece) {
  int64_t outputs = 1;
  for (int d = step->rank - 1; d >= 0; d--) {
    int64_t size = step->shape[d];
    int64_t most = d < step->rank - 3 ? 1 : min_i64(most_outputs / outputs, 1 << 30);
    int64_t unit = most >= 256 ? 256 : 1, count = divide_up(size, most / unit * unit);
    piece[d] = size <= most ? size : round_up(divide_up(size, count), unit);
    outputs = size <= most ? outputs * size : most_outputs;
  }
}

static void move_operand(Operand *operand, bool is_position, const Step *step, const int64_t *at) {
  int64_t offset = 0;
  for (int d = 0; d < step->rank; d++) offset += at[d] * operand->stride[d];
  if (is_position)
    operand->start += offset;
  else
    operand->data += offset * (int64_t)dtype_size(operand->dtype);
}

// The piece that starts at coordinates `at`, and where its sums go.
static void cut_piece(const Pieces *pieces, const int64_t *at, Step *step, Operand *sums) {
  *step = pieces->step;
  *sums = pieces->sums;
  const Program *program = &step->program;
  for (const Instruction *i = program->code; i < program->code + program->length; i++)
    if (i->op == OP_LOAD || i->op == OP_STORE || i->op == OP_POSITION)
      move_operand(&step->operands[i->slot], i->op == OP_POSITION, step, at);
  move_operand(&step->product.a, false, step, at);
  move_operand(&step->product.b, false, step, at);
  if (!pieces->sums_are_scratch) move_operand(sums, false, step, at);
  for (int d = 0; d < step->rank; d++)
    step->shape[d] = min_i64(pieces->piece[d], step->shape[d] - at[d]);
}

static Status run_piece(Gpu *gpu, const Pieces *pieces, const int64_t *at) {
  Step step, map;
  Operand sums;
  Problem problem;
  cut_piece(pieces, at, &step, &sums);
  problem_init(&problem, &step);
  GPU_DESCRIBE(gpu, "%scuBLAS", gpu->description->kernel.length ? ", then " : "");
  TRY(cublas_multiply(gpu, &problem, &sums, pieces->workspace));
  if (!pieces->needs_map) return STATUS_OK;
  step_init_epilogue(&map, &step, &sums);
  return gpu_run_map(gpu, &map);
}

static bool next_piece(const Pieces *pieces, int64_t *at) {
  for (int d = pieces->step.rank - 1; d >= 0; d--) {
    at[d] += pieces->piece[d];
    if (at[d] < pieces->step.shape[d]) return true;
    at[d] = 0;
  }
  return false;
}

// One factor's way to cuBLAS: as it is, or through a copy of `bytes` bytes.
typedef struct {
  Factor factor;
  int64_t bytes;
  char *memory;
} Passage;

// Takes memory for a copy if one is needed, and points the step's operand at it.
static Status plan_passage(Gpu *gpu, const Problem *problem, int line_dim, Operand *operand,
                           int64_t *k_stride, Passage *passage) {
  if (cublas_can_read(problem, &passage->factor)) return STATUS_OK;
  Factor packed;
  passage->bytes = factor_packed(problem, &passage->factor, &packed);
  TRY(gpu_scratch(gpu, (size_t)passage->bytes, (void **)&passage->memory));
  operand->data = passage->memory;
  for (int d = 0; d < problem->batches.rank; d++) operand->stride[d] = packed.batch_stride[d];
  operand->stride[line_dim] = packed.line_stride;
  *k_stride = packed.k_stride;
  return STATUS_OK;
}

static Status place_sums(Gpu *gpu, const Problem *problem, int64_t most_bytes, Pieces *pieces) {
  const Step *step = problem->step;
  const Operand *output = output_for_sums(step);
  pieces->sums_are_scratch = !output;
  pieces->needs_map = !output || !step_bare_product_target(step);
  pieces->sums = output ? *output : (Operand){.dtype = dtype_compute(problem->dtype)};
  int64_t size = (int64_t)dtype_size(pieces->sums.dtype), elements = 1;
  choose_piece(step, output ? INT64_MAX : most_bytes / size, pieces->piece);
  if (output) return STATUS_OK;
  for (int d = step->rank - 1; d >= 0; d--) {
    pieces->sums.stride[d] = pieces->piece[d] > 1 ? elements : 0;
    elements *= pieces->piece[d];
  }
  return gpu_scratch(gpu, (size_t)(elements * size), (void **)&pieces->sums.data);
}

Status run_cublas(Gpu *gpu, const Problem *problem) {
  if (problem->k > INT32_MAX)
    return FAIL(STATUS_UNAVAILABLE, "cuBLAS cannot take an inner size of %lld",
                (long long)problem->k);
  if (!gpu->description) TRY(cublas_open(gpu));
  Pieces pieces = {.step = *problem->step};
  Product *product = &pieces.step.product;
  int rank = pieces.step.rank;
  Passage a = {.factor = problem->a}, b = {.factor = problem->b};
  TRY(plan_passage(gpu, problem, rank - 2, &product->a, &product->a_k_stride, &a));
  TRY(plan_passage(gpu, problem, rank - 1, &product->b, &product->b_k_stride, &b));
  int64_t uncopied = (a.bytes ? 0 : factor_bytes(problem, &a.factor)) +
                     (b.bytes ? 0 : factor_bytes(problem, &b.factor));
  TRY(place_sums(gpu, problem, uncopied + SPARE_SCRATCH_BYTES, &pieces));
  // cuBLAS can do without a workspace, which it uses for slices of a long k.
  if (problem->k > 64 && gpu_scratch(gpu, WORKSPACE_BYTES, &pieces.workspace.data) == STATUS_OK)
    pieces.workspace.bytes = WORKSPACE_BYTES;

  if (a.bytes) TRY(pack_factor(gpu, problem, &a.factor, a.memory));
  if (b.bytes) TRY(pack_factor(gpu, problem, &b.factor, b.memory));
  int64_t at[STEP_MAX_RANK] = {0};
  do TRY(run_piece(gpu, &pieces, at));
  while (!gpu->description && next_piece(&pieces, at));
  return STATUS_OK;
}
