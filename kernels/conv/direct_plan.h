// What the host tells the direct convolution kernel. Compiles as C and as CUDA C++.
//
// Along an axis, a *pixel* is one output, or if the convolution is transposed, one of each phase.
// A block copies the *patch* of the input that its tile needs to shared memory, some channels at a
// time. Each thread then sums a few outputs' channels at a few rows and columns of pixels.
#pragma once
#include "conv/dimensions.h"
#include "conv/radix.h"

typedef struct {
  int transposed, taps, dilation;
  int step, phases; // the stride is one of them, and the other is 1
  // Tap t of a phase reads the patch this far from its pixel's first input:
  //   lead + t * dilation,   or if transposed   (lead + phase - t * dilation) / phases, if whole
  int lead;
  int pixels, lanes; // a thread's neighbouring pixels, and the threads side by side
  int span, pitch;   // of the patch, in inputs
} DirectAxis;

// What a kernel is compiled for.
typedef struct {
  DirectAxis axes[WINDOW_AXES];
  int images, groups; // in a tile; it has several groups only if it has the whole of each
  int bands, outputs; // a thread has one band, of this many output channels
  int rounds;         // a thread does the work of this many in turn, if each has few sums
  int channels;       // of a group's inputs, in the patch at once
  int channel_pitch, image_pitch;
  // A row of the patch is dealt out to this many runs, so that with a stride neighbouring threads
  // still read neighbouring words.
  int runs;
  int copy_vector;   // inputs to a copy
  int channel_lanes; // neighbouring threads that copy neighbouring channels
  int unrolled_axes; // of the window, from the last; phases are unrolled with the taps
  // In shared memory, the sums come first.
  int patch_offset, weights_offset, shared_bytes;
} DirectPlan;

// The digits of a block's number, from the fastest. Blocks that share a patch run together.
enum { DIGIT_BAND, DIGIT_WIDTH, DIGIT_HEIGHT, DIGIT_DEPTH, DIGIT_GROUP, DIGIT_IMAGE, DIGIT_COUNT };

typedef struct {
  int size, start; // of the input, and where the first tile's patch starts in it
  int x_stride, w_stride;
} DirectInputAxis;

typedef struct {
  const char *x, *w;
  long long x_image_stride, x_channel_stride;
  long long w_group_stride, w_output_stride, w_channel_stride;
  DirectInputAxis axes[WINDOW_AXES];
  int groups, channels, outputs; // the last two are a group's
} DirectFactors;

typedef struct {
  DirectFactors factors;
  Radix tiles[DIGIT_COUNT];
} DirectArguments;
