// How a convolution's weights move over its input.
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "conv/dimensions.h"

// Output o meets tap t at input o * stride - padding + t * dilation. If the convolution is
// transposed, that formula takes an input to an output. The step's shape says where the outputs
// end, so the padding after them may differ; and in a piece of a step, `padding` may be negative.
typedef struct {
  int64_t size, taps; // of the input, and of the weights
  int64_t stride, padding, dilation;
  int64_t x_stride, w_stride; // in elements
} WindowAxis;

typedef struct {
  WindowAxis axes[WINDOW_AXES];
  int64_t groups, w_group_stride;
  bool transposed;
} Window;

// Along an axis, any convolution is some ordinary ones, which take turns at the outputs. So a
// transposed one multiplies by none of the zeros that its stride stands for.
// For i < count, output first + i * phases is the sum over t < taps of
//   x[start + i * step + t * tap_step] * w[first_tap + t * w_step]
// with zeros outside x. `taps` may be 0 and `w_step` negative; `step` and `tap_step` are positive.
typedef struct {
  int64_t first, count, taps;
  int64_t start, step, tap_step;
  int64_t first_tap, w_step;
} WindowPhase;

// Phases past the number of outputs have a count of 0.
static inline int64_t window_phases(const Window *window, int axis) {
  return window->transposed ? window->axes[axis].stride : 1;
}
WindowPhase window_phase(const Window *window, int axis, int64_t outputs, int64_t phase);
// The most taps that a phase has.
int64_t window_phase_taps(const Window *window, int axis);
// How many taps an output meets, on average.
double window_mean_taps(const Window *window);
// Makes the window that of the outputs from `first` on.
void window_skip(Window *window, int axis, int64_t first);
// Makes a transposed window that of one phase's outputs, which must have taps. Returns how many
// elements further on its weights start.
int64_t window_keep_phase(Window *window, int axis, const WindowPhase *phase);
