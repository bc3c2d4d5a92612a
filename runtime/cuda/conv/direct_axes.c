// A step's window and factors, in the terms of kernels/conv/direct_plan.h.
#include "cuda/conv/direct.h"

enum { LONGEST_WINDOW = 1 << 14, MOST_STRIDE = 64 };

bool direct_describe_axes(const Step *step, DirectAxis *axes) {
  const Window *window = &step->product.window;
  for (int d = 0; d < CONV_RANK; d++)
    if (step->shape[d] > CONV_LONGEST) return false;
  for (int i = 0; i < WINDOW_AXES; i++) {
    const WindowAxis *axis = &window->axes[i];
    if (axis->stride > MOST_STRIDE || axis->taps * axis->dilation > LONGEST_WINDOW ||
        axis->size > CONV_LONGEST || axis->padding > CONV_LONGEST / 4)
      return false;
    axes[i] = (DirectAxis){.transposed = window->transposed,
                           .taps = (int)axis->taps,
                           .dilation = (int)axis->dilation,
                           .step = window->transposed ? 1 : (int)axis->stride,
                           .phases = (int)window_phases(window, i),
                           .pixels = 1,
                           .lanes = 1};
  }
  return step->product.k * window->groups <= CONV_LONGEST;
}

static int floor_mod(int64_t n, int64_t divisor) {
  return (int)((n % divisor + divisor) % divisor);
}

int64_t direct_patch_start(const Step *step, const DirectAxis *along, int axis) {
  int64_t padding = step->product.window.axes[axis].padding;
  return along->transposed ? (padding - along->lead) / along->phases : -padding - along->lead;
}

void direct_measure_axis(const Step *step, int axis, int alignment, DirectAxis *along) {
  int reach = (along->taps - 1) * along->dilation, pixels = along->pixels * along->lanes;
  int64_t padding = step->product.window.axes[axis].padding;
  along->lead = 0;
  if (along->transposed) {
    int least = reach - along->phases + 1;
    along->lead = least + floor_mod(padding - least, along->phases);
  }
  along->lead += floor_mod(direct_patch_start(step, along, axis), alignment) * along->phases;
  along->span = along->transposed ? pixels + (along->lead + along->phases - 1) / along->phases
                                  : (pixels - 1) * along->step + along->lead + reach + 1;
}

DirectFactors direct_factors(const Step *step, const DirectAxis *axes) {
  const Product *product = &step->product;
  const Window *window = &product->window;
  DirectFactors factors = {.x_image_stride = product->a.stride[CONV_IMAGE],
                           .x_channel_stride = product->a_k_stride,
                           .w_group_stride = window->w_group_stride,
                           .w_output_stride = product->b.stride[CONV_CHANNEL],
                           .w_channel_stride = product->b_k_stride,
                           .groups = (int)window->groups,
                           .channels = (int)product->k,
                           .outputs = (int)group_outputs(step)};
  for (int i = 0; i < WINDOW_AXES; i++) {
    const WindowAxis *axis = &window->axes[i];
    factors.axes[i] = (DirectInputAxis){(int)axis->size, (int)direct_patch_start(step, &axes[i], i),
                                        (int)axis->x_stride, (int)axis->w_stride};
  }
  return factors;
}
