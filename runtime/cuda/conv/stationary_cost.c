// The time that the input-stationary kernel takes, by a model of an H100.
#include <math.h>

#include "cuda/conv/stationary.h"

static const double MEMORY_RATE = 12.8; // bytes in a cycle, for each SM
static const double LAUNCH = 2500, LOAD_LATENCY = 2500;
static const double SECTOR = 32, LINE = 128;
static const double PARTIAL_SECTOR = 80; // writing one costs as much as this many bytes

// For one warp.
typedef struct {
  double instructions;
  double wavefronts; // cycles of the L1 cache's pipe
  double bytes;      // to and from memory
} Effort;

int64_t stationary_window_size(const StationaryPlan *plan) {
  int64_t size = plan->channels;
  for (const DirectAxis *axis = plan->axes; axis < plan->axes + WINDOW_AXES; axis++)
    size *= min_i64(axis->span, (int64_t)axis->taps * axis->pixels);
  return size;
}

static double lines_of_warp(double lane_bytes) { return fmin(32, 1 + 31 * lane_bytes / LINE); }

// Adds the accesses of a band to an operand that differs between the lanes.
static void add_accesses(const Step *step, const StationaryPlan *plan, const Instruction *at,
                         Effort *band) {
  const StationaryOperand *use = &plan->operands[at->slot];
  const int64_t *stride = step->operands[at->slot].stride;
  double size = use->element_bytes, each = size * fmax(use->vector, 1), accesses = size / each;
  int along[CONV_RANK];
  for (int d = 0; d < CONV_RANK; d++) {
    along[d] = plan->tile[d] / (at->per_row ? plan->box[d] : 1);
    if (stride[d]) accesses *= along[d];
  }
  double apart = size * (double)(plan->group_lanes > 1 ? stride[CONV_CHANNEL] * group_outputs(step)
                                                       : stride[CONV_WIDTH] * along[CONV_WIDTH]);
  band->instructions += 3 * accesses;
  band->wavefronts += accesses * lines_of_warp(apart);
  if (!apart || (at->per_row && plan->merges_warps)) return;
  double bytes = 32 * each;
  if (at->op == OP_STORE && apart > each) {
    // Stores that fill a sector between them meet in the L2 cache.
    bytes = 32 * fmax(each, fmin(0.65 * apart, 1.5 * SECTOR));
  } else if (at->op == OP_STORE) {
    // Where a tile is one row high, a warp's run goes on into the next row.
    bool wraps =
        plan->group_lanes == 1 && along[CONV_HEIGHT] == 1 &&
        stride[CONV_HEIGHT] * plan->tile[CONV_WIDTH] == step->shape[CONV_WIDTH] * along[CONV_WIDTH];
    int64_t starts = (int64_t)SECTOR;
    for (int d = 0; d < (wraps ? CONV_HEIGHT : CONV_RANK); d++)
      if (stride[d] > 1) starts |= stride[d] * use->element_bytes;
    bytes += 2 * PARTIAL_SECTOR * (1 - (double)(starts & -starts) / SECTOR);
  }
  band->bytes += accesses * bytes;
}

static Effort band_effort(const Step *step, const StationaryPlan *plan) {
  const Program *program = &step->program;
  double weights = (double)stationary_weights(plan), sums = stationary_sums(plan), rows = sums;
  double reads = plan->group_lanes > 1 ? weights : weights / 4;
  double multiply_adds =
      weights * stationary_pixels(plan) * (step->product.a.dtype == DTYPE_F64 ? 2 : 1);
  Effort band = {12 + multiply_adds + reads, reads * (plan->group_lanes > 1 ? 1 : 2), 0};
  for (int d = 0; d < CONV_RANK; d++) rows /= plan->box[d];
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (op_is_reduction(at->op)) {
      band.instructions += sums + plan->merges_warps * (sums / 2 + 20 * rows);
    } else if (op_is_elementwise(at->op)) {
      bool is_merged = at->per_row && plan->merges_warps; // by the later step
      band.instructions += OP_INFO[at->op].cost * (is_merged ? 0 : at->per_row ? rows : sums);
    } else if (at->op == OP_LOAD || at->op == OP_STORE) {
      add_accesses(step, plan, at, &band);
    }
  }
  return band;
}

double stationary_microseconds(const Step *step, const GpuTraits *traits,
                               const StationaryChoice *choice) {
  const StationaryPlan *plan = &choice->plan;
  const Product *product = &step->product;
  double bands = (double)group_outputs(step) / plan->tile[CONV_CHANNEL];
  double loads = (double)stationary_window_size(plan), warps = STATIONARY_THREADS / 32.0;
  double copies = bands * (double)stationary_weights(plan) * plan->group_lanes / STATIONARY_THREADS;
  int64_t apart = plan->group_lanes > 1 ? product->a_k_stride * product->k
                                        : product->window.axes[2].x_stride * plan->axes[2].pixels *
                                              plan->axes[2].step;
  double lines = lines_of_warp((double)apart * (double)dtype_size(product->a.dtype));

  Effort band = band_effort(step, plan);
  double instructions = 120 + 4 * loads + 25 * copies + bands * band.instructions;
  double wavefronts =
      loads * lines + copies * (2 + plan->group_lanes / 4.0) + bands * band.wavefronts;
  double bytes =
      warps * bands * band.bytes + (double)conv_input_bytes(step) / (double)choice->blocks;
  double busy =
      blend(blend(warps * instructions / 4 / 0.9, warps * wavefronts), bytes / MEMORY_RATE);
  double turns = ceil((double)choice->blocks / traits->sm_count);
  double resident = fmin(turns, choice->blocks_per_sm), alone = LOAD_LATENCY + 1.5 * instructions;
  double launches = plan->merges_warps ? 4 : 1;
  return (launches * LAUNCH + turns / resident * blend(resident * busy, alone)) /
         CYCLES_PER_MICROSECOND;
}
