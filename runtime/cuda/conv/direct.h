// Choosing the tile of the direct convolution kernel, as a pure function.
#pragma once
#include <math.h>

#include "conv/direct_plan.h"
#include "cuda/conv/epilogue.h"

enum { DIRECT_THREADS = 256 }; // at most, to a block

typedef struct {
  DirectPlan plan;
  StagedTile tile;
  int blocks_per_sm; // that the kernel's registers must allow
  bool specialized;  // otherwise the plan and the tile do not depend on lengths or alignment
  double microseconds;
} DirectChoice;

// The time is INFINITY if the kernel cannot take the step.
void choose_direct(const Step *step, const GpuTraits *traits, DirectChoice *choice);

// direct_tile.c
// Completes a choice whose plan has its pixels, lanes, images, groups, bands, outputs, rounds and
// runs. Returns false if it does not fit.
bool direct_lay_out(const Step *step, const GpuTraits *traits, DirectChoice *choice);
// How many there are for each digit of a block's number. Returns their product.
int64_t direct_count_tiles(const Step *step, const DirectChoice *choice, unsigned *tiles);
// direct_axes.c, which the input-stationary kernel shares
// Gives each axis one pixel and one lane. Returns false if a size is too large for the kernels.
bool direct_describe_axes(const Step *step, DirectAxis *axes);
// Sets the lead and the span, so that the patch starts at a multiple of `alignment`.
void direct_measure_axis(const Step *step, int axis, int alignment, DirectAxis *along);
// Where in the input the first tile's patch starts.
int64_t direct_patch_start(const Step *step, const DirectAxis *along, int axis);
// Without their addresses.
DirectFactors direct_factors(const Step *step, const DirectAxis *axes);

// direct_cost.c
double direct_microseconds(const Step *step, const GpuTraits *traits, const DirectChoice *choice,
                           double epilogue_cost);

// The limit that is reached first counts most, but they never overlap perfectly.
static inline double blend(double a, double b) { return cbrt(a * a * a + b * b * b); }

static inline bool has_channels_last(const Step *step) {
  const Product *product = &step->product;
  return product->a_k_stride && product->a_k_stride < product->window.axes[2].x_stride;
}
static inline int64_t group_outputs(const Step *step) {
  return step->shape[CONV_CHANNEL] / step->product.window.groups;
}
static inline int direct_thread_sums(const DirectPlan *plan) {
  return plan->outputs * plan->axes[1].pixels * plan->axes[2].pixels * plan->axes[2].phases;
}
// The threads that would multiply in a single round.
static inline int direct_workers(const DirectPlan *plan) {
  return plan->images * plan->groups * plan->bands * plan->axes[0].lanes * plan->axes[1].lanes *
         plan->axes[2].lanes;
}
