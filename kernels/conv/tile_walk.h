// How threads share a convolution's tile in its epilogue. Compiles as C and as CUDA C++.
//
// One dimension is looped over, and the other four are the *plane*. A thread keeps its places in
// the plane throughout that loop, so it works out their addresses and masks once. With channels
// first the loop is over them, and a bias is loaded once for all of those places.
//
// The tile holds whole boxes of the step's reductions; with no reductions a box is a point. A
// *unit* is the plane of a box, or a vector of boxes if they are one point wide. A *team* of lanes
// takes a unit, one vector, or *run*, to a lane at a time.
#pragma once
#include "conv/dimensions.h"

enum { PLANE_RANK = CONV_RANK - 1, WALK_OPERANDS = 16 };

// Finished sums, in shared memory unless they are held.
typedef struct {
  int size[CONV_RANK];
  int pitch[CONV_RANK]; // in sums
  int threads;          // that run the epilogue: whole warps
  int in_one_group;     // of channels, even if it is wide enough for several
  // Sums may instead be *held* in the accumulators of wgmma. A thread then has this many pixels,
  // each with all its phases, and two neighbours among every eight channels. Two
  // neighbours along the width may count as the phases of one pixel.
  int held_pixels, phases[CONV_RANK];
  int spare_registers; // beside those sums
} StagedTile;

typedef struct {
  StagedTile tile;
  int box[CONV_RANK];
  int loop, plane[PLANE_RANK]; // dimensions; the plane's fastest is first
  int vector, lanes;
  int team_mask; // the bits in which the lanes of a team differ: the lowest, or the highest
  int teams;     // side by side in the plane; any further teams take turns at the loop
  // The program runs on this many places in the loop, units, and runs of each unit at once.
  int depth, units, runs;
  int overhangs;                 // a bit for each dimension where a tile may pass the output's edge
  int ragged_loop, ragged_plane; // a box may do so there
  int last_pass;                 // over the boxes, in which the values at each point are stored
  int unrolls;                   // the loop over the channels of held sums
  int streams;                   // the output is too large to stay in the L2 cache
  // A bit for each operand:
  int along_loop, in_plane;         // it varies there
  int dense_loop;                   // with a stride of 1
  int packed;                       // a run takes one access
  int per_row;                      // its strides are between boxes
  int cached;                       // it varies only with the channel, and is in shared memory
  int prefetched;                   // it is loaded for each point, and may be brought to L2 early
  int element_bytes[WALK_OPERANDS]; // 1 for a position
  int strides_of[WALK_OPERANDS];    // the first operand that has the same strides
} TileWalk;
