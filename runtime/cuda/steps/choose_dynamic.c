// Lays a step over the kernels that serve every shape: see kernels/steps/dynamic_tile.cuh.
#include "cuda/steps/choice.h"

enum {
  COMMON_RANK = 5, // shapes are padded to this, so that nearly all share a kernel
  MOST_VECTOR = 8,
  MAP_ELEMENTS = 4, // at least, to a thread
  REDUCE_ELEMENTS = 8,
  HELD_BYTES = 160,     // what a thread of the largest block has registers for
  COLUMN_THREADS = 256, // to a block, if its columns are short
  SIDE = 8,             // rows side by side, whose f32 elements fill a sector
};

// Everything that is compiled in follows from the program alone.
static void start(Choice *choice, StepKernel kernel, const Step *step, const int *order) {
  choice_init(choice, kernel, step, order);
  step = choice_pad(choice, step->rank <= COMMON_RANK ? COMMON_RANK : STEP_MAX_RANK);

  Tiling *tiling = &choice->tiling;
  const Program *program = &step->program;
  int64_t widest = VECTOR_BYTES / MOST_VECTOR;
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (at->op != OP_LOAD && at->op != OP_STORE && at->op != OP_POSITION) continue;
    OperandUse *use = &tiling->uses[at->slot];
    if (use->role == ROLE_LOAD) use->role = ROLE_HELD;
    if (at->per_row)
      use->lanes = LANES_REPEATED;
    else if (at->op != OP_POSITION)
      widest = max_i64(widest, (int64_t)dtype_size(at->dtype));
  }
  int vector = VECTOR_BYTES / (int)widest;
  int elements = kernel == KERNEL_MAP_DYNAMIC ? MAP_ELEMENTS : REDUCE_ELEMENTS;
  tiling->outer.end = tiling->inner.first = (int16_t)(step->rank - 1);
  tiling->inner.end = (int16_t)step->rank;
  tiling->inner.vector = (int16_t)vector;
  tiling->inner.iterations = (int16_t)divide_up(elements, vector);
}

// The operands that can be moved by vectors, or none if a store cannot. Scattered loads meet again
// in the L1 cache, but scattered stores each go to the L2.
static unsigned packed_operands(const Step *step, const Tiling *tiling) {
  int vector = tiling->inner.vector;
  if (step->shape[step->rank - 1] % vector) return 0;
  unsigned packed = 0;
  for (int i = 0; i < tiling->operand_count; i++) {
    Role role = tiling->uses[i].role;
    if (role == ROLE_GATHER) return 0;
    if (lanes_along(step, &step->operands[i], role, &tiling->inner) == LANES_PACKED)
      packed |= 1U << i;
    else if (role == ROLE_STORE)
      return 0;
  }
  return packed;
}

static int64_t threads_to_hold_row(const Choice *choice) {
  return axis_tiles(choice->step, &choice->tiling.inner);
}

static void finish(Choice *choice, int64_t row_threads, int side, int64_t block_threads) {
  int64_t rows = round_up(axis_size(choice->step, &choice->tiling.outer), side);
  choice->dynamic.row_threads = (int)row_threads;
  choice->dynamic.reciprocal = reciprocal_of(row_threads);
  choice->dynamic.side_bits = __builtin_ctz((unsigned)side);
  choice->dynamic_threads = (int)block_threads;
  choice->blocks = divide_up(rows * row_threads, block_threads);
}

bool choose_dynamic_map(const Step *step, Choice *choice) {
  // A transposed load is read by whole sectors if neighbouring threads take neighbouring rows.
  int order[STEP_MAX_RANK], crossing = transposed_dimension(step), last = step->rank - 1;
  for (int d = 0; d <= last; d++) order[d] = d + (crossing >= 0 && d >= crossing && d < last);
  if (crossing >= 0) order[last - 1] = crossing;
  start(choice, KERNEL_MAP_DYNAMIC, step, order);
  if (choice->tiling.wide) return false;

  unsigned packed = choice->dynamic.packed = packed_operands(choice->step, &choice->tiling);
  int side = crossing < 0 ? 1 : power_of_two_for(step->shape[crossing], packed ? SIDE : SIDE / 2);
  finish(choice, threads_to_hold_row(choice), side, DYNAMIC_THREADS);
  return true;
}

static bool loads_fit_in_registers(const Tiling *tiling) {
  int64_t bytes = 0;
  for (const OperandUse *use = tiling->uses; use < tiling->uses + tiling->operand_count; use++)
    if (use->role == ROLE_HELD)
      bytes +=
          (int64_t)dtype_size(use->dtype) * (use->lanes == LANES_REPEATED ? 1 : REDUCE_ELEMENTS);
  return bytes <= HELD_BYTES;
}

bool choose_dynamic_reduce(const Step *step, const int *order, bool columns, Choice *choice) {
  if (step->reduced != 1) return false;
  start(choice, KERNEL_REDUCE_DYNAMIC, step, order);
  step = choice->step;
  if (choice->tiling.wide || !loads_fit_in_registers(&choice->tiling)) return false;

  int64_t row_threads = threads_to_hold_row(choice);
  int side = 1;
  if (columns) {
    int wanted = power_of_two_for(max_i64(COLUMN_THREADS / row_threads, SIDE), WARP_SIZE);
    side = power_of_two_for(step->shape[step->rank - 2], wanted);
  }
  // A row's threads are some lanes of a warp, or the same lanes of every warp in a block.
  int lanes = power_of_two_for(row_threads, WARP_SIZE / side);
  row_threads = round_up(row_threads, lanes);
  int64_t threads = row_threads * side;
  if (threads > DYNAMIC_MOST_THREADS) return false;

  choice->dynamic.packed = columns ? 0 : packed_operands(step, &choice->tiling);
  if (threads > WARP_SIZE)
    choice->shared_bytes =
        (int)threads / WARP_SIZE * side * MOST_PARTIAL_BYTES * step->program.reduction_count;
  finish(choice, row_threads, side, threads > WARP_SIZE ? threads : DYNAMIC_THREADS);
  return true;
}
