// The host's half of kernels/conv/epilogue.cuh, for the routes whose kernels call finish_tile.
//
// Those take steps whose sizes are at most CONV_LONGEST. A tile's origin must be a multiple of its
// size. Channels count from the start of their group for this, unless a tile holds whole groups.
#pragma once
#include "conv/tile_walk.h"
#include "core/box_split.h"
#include "cuda/primitives.h"

enum { CONV_LONGEST = 1 << 30 };
enum { CYCLES_PER_MICROSECOND = 1750 }; // of the H100 that the routes' estimates are for

// Fit to be part of a kernel's variant.
typedef struct {
  TileWalk walk;
  int staged; // DType
  int wide;   // offsets within a tile need 64 bits
  // The program divides each point by a number. Only then does it get scalar_division.cuh, whose
  // test of range would keep the work on every copy of a box's result alive.
  int divides_points;
} ConvEpilogue;

// tile_walk.c; these are pure.
// The step is the one that conv_split_boxes gives. Unless the kernel is `specialized`, the result
// does not depend on its alignment.
void conv_epilogue_init(ConvEpilogue *epilogue, const Step *step, const StagedTile *tile,
                        bool specialized);
// The instructions that threads issue for each point of the tile, with the merge of any split boxes
// counted in. INFINITY if the program needs whole boxes, and the tile cannot hold them.
double conv_epilogue_cost(const Step *step, const StagedTile *tile);

// tile_boxes.c; these are pure.
// The dimension that lanes run along: the width, or the channels if they are last in the output.
int conv_epilogue_lane_dimension(const Step *step);
// What the program loads and stores.
int64_t conv_epilogue_bytes(const Step *step);
// Whether so many neighbours along `fast` take one access: of an operand, or of each store of
// points.
bool operand_is_packed(const Operand *operand, int fast, int vector);
bool conv_epilogue_stores_vectors(const Step *step, int fast, int vector);
// The set of operands, up to `most`, that a kernel may name in TileWalk.cached.
int conv_epilogue_cacheable(const Step *step, int most);
// Every tile's origin along `d` is a multiple of this.
int tile_origin_unit(const Step *step, const StagedTile *tile, int d);
// How the tiles cut the boxes of a step that has some.
void cut_boxes(const Step *step, const StagedTile *tile, BoxParts *parts);

// epilogue.c
// Writes the include and `struct Epilogue`. pack_arguments makes the EpilogueArguments.
void conv_epilogue_write(Text *source, const ConvEpilogue *epilogue);

// The step whose program the kernel runs: `step`, or if the tiles cut its boxes, one in `split`.
// That leaves partial results in the first split->bytes of the scratch memory, which are otherwise
// 0.
const Step *conv_split_boxes(const Step *step, const StagedTile *tile, char *scratch,
                             BoxSplit *split);
// These follow the kernel, and do nothing if no boxes were split. The merge may use all the scratch
// memory after the partial results; the first raises the prepared command's to what that takes.
Status conv_prepare_merge(Gpu *gpu, const Preparation *preparation, const BoxSplit *split);
Status conv_run_merge(Gpu *gpu, const BoxSplit *split, char *scratch);

// Whether it moves too much to stay in the L2 cache. Rows of odd lengths had better stay, as they
// share many sectors with those of other tiles.
static inline bool conv_epilogue_streams(const Step *step) {
  return conv_epilogue_bytes(step) > 48 << 20 && step->shape[CONV_WIDTH] % 2 == 0;
}

static inline bool is_access(const Instruction *at) {
  return at->op == OP_LOAD || at->op == OP_STORE || at->op == OP_POSITION;
}
