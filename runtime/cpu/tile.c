#include "cpu/tile.h"

#include <stdlib.h>

#include "cpu/loops.h"

enum { LEAST_RUN = 32 }; // in elements, however wide

// Evens the tiles out, so that the last is not a sliver, and keeps them to whole vectors.
static void set_extent(Tiling *tiling, int d, int64_t wanted) {
  const int64_t size = tiling->step->shape[d];
  if (wanted <= tiling->extent[d]) return;
  int64_t extent = size, tiles = 1;
  if (wanted < size) {
    extent = divide_up(size, divide_up(size, wanted));
    if (extent >= LANES) extent = min_i64(round_up(extent, LANES), size);
    extent = max_i64(extent, tiling->extent[d]);
    tiles = divide_up(size, extent);
  }
  tiling->extent[d] = extent;
  tiling->tiles[d] = tiles;
  tiling->volume = product_of(tiling->extent, tiling->step->rank);
}

void tiles_init(Tiling *tiling, const Step *step, int first) {
  tiling->step = step;
  tiling->volume = 1;
  for (int d = 0; d < step->rank; d++) {
    tiling->order[d] = first + d < step->rank ? first + d : first + d - step->rank;
    tiling->extent[d] = 1;
    tiling->tiles[d] = step->shape[d];
  }
}

void tiling_put_innermost(Tiling *tiling, int d) {
  const int last = tiling->step->rank - 1;
  int i = 0;
  while (tiling->order[i] != d) i++;
  for (; i < last; i++) tiling->order[i] = tiling->order[i + 1];
  tiling->order[last] = d;
}

int fastest_dimension(const Step *step, const Operand *operand, unsigned skipped) {
  int fastest = -1;
  for (int d = 0; d < step->rank; d++) {
    if (skipped >> d & 1 || !operand->stride[d] || step->shape[d] == 1) continue;
    if (fastest < 0 || llabs(operand->stride[d]) <= llabs(operand->stride[fastest])) fastest = d;
  }
  return fastest;
}

static void cover_run(Tiling *tiling, const Operand *operand, int64_t length) {
  const Step *step = tiling->step;
  for (unsigned covered = 0; length > 1;) {
    const int d = fastest_dimension(step, operand, covered);
    if (d < 0) return;
    set_extent(tiling, d, length);
    if (step->shape[d] >= length) return;
    length = divide_up(length, step->shape[d]);
    covered |= 1U << d;
  }
}

void tiling_cover_runs(Tiling *tiling, int64_t bytes, int64_t most) {
  const Step *step = tiling->step;
  const Program *program = &step->program;
  const int innermost = tiling->order[step->rank - 1];
  const Tiling before = *tiling;
  for (int halvings = 0; bytes >> halvings > 1; halvings++) {
    for (const Instruction *at = program->code; at < program->code + program->length; at++) {
      if (at->op != OP_LOAD && at->op != OP_STORE) continue;
      const Operand *operand = &step->operands[at->slot];
      const int64_t length = max_i64(bytes / (int64_t)dtype_size(operand->dtype), LEAST_RUN);
      if (!at->per_row && operand->stride[innermost])
        cover_run(tiling, operand, length >> halvings);
    }
    if (tiling->volume <= most) return;
    *tiling = before;
  }
}

void tiling_fill(Tiling *tiling, int first, int end, int64_t volume) {
  for (int i = tiling->step->rank - 1; i >= 0 && tiling->volume < volume; i--) {
    const int d = tiling->order[i];
    if (d < first || d >= end) continue;
    set_extent(tiling, d, volume * tiling->extent[d] / tiling->volume);
    if (tiling->tiles[d] > 1) return;
  }
}

bool tiling_strides_evenly(const Tiling *tiling, const Operand *operand, int first, int end,
                           int64_t *stride) {
  int64_t count = 1;
  bool ragged = false; // the tiles at the far edge of an inner dimension leave gaps
  for (int i = tiling->step->rank - 1; i >= 0; i--) {
    const int d = tiling->order[i];
    if (d < first || d >= end || tiling->extent[d] == 1) continue;
    if (count == 1) *stride = operand->stride[d];
    if (ragged || operand->stride[d] != *stride * count) return false;
    ragged = tiling->tiles[d] > 1;
    count *= tiling->extent[d];
  }
  return true;
}

void tile_seek(Tile *tile, const Tiling *tiling, int first, int end, int64_t index) {
  for (int d = end - 1; d >= first; d--) {
    int64_t place = index;
    if (index < tiling->tiles[d]) {
      index = 0;
    } else {
      place = index % tiling->tiles[d];
      index /= tiling->tiles[d];
    }
    tile->origin[d] = place * tiling->extent[d];
    tile->extent[d] = min_i64(tiling->extent[d], tiling->step->shape[d] - tile->origin[d]);
  }
}

void tile_flatten(Tile *tile, const Tiling *tiling, int first) {
  for (int d = first; d < tiling->step->rank; d++) {
    tile->origin[d] = 0;
    tile->extent[d] = 1;
  }
}

void tile_pack(Tile *tile, const Tiling *tiling) {
  tile->rank = 0;
  tile->count = 1;
  for (int i = tiling->step->rank - 1; i >= 0; i--) {
    const int d = tiling->order[i];
    tile->packed[d] = tile->count;
    tile->count *= tile->extent[d];
    if (tile->extent[d] > 1) tile->dimension[tile->rank++] = d;
  }
}
