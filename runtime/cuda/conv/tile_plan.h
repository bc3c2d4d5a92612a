// How kernels/conv/tiles.cuh takes a convolution. Everything here is a pure function.
#pragma once
#include <stdbool.h>

#include "conv/tiling.h"
#include "cuda/conv/epilogue.h"

// A step, in the terms of kernels/conv/tiling.h.
typedef struct {
  const Step *step;
  ConvFactors factors;
  int pixels[PIXEL_AXES];
  int span[PIXEL_AXES]; // from a pixel's first input to its last
  int phase_count, taps[MAX_PHASES];
  int halves;       // of 16 bits, in a value
  bool has_vectors; // every cell of the input is one aligned run
  bool suits_tma;
  double input_bytes, output_bytes; // the latter is all that the epilogue moves
} TiledConv;

typedef struct {
  ConvTiling tiling;
  int tiles[TILE_DIGITS], grid;
  int chunks, strips_per_group;
  int chunk_steps, chunk_blocks, longest_block;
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
// From the tiling's consumers, producers, row blocks, columns and panel: its registers and pieces.
bool tile_plan_add_roles(const TiledConv *conv, ConvTilePlan *plan);
// From its planes and folded taps: the k-steps.
bool tile_plan_add_chunks(const TiledConv *conv, ConvTilePlan *plan);
// From its box and stacked axis: the rest.
bool tile_plan_add_patch(const TiledConv *conv, const GpuTraits *traits, bool by_tma,
                         ConvTilePlan *plan);
int tiling_size(const ConvTiling *tiling, int axis);
StagedTile tiling_piece(const ConvTiling *tiling);
int64_t tile_plan_lines(const TiledConv *conv, const ConvTilePlan *plan);
int64_t tile_plan_scratch_bytes(const TiledConv *conv, const ConvTilePlan *plan);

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
