#include "cuda/matmul/problem.h"

_Static_assert(MAX_BATCH_RANK == STEP_MAX_RANK - 2, "a factor has room for any step's batches");

static void factor_init(Factor *factor, const Step *step, const Operand *operand, int line_dim,
                        int64_t k_stride) {
  *factor = (Factor){.data = operand->data,
                     .lines = step->shape[line_dim],
                     .line_stride = operand->stride[line_dim],
                     .k_stride = k_stride};
  for (int d = 0; d < step->rank - 2; d++) factor->batch_stride[d] = operand->stride[d];
}

void problem_init(Problem *problem, const Step *step) {
  const Product *product = &step->product;
  problem->step = step;
  problem->dtype = product->a.dtype;
  problem->k = product->k;
  factor_init(&problem->a, step, &product->a, step->rank - 2, product->a_k_stride);
  factor_init(&problem->b, step, &product->b, step->rank - 1, product->b_k_stride);
  problem->batches = (Batches){.rank = step->rank - 2};
  for (int d = 0; d < step->rank - 2; d++) problem->batches.size[d] = step->shape[d];
  problem->batch_count = product_of(step->shape, step->rank - 2);
}

void problem_init_bare(Problem *bare, Step *room, const Problem *problem, char *sums,
                       int64_t pitch) {
  DType dtype = dtype_compute(problem->dtype);
  *room = *problem->step;
  room->program =
      (Program){.primitive = PRIMITIVE_MATMUL,
                .length = 2,
                .operand_count = 1,
                .code = {{.op = OP_PRODUCT, .dtype = dtype}, {.op = OP_STORE, .dtype = dtype}}};
  Operand *target = &room->operands[0];
  *target = (Operand){.data = sums, .dtype = dtype};
  int64_t stride = 1;
  for (int d = room->rank - 1; d >= 0; d--) {
    target->stride[d] = room->shape[d] > 1 ? stride : 0;
    stride *= d == room->rank - 1 ? pitch : room->shape[d];
  }
  *bare = *problem;
  bare->step = room;
}

static void swap_last_two(int64_t *values, int count) {
  int64_t last = values[count - 1];
  values[count - 1] = values[count - 2];
  values[count - 2] = last;
}

const Step *step_storing_by_rows(const Step *step, Step *room) {
  int rank = step->rank;
  const int64_t *stride = step->operands[step->program.code[step->program.length - 1].slot].stride;
  if (stride[rank - 2] != 1 || stride[rank - 1] <= 1) return step;

  *room = *step;
  Product *product = &room->product;
  product->a = step->product.b;
  product->b = step->product.a;
  product->a_k_stride = step->product.b_k_stride;
  product->b_k_stride = step->product.a_k_stride;
  swap_last_two(product->a.stride, rank);
  swap_last_two(product->b.stride, rank);
  swap_last_two(room->shape, rank);
  for (int i = 0; i < step->program.operand_count; i++)
    swap_last_two(room->operands[i].stride, rank);
  return room;
}

Batches factor_batches(const Problem *problem, const Factor *factor) {
  Batches batches = problem->batches;
  for (int d = 0; d < batches.rank; d++)
    if (!factor->batch_stride[d]) batches.size[d] = 1;
  return batches;
}

int64_t factor_matrices(const Problem *problem, const Factor *factor) {
  int64_t count = 1;
  for (int d = 0; d < problem->batches.rank; d++)
    if (factor->batch_stride[d]) count *= problem->batches.size[d];
  return count;
}

int64_t factor_bytes(const Problem *problem, const Factor *factor) {
  int64_t elements = factor_matrices(problem, factor) * factor->lines * problem->k;
  return elements * (int64_t)dtype_size(problem->dtype);
}

bool factor_is_k_major(const Problem *problem, const Factor *factor) {
  if (problem->k == 1) return factor->line_stride != 1;
  if (factor->lines == 1) return factor->k_stride <= 1;
  return factor->k_stride <= factor->line_stride;
}

Order factor_order(const Problem *problem, const Factor *factor) {
  bool k_major = factor_is_k_major(problem, factor);
  int64_t length = k_major ? problem->k : factor->lines;
  int64_t runs = k_major ? factor->lines : problem->k;
  int64_t step = k_major ? factor->k_stride : factor->line_stride;
  int64_t pitch = k_major ? factor->line_stride : factor->k_stride;
  if (runs == 1) pitch = round_up(length, 8);
  return (Order){k_major, (step == 1 || length == 1) && pitch >= length ? pitch : 0};
}

int64_t factor_batch_unit(const Problem *problem, const Factor *factor) {
  int64_t unit = 0;
  for (int d = 0; d < problem->batches.rank; d++)
    unit = greatest_common_divisor(unit, factor->batch_stride[d]);
  return unit;
}

int64_t factor_batch_span(const Problem *problem, const Factor *factor) {
  int64_t unit = factor_batch_unit(problem, factor), last = 0;
  for (int d = 0; d < problem->batches.rank; d++)
    last += (problem->batches.size[d] - 1) * factor->batch_stride[d];
  return unit ? last / unit + 1 : 1;
}

int factor_alignment(const Problem *problem, const Factor *factor) {
  uint64_t strides = (uint64_t)factor_order(problem, factor).pitch;
  for (int d = 0; d < problem->batches.rank; d++) strides |= (uint64_t)factor->batch_stride[d];
  return 1 << __builtin_ctzll((uintptr_t)factor->data | strides * dtype_size(problem->dtype) | 256);
}

int64_t factor_packed(const Problem *problem, const Factor *factor, Factor *packed) {
  bool k_major = factor_is_k_major(problem, factor);
  int64_t size = (int64_t)dtype_size(problem->dtype), length = k_major ? problem->k : factor->lines;
  // Whole cache lines are the fastest to read, and cost little where runs are long.
  int64_t pitch = round_up(length, (length >= 512 ? 128 : 16) / size);
  *packed = (Factor){
      .lines = factor->lines, .line_stride = k_major ? pitch : 1, .k_stride = k_major ? 1 : pitch};
  int64_t elements = pitch * (k_major ? factor->lines : problem->k);
  for (int d = problem->batches.rank - 1; d >= 0; d--) {
    if (!factor->batch_stride[d]) continue;
    packed->batch_stride[d] = elements;
    elements *= problem->batches.size[d];
  }
  return round_up(elements * size, STORAGE_ALIGNMENT);
}

static Operand factor_operand(const Problem *problem, const Factor *factor) {
  Operand operand = {.data = (char *)factor->data, .dtype = problem->dtype};
  int rank = problem->batches.rank;
  for (int d = 0; d < rank; d++) operand.stride[d] = factor->batch_stride[d];
  operand.stride[rank] = factor->line_stride;
  operand.stride[rank + 1] = factor->k_stride;
  return operand;
}

void step_init_factor_copy(Step *step, const Problem *problem, const Factor *from,
                           const Factor *to) {
  Batches batches = factor_batches(problem, from);
  int64_t shape[STEP_MAX_RANK];
  for (int d = 0; d < batches.rank; d++) shape[d] = batches.size[d];
  shape[batches.rank] = from->lines;
  shape[batches.rank + 1] = problem->k;
  Operand source = factor_operand(problem, from), target = factor_operand(problem, to);
  step_init_copy(step, batches.rank + 2, shape, &source, &target);
}
