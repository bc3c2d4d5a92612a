// Choosing the tile of the input-stationary convolution kernel, as a pure function.
#pragma once
#include "conv/stationary_plan.h"
#include "cuda/conv/direct.h"

typedef struct {
  StationaryPlan plan;
  StationaryArguments arguments; // without the addresses
  BoxParts parts;                // of a step with boxes
  int64_t blocks;
  int shared_bytes;
  int blocks_per_sm; // that the kernel's registers must allow
  double microseconds;
} StationaryChoice;

// The time is INFINITY if the kernel cannot take the step.
void choose_stationary(const Step *step, const GpuTraits *traits, StationaryChoice *choice);
// Fills in the plan's operands from the step that the kernel runs, whose boxes may be parts.
void stationary_describe_operands(const Step *step, StationaryPlan *plan);

// stationary_cost.c
// How many of a window's inputs some tap meets.
int64_t stationary_window_size(const StationaryPlan *plan);
double stationary_microseconds(const Step *step, const GpuTraits *traits,
                               const StationaryChoice *choice);

static inline int stationary_sums(const StationaryPlan *plan) {
  return plan->tile[CONV_CHANNEL] * plan->tile[CONV_DEPTH] * plan->tile[CONV_HEIGHT] *
         plan->tile[CONV_WIDTH];
}
// The weights that a band has.
static inline int64_t stationary_weights(const StationaryPlan *plan) {
  return (int64_t)plan->tile[CONV_CHANNEL] * plan->channels * plan->axes[0].taps *
         plan->axes[1].taps * plan->axes[2].taps;
}
static inline int stationary_pixels(const StationaryPlan *plan) {
  return plan->axes[0].pixels * plan->axes[1].pixels * plan->axes[2].pixels;
}
