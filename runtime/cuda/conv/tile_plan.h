// How kernels/conv/tiles.cuh takes a convolution. Everything here is a pure function.
#pragma once
#include <stdbool.h>

#include "conv/tiling.h"
#include "cuda/conv/epilogue.h"

enum { WARPGROUP = 128, MOST_SUMS = 128 }; // threads; and the sums of each

static inline int tiling_rows(const ConvTiling *tiling) {
  return tiling->consumers * tiling->row_blocks * ROW_BLOCK;
}

typedef struct {
  int count;
  TapSet sets[MAX_TAP_SETS];
  int tap_step[TAP_AXES];
} TapSets;

// A step, in the terms of kernels/conv/tiling.h.
typedef struct {
  const Step *step;
  ConvFactors factors;
  int pixels[PIXEL_AXES];
  int span[PIXEL_AXES]; // from a pixel's first input to its last
  int phase_count, taps[MAX_PHASES];
  TapSets by_phase, merged; // the latter is empty unless phases share inputs
  int halves;               // of 16 bits, in a value
  int cached_count;         // operands of the epilogue
  bool has_vectors;         // every cell of the input is one aligned run
  bool suits_tma;
  double input_bytes, output_bytes; // the latter is all that the epilogue moves
} TiledConv;

typedef struct {
  ConvTiling tiling;
  int tiles[TILE_DIGITS], grid; // ranges are all counted along the images
  int chunks, strips_per_group;
  bool holds_sums; // for the epilogue, in registers
  const TapSets *taps;
  int chunk_steps, chunk_blocks, longest_block;
  int phase_steps;   // as chunk_steps, with each counted for all its phases
  int largest_block; // in those
  int widest_set;    // in phases
  // For a row block in a chunk: the cycles of the tensor cores, and how often they are waited for.
  int wgmma_cycles, waits;
  // Of a consumer: for its sums and the operands of wgmma, and at least in all.
  int data_registers, needed_registers;
  int range_images; // that one may touch
  int patch_places;
  int producer_cells, cell_batches; // of a thread in a chunk, and how often it waits for them
  int raw_bytes, shared_bytes;
  int64_t strip_bytes;
  double tolerance;    // of the guard, in units of 2^-24
  double microseconds; // an estimate
} ConvTilePlan;

// tile_shape.c
// Returns false if no tiling can take the step.
bool tiled_conv_init(TiledConv *conv, const Step *step);
// From the tiling's consumers, producers, row blocks, columns and panel: its pieces.
bool tile_plan_add_roles(const TiledConv *conv, ConvTilePlan *plan);
// Makes the tile a range, in place of a box, or returns false.
bool tile_plan_add_range(const TiledConv *conv, ConvTilePlan *plan);
// From its box and stacked axis: the rest. TMA brings a chunk in `raw_slabs`, unless that is 0.
bool tile_plan_add_patch(const TiledConv *conv, const GpuTraits *traits, int raw_slabs,
                         ConvTilePlan *plan);
int tiling_size(const ConvTiling *tiling, int axis);
int64_t tile_plan_lines(const TiledConv *conv, const ConvTilePlan *plan);
int64_t tile_plan_scratch_bytes(const TiledConv *conv, const ConvTilePlan *plan);

// tile_taps.c
void tiled_conv_add_taps(TiledConv *conv);
// From the plan's taps, planes and folded taps: the k-steps.
bool tile_plan_add_chunks(const TiledConv *conv, ConvTilePlan *plan);
// And from its columns and widest panel: the wgmmas.
void tile_plan_add_panels(const TiledConv *conv, ConvTilePlan *plan);
// How many bytes after the first cell of a pixel's patch a cell of that set lies, or NO_CELL.
int tiling_cell_offset(const ConvTiling *tiling, const TapSets *taps, int set, int cell);

// tile_finish.c
// One piece of a consumer's sums, in shared memory.
StagedTile tiling_piece(const ConvTiling *tiling);
// From the plan's box, columns and registers: how the sums reach the epilogue. That may change its
// piece. Returns false if the step does not let them be held.
bool tile_plan_add_finish(const TiledConv *conv, ConvTilePlan *plan);

// tile_cost.c
// `epilogue` is its instructions for each output.
double tile_plan_microseconds(const TiledConv *conv, const GpuTraits *traits,
                              const ConvTilePlan *plan, double epilogue);
// For a plan that has no box yet: what one that wasted nothing would take.
double tile_plan_least_microseconds(const TiledConv *conv, const GpuTraits *traits,
                                    const ConvTilePlan *plan);

// tile_choice.c
// The fastest plan. Its microseconds are INFINITY if there is none.
ConvTilePlan plan_conv_tiles(const TiledConv *conv, const GpuTraits *traits);
