#include "core/window.h"

#include "core/numbers.h"

// Of the taps that one output of a transposed convolution meets, how far apart neighbours are.
static int64_t tap_period(const WindowAxis *axis) {
  return axis->stride / greatest_common_divisor(axis->stride, axis->dilation);
}

WindowPhase window_phase(const Window *window, int index, int64_t outputs, int64_t phase) {
  const WindowAxis *axis = &window->axes[index];
  if (!window->transposed)
    return (WindowPhase){.count = outputs,
                         .taps = axis->taps,
                         .start = -axis->padding,
                         .step = axis->stride,
                         .tap_step = axis->dilation,
                         .w_step = 1};
  // The last tap reads the first input.
  int64_t period = tap_period(axis), reach = phase + axis->padding, last = axis->taps - 1;
  while (last >= 0 && (reach - last * axis->dilation) % axis->stride) last--;
  return (WindowPhase){.first = phase,
                       .count = divide_up(outputs - phase, axis->stride),
                       .taps = last < 0 ? 0 : last / period + 1,
                       .start = (reach - last * axis->dilation) / axis->stride,
                       .step = 1,
                       .tap_step = period * axis->dilation / axis->stride,
                       .first_tap = max_i64(last, 0),
                       .w_step = -period};
}

int64_t window_phase_taps(const Window *window, int index) {
  const WindowAxis *axis = &window->axes[index];
  return window->transposed ? divide_up(axis->taps, tap_period(axis)) : axis->taps;
}

double window_mean_taps(const Window *window) {
  double taps = 1;
  for (int axis = 0; axis < WINDOW_AXES; axis++)
    taps *= (double)window->axes[axis].taps / (double)window_phases(window, axis);
  return taps;
}

void window_skip(Window *window, int index, int64_t first) {
  WindowAxis *axis = &window->axes[index];
  axis->padding += window->transposed ? first : -first * axis->stride;
}

int64_t window_keep_phase(Window *window, int index, const WindowPhase *phase) {
  WindowAxis *axis = &window->axes[index];
  int64_t last = phase->taps - 1,
          skipped = (phase->first_tap + last * phase->w_step) * axis->w_stride;
  axis->taps = phase->taps, axis->stride = 1, axis->dilation = phase->tap_step;
  axis->padding = phase->start + last * phase->tap_step;
  axis->w_stride *= last ? -phase->w_step : 0;
  return skipped;
}
