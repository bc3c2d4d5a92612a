// Matmuls through BLAS. What it cannot address or compute with is staged through scratch memory, a
// block at a time, and the epilogue follows each block as a map.
#include "cpu/blas.h"
#include "cpu/state.h"
#include "cpu/tile_io.h"

enum {
  BLOCK_SIDE = 2048,
  BLOCK_ELEMENTS = BLOCK_SIDE * BLOCK_SIDE, // of each staged matrix, at most
};

typedef struct {
  Cpu *cpu;
  const Step *step;
  DType dtype; // of the computation
  int64_t m, n, k;
  int64_t block_m, block_n, block_k;
  const Operand *target;           // a store that can hold the product until its epilogue, if any
  char *staged_a, *staged_b, *sum; // NULL where there is no need
} Matmul;

// Which matrix of the batch, and which part of it.
typedef struct {
  int64_t batch, row, column, rows, columns;
} Block;

static int64_t block_offset(const Step *step, const Operand *operand, const Block *block) {
  const int row = step->rank - 2;
  return offset_of_index(block->batch, row, step->shape, operand->stride) +
         block->row * operand->stride[row] + block->column * operand->stride[row + 1];
}

static char *block_address(const Step *step, const Operand *operand, const Block *block,
                           int64_t further) {
  return operand->data +
         (block_offset(step, operand, block) + further) * (int64_t)dtype_size(operand->dtype);
}

static Matrix left_factor(const Step *step, const Block *block, int64_t first, int64_t count) {
  const Product *product = &step->product;
  return (Matrix){block_address(step, &product->a, block, first * product->a_k_stride), block->rows,
                  count, product->a.stride[step->rank - 2], product->a_k_stride};
}

static Matrix right_factor(const Step *step, const Block *block, int64_t first, int64_t count) {
  const Product *product = &step->product;
  return (Matrix){block_address(step, &product->b, block, first * product->b_k_stride), count,
                  block->columns, product->b_k_stride, product->b.stride[step->rank - 1]};
}

static Matrix result_in(const Step *step, const Operand *operand, const Block *block) {
  return (Matrix){block_address(step, operand, block, 0), block->rows, block->columns,
                  operand->stride[step->rank - 2], operand->stride[step->rank - 1]};
}

static bool is_loaded(const Step *step, const Operand *operand) {
  const Program *program = &step->program;
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    if (at->op == OP_LOAD && step->operands[at->slot].data == operand->data) return true;
  return false;
}

static const Operand *choose_target(const Matmul *matmul, const Block *whole) {
  const Step *step = matmul->step;
  for (const Instruction *at = &step->program.code[step->program.length - 1]; at->op == OP_STORE;
       at--) {
    const Operand *operand = &step->operands[at->slot];
    const Matrix result = result_in(step, operand, whole);
    if (operand->dtype == matmul->dtype && blas_accepts(&result) && !is_loaded(step, operand))
      return operand;
  }
  return NULL;
}

// Copies and widens a factor, keeping its denser dimension innermost.
static Matrix stage(const Matmul *matmul, Matrix matrix, char *scratch) {
  if (!scratch) return matrix;
  const bool by_rows = matrix.column_stride <= matrix.row_stride;
  const Matrix staged = {scratch, matrix.rows, matrix.columns, by_rows ? matrix.columns : 1,
                         by_rows ? 1 : matrix.rows};
  const Operand from = {.data = matrix.data,
                        .dtype = matmul->step->product.a.dtype,
                        .stride = {matrix.row_stride, matrix.column_stride}};
  const Operand to = {
      .data = scratch, .dtype = matmul->dtype, .stride = {staged.row_stride, staged.column_stride}};
  Step copy;
  step_init_copy(&copy, 2, (int64_t[]){matrix.rows, matrix.columns}, &from, &to);
  map_run(matmul->cpu, &copy);
  return staged;
}

static void run_epilogue(const Matmul *matmul, const Block *block, const Matrix *sum) {
  const Step *step = matmul->step;
  const int row = step->rank - 2;
  Step part = *step, epilogue;
  for (int d = 0; d < row; d++) part.shape[d] = 1;
  part.shape[row] = block->rows;
  part.shape[row + 1] = block->columns;
  for (int i = 0; i < step->program.length; i++) {
    const Instruction *at = &step->program.code[i];
    if (at->op == OP_POSITION)
      part.operands[at->slot].start += block_offset(step, &step->operands[at->slot], block);
    if (at->op == OP_LOAD || at->op == OP_STORE)
      part.operands[at->slot].data = block_address(step, &step->operands[at->slot], block, 0);
  }
  Operand product = {.data = sum->data, .dtype = matmul->dtype};
  product.stride[row] = sum->row_stride;
  product.stride[row + 1] = sum->column_stride;
  step_init_epilogue(&epilogue, &part, &product);
  map_run(matmul->cpu, &epilogue);
}

static void run_block(const Matmul *matmul, const Block *block) {
  const Step *step = matmul->step;
  const Matrix sum = matmul->target
                         ? result_in(step, matmul->target, block)
                         : (Matrix){matmul->sum, block->rows, block->columns, block->columns, 1};
  for (int64_t first = 0; first < matmul->k; first += matmul->block_k) {
    const int64_t count = min_i64(matmul->block_k, matmul->k - first);
    const Matrix a = stage(matmul, left_factor(step, block, first, count), matmul->staged_a);
    const Matrix b = stage(matmul, right_factor(step, block, first, count), matmul->staged_b);
    blas_multiply(matmul->dtype, &a, &b, &sum, first > 0);
  }
  if (!matmul->target || !step_bare_product_target(step)) run_epilogue(matmul, block, &sum);
}

// Shrinks a matrix to BLOCK_ELEMENTS, as near to a square as it allows.
static void limit_block(int64_t *first, int64_t *second) {
  int64_t *shorter = *first < *second ? first : second, *longer = shorter == first ? second : first;
  *shorter = min_i64(*shorter, BLOCK_SIDE);
  *longer = min_i64(*longer, BLOCK_ELEMENTS / *shorter);
}

// Chooses the blocks, and leaves `scratch` NULL if nothing has to be staged.
static Status prepare(Matmul *matmul, Storage **scratch) {
  const Step *step = matmul->step;
  const Block whole = {.rows = matmul->m, .columns = matmul->n};
  const Matrix a = left_factor(step, &whole, 0, matmul->k);
  const Matrix b = right_factor(step, &whole, 0, matmul->k);
  const bool widens = step->product.a.dtype != matmul->dtype;
  const bool stages_a = widens || !blas_accepts(&a), stages_b = widens || !blas_accepts(&b);
  matmul->target = choose_target(matmul, &whole);
  matmul->block_m = matmul->m, matmul->block_n = matmul->n, matmul->block_k = matmul->k;
  if (!matmul->target) limit_block(&matmul->block_m, &matmul->block_n);
  if (stages_a) limit_block(&matmul->block_m, &matmul->block_k);
  if (stages_b) limit_block(&matmul->block_n, &matmul->block_k);

  const int64_t size = (int64_t)dtype_size(matmul->dtype);
  const int64_t bytes[] = {
      stages_a ? round_up(matmul->block_m * matmul->block_k * size, CACHE_LINE) : 0,
      stages_b ? round_up(matmul->block_n * matmul->block_k * size, CACHE_LINE) : 0,
      matmul->target ? 0 : matmul->block_m * matmul->block_n * size,
  };
  const int64_t total = bytes[0] + bytes[1] + bytes[2];
  if (!total) return STATUS_OK;
  TRY(storage_allocate(&matmul->cpu->device, (size_t)total, scratch));
  char *data = (*scratch)->data;
  matmul->staged_a = stages_a ? data : NULL;
  matmul->staged_b = stages_b ? data + bytes[0] : NULL;
  matmul->sum = data + bytes[0] + bytes[1];
  return STATUS_OK;
}

Status matmul_run(Cpu *cpu, const Step *step) {
  TRY(blas_load(cpu->requested_threads));
  Matmul matmul = {.cpu = cpu,
                   .step = step,
                   .dtype = dtype_compute(step->product.a.dtype),
                   .m = step->shape[step->rank - 2],
                   .n = step->shape[step->rank - 1],
                   .k = step->product.k};
  Storage *scratch = NULL;
  TRY(prepare(&matmul, &scratch));
  Block block;
  for (block.batch = 0; block.batch < product_of(step->shape, step->rank - 2); block.batch++) {
    for (block.row = 0; block.row < matmul.m; block.row += matmul.block_m) {
      block.rows = min_i64(matmul.block_m, matmul.m - block.row);
      for (block.column = 0; block.column < matmul.n; block.column += matmul.block_n) {
        block.columns = min_i64(matmul.block_n, matmul.n - block.column);
        run_block(&matmul, &block);
      }
    }
  }
  if (scratch) storage_release(scratch);
  return STATUS_OK;
}
