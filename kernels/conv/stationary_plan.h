// What the host tells the input-stationary kernel. Compiles as C and as CUDA C++.
//
// A thread's *tile* is a few pixels, as in conv/direct_plan.h, and a band of output channels. Its
// *window* is all the inputs that those pixels read.
#pragma once
#include "conv/direct_plan.h"

enum { STATIONARY_THREADS = 128, STATIONARY_OPERANDS = 16 };

typedef struct {
  int element_bytes; // 1 for a position
  int varies;        // a bit for each dimension along which it does
  int per_row;       // its strides are between boxes
  int vector;        // elements to an access along the width; 0 if that has a stride
} StationaryOperand;

// What a kernel is compiled for.
typedef struct {
  DirectAxis axes[WINDOW_AXES];
  int channels;            // of a group's inputs
  int tile[CONV_RANK];     // in outputs
  int whole[CONV_RANK];    // how many of those lie in the output for every thread
  int box[CONV_RANK];      // these divide the tile
  int merges_warps;        // a box is an image, and each warp reduces a part of it
  int checks[WINDOW_AXES]; // a window may reach outside the input
  int is_dense;            // the input's width has a stride of 1
  int group_lanes;         // neighbouring threads that take neighbouring groups
  int band_pitch;          // of the weights in shared memory
  int streams;             // the output is too large to stay in the L2 cache
  StationaryOperand operands[STATIONARY_OPERANDS];
} StationaryPlan;

// Threads count through the tiles of an image, and then through the images.
typedef struct {
  DirectFactors factors;
  Radix group_blocks, image_tiles, height_tiles, width_tiles;
  int group_pitch; // of the weights in shared memory
} StationaryArguments;
