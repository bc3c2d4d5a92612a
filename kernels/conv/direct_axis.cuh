// Which taps meet which inputs and outputs, along an axis of the direct kernels.
#pragma once
#include "conv/direct_plan.h"
#include "values.cuh"

// The one phase that a tap meets. The lead is negative if the window is shorter than the stride.
DEVICE constexpr int phase_of(const DirectAxis &axis, int tap) {
  return u32(tap * axis.dilation + (axis.phases - 1) * (axis.lead + axis.phases)) % axis.phases;
}

// How far from its pixel's first input the tap reads.
DEVICE constexpr int input_of(const DirectAxis &axis, int phase, int tap) {
  return axis.transposed ? u32(axis.lead + phase - tap * axis.dilation) / axis.phases
                         : axis.lead + tap * axis.dilation;
}
