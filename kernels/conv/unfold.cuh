// Copies windows into the columns of a matrix, for cuBLAS. A thread goes down one column.
#pragma once
#include "conv/unfolding.h"
#include "program.cuh"

template <class Bits> DEVICE void unfold(const Unfolding &unfolding) {
  await_previous_kernel();
  u32 column = blockIdx.x * blockDim.x + threadIdx.x, image = column;
  if (column >= unfolding.columns) return;
  i64 first[3];
#pragma unroll
  for (int d = 2; d >= 0; d--) {
    const UnfoldedAxis &axis = unfolding.axes[d];
    first[d] = axis.start + image % (u32)axis.count * axis.step;
    image /= (u32)axis.count;
  }
  const auto &[depth, height, width] = unfolding.axes;
  i64 lines = unfolding.rows / width.taps;
  for (i64 line = blockIdx.y; line < lines; line += gridDim.y) {
    i64 plane = line / height.taps, channel = plane / depth.taps;
    i64 z = first[0] + (plane - channel * depth.taps) * depth.tap_step;
    i64 y = first[1] + (line - plane * height.taps) * height.tap_step;
    bool is_inside = (u64)z < (u64)depth.size && (u64)y < (u64)height.size;
    const Bits *from = (const Bits *)unfolding.from + image * unfolding.image_stride +
                       channel * unfolding.channel_stride + z * depth.stride + y * height.stride;
    Bits *to = (Bits *)unfolding.to + line * width.taps * unfolding.pitch + column;
    for (i64 tap = 0, x = first[2]; tap < width.taps; tap++, x += width.tap_step)
      to[tap * unfolding.pitch] =
          is_inside && (u64)x < (u64)width.size ? from[x * width.stride] : 0;
  }
}
