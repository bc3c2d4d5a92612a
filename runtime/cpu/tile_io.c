#include "cpu/tile_io.h"

#include <string.h>

#include "cpu/processor.h"

typedef struct {
  int64_t extent, to, from;
} Axis;

// Lists the tile's dimensions, innermost first, merged where both sides allow.
static int merge_axes(Axis *axes, const Tile *tile, const int64_t *to, const int64_t *from) {
  int count = 0;
  for (int i = 0; i < tile->rank; i++) {
    const int d = tile->dimension[i];
    Axis *last = &axes[count ? count - 1 : 0];
    if (count && to[d] == last->to * last->extent && from[d] == last->from * last->extent)
      last->extent *= tile->extent[d];
    else
      axes[count++] = (Axis){tile->extent[d], to[d], from[d]};
  }
  return count;
}

static void swap_axes(Axis *first, Axis *second) {
  const Axis held = *first;
  *first = *second;
  *second = held;
}

// Brings to the front the axis that is densest in the target, and then the one that makes a
// transposition of the two, or else the longest.
static void choose_plane(Axis *axes, int count) {
  for (int i = 1; i < count; i++)
    if (axes[i].to < axes[0].to) swap_axes(&axes[0], &axes[i]);
  for (int i = 2; i < count && axes[1].from != 1; i++)
    if (axes[i].from == 1 || axes[i].extent > axes[1].extent) swap_axes(&axes[1], &axes[i]);
}

static void copy_planes(const Loops *loops, const Axis *axes, int count, int64_t size, char *to,
                        const char *from) {
  Plane plane = {axes[1].extent, axes[0].extent, to,           axes[1].to,
                 axes[0].to,     from,           axes[1].from, axes[0].from};
  int64_t at[STEP_MAX_RANK];
  for (int i = 2; i < count; i++) at[i] = 0;
  for (;;) {
    loops->copy_plane(&plane, (size_t)size);
    int i = 2;
    for (; i < count && at[i] == axes[i].extent - 1; i++) {
      plane.to -= at[i] * axes[i].to * size;
      plane.from -= at[i] * axes[i].from * size;
      at[i] = 0;
    }
    if (i >= count) return;
    at[i]++;
    plane.to += axes[i].to * size;
    plane.from += axes[i].from * size;
  }
}

void tile_copy(const Loops *loops, const Tile *tile, size_t element_size, char *to,
               const int64_t *to_stride, const char *from, const int64_t *from_stride) {
  if (tile->rank == 1) {
    const int d = tile->dimension[0];
    const Plane line = {1, tile->extent[d], to, 0, to_stride[d], from, 0, from_stride[d]};
    loops->copy_plane(&line, element_size);
    return;
  }
  Axis axes[STEP_MAX_RANK] = {{1, 1, 1}, {1, 0, 0}};
  int count = merge_axes(axes, tile, to_stride, from_stride);
  // Short rows that are all alike are repeated by doubling, in long moves.
  size_t repeats = 1;
  if (count == 2 && axes[1].from == 0 && axes[0].to == 1 && axes[1].to == axes[0].extent) {
    repeats = (size_t)axes[1].extent;
    axes[1].extent = 1;
  }
  choose_plane(axes, count);
  copy_planes(loops, axes, count, (int64_t)element_size, to, from);
  const size_t row_bytes = (size_t)axes[0].extent * element_size;
  for (size_t done = 1; done < repeats; done *= 2)
    memcpy(to + done * row_bytes, to, (2 * done < repeats ? done : repeats - done) * row_bytes);
}

static void prefetch_axes(const Axis *axes, int count, int64_t size, const char *data) {
  const Axis *axis = &axes[count - 1];
  if (count > 1) {
    for (int64_t i = 0; i < (axis->to ? axis->extent : 1); i++)
      prefetch_axes(axes, count - 1, size, data + i * axis->to * size);
    return;
  }
  const int64_t last = (axis->extent - 1) * axis->to * size;
  for (int64_t at = 0; at < last; at += max_i64(CACHE_LINE, axis->to * size))
    __builtin_prefetch(data + at, 0, 2);
  __builtin_prefetch(data + last, 0, 2);
}

void tile_prefetch(const Tile *tile, int rank, const Operand *operand) {
  Axis axes[STEP_MAX_RANK];
  const int count = merge_axes(axes, tile, operand->stride, operand->stride);
  if (!count) return;
  choose_plane(axes, count);
  const int64_t size = (int64_t)dtype_size(operand->dtype);
  prefetch_axes(axes, count, size, operand->data + tile_offset(tile, rank, operand->stride) * size);
}

void tile_positions(const Loops *loops, const Tile *tile, DType dtype, char *out, int64_t start,
                    const int64_t *stride) {
  const int64_t size = (int64_t)dtype_size(dtype);
  if (tile->rank == 0) loops->count_up(dtype, 1, out, start, 0);
  for (int i = 0; i < tile->rank; i++) {
    const int d = tile->dimension[i];
    const int64_t extent = tile->extent[d], inner = tile->packed[d];
    if (i == 0) loops->count_up(dtype, extent, out, start, stride[d]);
    for (int64_t done = 1; i > 0 && done < extent; done *= 2)
      loops->shift(dtype, min_i64(done, extent - done) * inner, out + done * inner * size, out,
                   done * stride[d]);
  }
}
