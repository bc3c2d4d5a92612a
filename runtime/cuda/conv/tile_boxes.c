// How a step's operands and boxes lie across a convolution's tiles.
#include "cuda/conv/epilogue.h"

// What a warp holds in registers, and so runs its program on only once.
enum { HELD_POINTS = 512 };

int conv_epilogue_lane_dimension(const Step *step) {
  const Program *program = &step->program;
  const Instruction *store = &program->code[program->length - 1];
  while (store->per_row && store[-1].op == OP_STORE) store--;
  const int64_t *stride = step->operands[store->slot].stride;
  bool channels_last = stride[CONV_CHANNEL] && stride[CONV_CHANNEL] < stride[CONV_WIDTH];
  return channels_last && !store->per_row ? CONV_CHANNEL : CONV_WIDTH;
}

int64_t conv_epilogue_bytes(const Step *step) {
  int64_t total = 0;
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++) {
    if (at->op != OP_LOAD && at->op != OP_STORE) continue;
    const Operand *operand = &step->operands[at->slot];
    int64_t bytes = (int64_t)dtype_size(operand->dtype);
    for (int d = 0; d < CONV_RANK; d++)
      if (operand->stride[d]) bytes *= at->per_row ? boxes_along(step, d) : step->shape[d];
    total += bytes;
  }
  return total;
}

bool operand_is_packed(const Operand *operand, int fast, int vector) {
  uint64_t size = dtype_size(operand->dtype), starts = (uintptr_t)operand->data;
  for (int d = 0; d < CONV_RANK; d++)
    if (d != fast) starts |= (uint64_t)operand->stride[d] * size;
  return operand->stride[fast] == 1 && starts % (uint64_t)min_i64(vector * (int64_t)size, 16) == 0;
}

bool conv_epilogue_stores_vectors(const Step *step, int fast, int vector) {
  const Program *program = &step->program;
  for (const Instruction *at = &program->code[program->length - 1]; at->op == OP_STORE; at--)
    if (!at->per_row && !operand_is_packed(&step->operands[at->slot], fast, vector)) return false;
  return true;
}

int conv_epilogue_cacheable(const Step *step, int most) {
  if (conv_epilogue_lane_dimension(step) == CONV_CHANNEL) return 0;
  int operands = 0;
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++) {
    if (at->op != OP_LOAD || __builtin_popcount(operands) == most) continue;
    const Operand *operand = &step->operands[at->slot];
    size_t size = dtype_size(operand->dtype);
    bool fits = (size == 2 || size == 4) && (!at->per_row || step->box[CONV_CHANNEL] == 1);
    for (int d = 0; d < CONV_RANK; d++) fits &= d == CONV_CHANNEL || !operand->stride[d];
    operands |= fits << at->slot;
  }
  return operands;
}

int tile_origin_unit(const Step *step, const StagedTile *tile, int d) {
  int64_t groups = step->product.window.groups;
  if (d != CONV_CHANNEL || groups == 1) return tile->size[d];
  int64_t outputs = step->shape[CONV_CHANNEL] / groups;
  bool holds_groups = !tile->in_one_group && tile->size[d] % outputs == 0;
  return holds_groups ? tile->size[d] : (int)greatest_common_divisor(tile->size[d], outputs);
}

// Whether each pass over a box would have to repeat slow work on the sums.
static bool repeats_heavy_work(const Program *program) {
  bool is_heavy = false;
  for (const Instruction *at = program->code; at < program->code + program->length; at++)
    is_heavy |= !at->tier && !at->per_row && OP_INFO[at->op].cost >= HEAVY_COST;
  return is_heavy && program->tiers > 1;
}

void cut_boxes(const Step *step, const StagedTile *tile, BoxParts *parts) {
  int64_t units[CONV_RANK];
  for (int d = 0; d < CONV_RANK; d++) units[d] = tile_origin_unit(step, tile, d);
  box_parts_for_tile(step, units, parts);
  if (tile->held_pixels || box_parts_are_whole(step, parts) || !repeats_heavy_work(&step->program))
    return;
  int64_t *extent = &parts->extent[CONV_CHANNEL];
  while (*extent % 2 == 0 && product_of(parts->extent, CONV_RANK) > HELD_POINTS) *extent /= 2;
  parts->count[CONV_CHANNEL] = divide_up(step->box[CONV_CHANNEL], *extent);
}
