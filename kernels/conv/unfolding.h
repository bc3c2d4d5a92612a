// A copy of the windows of some outputs, as the columns of a matrix. Compiles as C and as CUDA C++.
#pragma once

// Along an axis, tap t of output i is input start + i * step + t * tap_step, or 0 outside `size`.
typedef struct {
  long long size, stride;
  long long count, start, step;
  long long taps, tap_step;
} UnfoldedAxis;

// The matrix has a row for each channel and tap, and a column for each image and output.
typedef struct {
  const char *from;
  char *to;
  long long rows, columns, pitch;
  long long images, image_stride, channel_stride;
  UnfoldedAxis axes[3];
} Unfolding;
