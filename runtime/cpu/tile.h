// A step's shape is cut into tiles small enough for their values to stay in cache.
#pragma once
#include "core/step.h"

typedef struct {
  const Step *step;
  int order[STEP_MAX_RANK];      // of the dimensions in a tile's packed values, outermost first
  int64_t extent[STEP_MAX_RANK]; // of a whole tile; those at the far edges may be smaller
  int64_t tiles[STEP_MAX_RANK];  // along each dimension
  int64_t volume;
} Tiling;

typedef struct {
  int64_t origin[STEP_MAX_RANK], extent[STEP_MAX_RANK];
  int64_t packed[STEP_MAX_RANK]; // the strides of its packed values
  int64_t count;
  // The dimensions with an extent above 1, innermost first.
  int rank;
  int dimension[STEP_MAX_RANK];
} Tile;

// Starts from tiles of one element. The dimensions from `first` on are the outer ones in a tile.
void tiles_init(Tiling *tiling, const Step *step, int first);
void tiling_put_innermost(Tiling *tiling, int d);
// Grows the tiles until each operand is met in runs of that many bytes, which is what makes a
// transposition blocked. It settles for shorter runs rather than exceed `most` elements.
void tiling_cover_runs(Tiling *tiling, int64_t bytes, int64_t most);
// Grows the tiles along the dimensions in [first, end), innermost first, towards `volume` elements.
void tiling_fill(Tiling *tiling, int first, int end, int64_t volume);
// The number of tiles over the dimensions in [first, end).
static inline int64_t tiling_count(const Tiling *tiling, int first, int end) {
  return product_of(tiling->tiles + first, end - first);
}

// Whether a tile's dimensions in [first, end) step through the operand as one dimension would.
// Sets `stride` to that one's, unless they hold only one element.
bool tiling_strides_evenly(const Tiling *tiling, const Operand *operand, int first, int end,
                           int64_t *stride);

// The dimension along which the operand's elements lie closest, of those not in the set `skipped`;
// or -1 if it moves along none.
int fastest_dimension(const Step *step, const Operand *operand, unsigned skipped);

// Moves to the `index`th tile over the dimensions in [first, end).
void tile_seek(Tile *tile, const Tiling *tiling, int first, int end, int64_t index);
// Shrinks the tile to the first element of the dimensions from `first` on.
void tile_flatten(Tile *tile, const Tiling *tiling, int first);
// Must follow the two calls above.
void tile_pack(Tile *tile, const Tiling *tiling);

// Seeks along the dimensions from `first` on, and packs.
static inline void tile_move(Tile *tile, const Tiling *tiling, int first, int64_t index) {
  tile_seek(tile, tiling, first, tiling->step->rank, index);
  tile_pack(tile, tiling);
}
