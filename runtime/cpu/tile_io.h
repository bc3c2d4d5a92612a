// Moves a tile's values between strided memory and packed registers. Strides count elements, and
// are indexed by the step's dimensions.
#pragma once
#include "cpu/loops.h"
#include "cpu/tile.h"

static inline int64_t tile_offset(const Tile *tile, int rank, const int64_t *stride) {
  int64_t offset = 0;
  for (int d = 0; d < rank; d++) offset += tile->origin[d] * stride[d];
  return offset;
}

// The offset of the `index`th element of a tile, in row-major order.
static inline int64_t offset_of_index(int64_t index, int rank, const int64_t *extent,
                                      const int64_t *stride) {
  int64_t offset = 0;
  for (int d = rank - 1; d >= 0 && index; index /= extent[d--])
    offset += index % extent[d] * stride[d];
  return offset;
}

static inline bool tile_is_packed(const Tile *tile, const int64_t *stride) {
  for (int i = 0; i < tile->rank; i++)
    if (stride[tile->dimension[i]] != tile->packed[tile->dimension[i]]) return false;
  return true;
}

static inline bool tile_is_one_element(const Tile *tile, const int64_t *stride) {
  for (int i = 0; i < tile->rank; i++)
    if (stride[tile->dimension[i]]) return false;
  return true;
}

// A tile of two dimensions is a series of lines. If they are long, it is quicker to run a loop on
// each where it lies than to pack them.
enum { LONG_LINE = 128 };

static inline bool tile_lies_in_lines(const Tile *tile, const int64_t *stride) {
  if (tile->rank != 2) return false;
  const int along = tile->dimension[0], between = tile->dimension[1];
  return tile->extent[along] >= LONG_LINE && (uint64_t)stride[along] <= 1 &&
         (uint64_t)stride[between] <= INT32_MAX;
}

void tile_copy(const Loops *loops, const Tile *tile, size_t element_size, char *to,
               const int64_t *to_stride, const char *from, const int64_t *from_stride);
// Asks for the cache lines of a tile that is coming.
void tile_prefetch(const Tile *tile, int rank, const Operand *operand);
// Packs start plus the strides times the coordinates within the tile, as i32 or i64.
void tile_positions(const Loops *loops, const Tile *tile, DType dtype, char *out, int64_t start,
                    const int64_t *stride);
