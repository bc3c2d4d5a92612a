// The host's half of kernels/conv/epilogue.cuh, for the routes whose kernels call finish_tile.
//
// Those take steps whose sizes are at most CONV_LONGEST. A tile's origin must be a multiple of its
// size. Channels count from the start of their group for this, unless a tile holds whole groups.
#pragma once
#include "conv/tile_walk.h"
#include "cuda/primitives.h"

enum { CONV_LONGEST = 1 << 30 };

// Fit to be part of a kernel's variant.
typedef struct {
  TileWalk walk;
  int staged; // DType
  int wide;   // offsets within a tile need 64 bits
} ConvEpilogue;

// tile_walk.c; these are pure.
// Unless it is `specialized`, the result does not depend on the step's alignment.
void conv_epilogue_init(ConvEpilogue *epilogue, const Step *step, const StagedTile *tile,
                        bool specialized);
// The instructions that threads issue, for each point of the tile.
double conv_epilogue_cost(const Step *step, const StagedTile *tile);
// The dimension that lanes run along: the width, or the channels if they are last in the output.
int conv_epilogue_lane_dimension(const Step *step);
// What the program loads and stores.
int64_t conv_epilogue_bytes(const Step *step);

// epilogue.c
// Writes the include and `struct Epilogue`. pack_arguments makes the EpilogueArguments.
void conv_epilogue_write(Text *source, const ConvEpilogue *epilogue);
