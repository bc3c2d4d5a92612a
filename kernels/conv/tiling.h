// What the tensor-core convolution and the host code that launches it agree on. Compiles as C and
// as CUDA C++.
//
// A *pixel* is a place in the output with all its phases, and a *tile* is a box of pixels by some
// output channels, its *columns*. The input that a tile reads is its *patch*. Eight channels at one
// place in the patch are a *cell*, and a cell for each place is a *plane*. The patch comes to
// shared memory a *chunk* of planes at a time. The tensor cores take two cells in a *k-step*, and
// sum a few of those, a *k-block*, from zero.
//
// Boxes seldom divide small images evenly. A tile may then be a *range* of pixels instead, which
// runs on from row to row and from image to image.
//
// Several phases of a transposed layer may read the same input. So taps come in *sets*, each with
// the phases that read it, whose columns lie side by side as those of one wide product.
#pragma once
#include "conv/radix.h"
#include "conv/tile_walk.h"
#include "matmul/arguments.h"

enum { PIXEL_AXES = 4, TAP_AXES = 3 }; // image, depth, height, width; and the last three
enum { CELL_CHANNELS = 8, CELL_BYTES = 16, BLOCK_STEPS = 4, ROW_BLOCK = 64 };
enum { MAX_AXIS_PHASES = 8, MAX_PHASES = 32, MAX_TAP_SETS = 32 };
enum { NO_CELL = 1 << 30 }; // in the second half of a k-step that has only one
enum { PACK_LINES = 2, MOST_PACK_THREADS = 512, MOST_DISPENSERS = 64, TILE_QUEUE_BYTES = 512 };

#define AXIS_DIMENSION(axis) ((axis) ? CONV_CHANNEL + (axis) : CONV_IMAGE)

// Along an axis a patch has `runs` of `length` places. Place j of run r is the input at
// r * run_step + j * step, so that for any one tap, neighbouring pixels read neighbouring places.
// There is a run for each remainder of the stride, or else one for each tap.
typedef struct {
  int runs, length, run_step, step, has_run_per_tap;
} PatchAxis;

// The taps that lie at start + i * tap_step in a pixel's patch, along each axis.
typedef struct {
  int phases; // a bit for each
  int start[TAP_AXES], taps[TAP_AXES];
} TapSet;

// All that is constant in a kernel.
typedef struct {
  int consumers, producers; // warpgroups
  int consumer_registers, producer_registers;
  int box[PIXEL_AXES]; // a consumer's pixels, which fit in `row_blocks` times ROW_BLOCK rows
  int stacked_axis;    // along which the consumers' boxes make up the tile
  int row_blocks;
  // Of a range, else 0: the height of an image in pixels, and the rows that are left between two in
  // a patch. The box is then the whole tile's: as many rows as it may touch, with such gaps.
  int range_height, range_gap;
  int columns;       // of the tile,
  int panel, piece;  // of one wgmma at most, and of one call of the epilogue
  StagedTile finish; // a piece, or if the sums are held, a consumer's box or a range's images
  int phases[TAP_AXES];
  int cached_count; // of the epilogue's operands, that may stay in shared memory
  int tap_sets, set_phases[MAX_TAP_SETS];
  int steps[MAX_TAP_SETS];      // of each set in a chunk
  int set_panels[MAX_TAP_SETS]; // the columns of its wgmmas
  int unrolls;                  // the loop over a chunk's k-blocks
  PatchAxis patch[PIXEL_AXES];
  int planes, plane_pitch;
  // If there are few channels, a cell takes them at several taps along the width; else these are 0.
  int folded_channels, folded_taps, folded_tap_step;
  int has_vectors; // a cell is one aligned run of the input
  int sharers;     // the producer's threads that share a place, and take its planes in turn
  int is_ragged;   // the channels do not fill the last chunk
  int held_cells;  // that a producer loads at once
  // If TMA can read x, it brings each chunk as plain boxes, which are called *raw*; else these are
  // 0. Each box has a *slab* of the chunk's planes.
  int raw[PIXEL_AXES], raw_channels, raw_stages;
  int slabs; // a power of two
  int patch_stages;
  int weight_stages; // 0 if a block's weights all stay in shared memory
  int fixed_bytes;   // of shared memory, before the weights
} ConvTiling;

// A WindowPhase, with its start counted from that of the patch.
typedef struct {
  int taps, start, tap_step, first_tap, w_step;
} TapRun;

// The factors as the caller gave them.
typedef struct {
  const char *x, *w;
  long long x_stride[PIXEL_AXES], x_channel_stride;
  long long w_stride[TAP_AXES], w_channel_stride, w_output_stride, w_group_stride;
  int size[PIXEL_AXES];                    // of x
  int start[PIXEL_AXES], step[PIXEL_AXES]; // the patch of pixel i starts at start + i * step
  int channels, outputs;                   // of a group
  int phases[TAP_AXES];
  TapRun runs[TAP_AXES][MAX_AXIS_PHASES];
} ConvFactors;

// A *strip* is the weights of one tile's columns, in the order in which they are multiplied:
// [chunk][set][k-step][hi, lo][cell][phase][column][CELL_CHANNELS]. A *line* is a column in one
// phase.
typedef struct {
  char *strips;
  long long strip_bytes;
  int chunks, strips_per_group;
  // For f32, an entry for each [strip][phase][column].
  LineSummary *summaries;
  unsigned *profiles, *peaks;
  float *likely_top; // of a chunk of x, from some samples
  unsigned *tickets; // MOST_DISPENSERS counts, which start at zero
} PackedWeights;

typedef struct {
  ConvFactors factors;
  PackedWeights packed;
  int columns, planes, folded_taps, phase_count;
  int cell_threads, chunk_threads; // of a line: for the cells of a chunk, and for the chunks
  int tap_sets, steps[MAX_TAP_SETS];
  TapSet sets[MAX_TAP_SETS];
  RepairTotals *repairs;
  unsigned long long multiply_adds;
} PackArguments;

// Tiles are numbered by strip, then along the width, the height, the depth and the images.
enum { TILE_DIGITS = PIXEL_AXES + 1 };

typedef struct {
  ConvFactors factors;
  PackedWeights packed;
  // A range has the digits of its first pixel, so for ranges these count pixels, and not tiles.
  Radix tiles[TILE_DIGITS];
  int range_pixels; // 1 if the tiles are boxes
  int dispensers;   // of tickets: one, or one for each strip if a block keeps to its own
  float guard_factor, most_terms;
  RepairTotals *repairs;
} ConvTileArguments;
