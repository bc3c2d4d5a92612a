// How threads share a convolution's tile in its epilogue. Compiles as C and as CUDA C++.
//
// One dimension is looped over, and the other four are the *plane*. A thread keeps its places in
// the plane throughout that loop, so it works out their addresses and masks once. With channels
// first the loop is over them, and a bias is loaded once for all of those places.
//
// The tile is cut into *parts*, each within one box of the step's reductions; with no reductions a
// part is a point. A *unit* is the plane of a part, or a vector of parts if they are one point wide.
// A *team* of lanes takes a unit, one vector, or *run*, to a lane at a time.
#pragma once
#include "conv/dimensions.h"

enum { PLANE_RANK = CONV_RANK - 1 };

// Finished sums in shared memory.
typedef struct {
  int size[CONV_RANK];
  int pitch[CONV_RANK]; // in sums
  int threads;          // that run the epilogue: whole warps
} StagedTile;

typedef struct {
  StagedTile tile;
  int box[CONV_RANK]; // 0 for the whole of a dimension
  int part[CONV_RANK];
  int loop, plane[PLANE_RANK]; // dimensions; the plane's fastest is first
  int vector, lanes;
  int teams; // side by side in the plane; any further teams take turns at the loop
  // The program runs on this many places in the loop, units, and runs of each unit at once.
  int depth, units, runs;
  int ragged_loop, ragged_plane; // a part may reach past the output's edge
  int finishes_rows;             // a part is a whole box
  int store_pass;                // in which the values at each point are stored
  int streams;                   // the output is too large to stay in the L2 cache
  // A bit for each operand:
  int along_loop, in_plane; // it varies there
  int packed;               // a run takes one access
  int per_row;
} TileWalk;
