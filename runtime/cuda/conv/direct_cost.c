// The time that the direct kernel takes, by a model fitted to an H100.
#include <math.h>

#include "cuda/conv/direct.h"

// What one SM's share of each comes to in a cycle, in bytes.
static const double MEMORY_RATE = 13.6, L2_RATE = 22;
static const double LAUNCH = 2500, COPY_LATENCY = 1500, EPILOGUE_LATENCY = 1000;

// For one block.
typedef struct {
  double instructions; // of one thread
  double wavefronts;   // cycles of the shared memory's pipe
} Effort;

// The cycles that a warp's read of vectors takes, where lanes run along rows of the patch.
static double read_wavefronts(const DirectPlan *plan, int size) {
  const DirectAxis *height = &plan->axes[1], *width = &plan->axes[2];
  int apart = width->pixels * width->step / plan->runs, vector = (int)min_i64(apart & -apart, 4);
  int bytes = (int)max_i64((int64_t)vector * size, 4), together = 128 / bytes, uses[32] = {0};
  int most = 0;
  for (int lane = 0; lane < together; lane++) {
    int row = lane / width->lanes * height->pixels * height->step;
    int at = (row * height->pitch + lane % width->lanes * apart) * size / bytes;
    most = (int)max_i64(most, ++uses[at % together]);
  }
  return most * 32.0 / together;
}

static Effort multiplying(const Step *step, const DirectChoice *choice, double batches) {
  const DirectPlan *plan = &choice->plan;
  const DirectAxis *depth = &plan->axes[0], *height = &plan->axes[1], *width = &plan->axes[2];
  DType dtype = step->product.a.dtype;
  int size = (int)dtype_size(dtype), sums = direct_thread_sums(plan);
  // For each row of the window:
  double rows = height->pixels;
  bool shares_rows = plan->unrolled_axes > 1 && height->phases == 1;
  if (shares_rows)
    rows = fmin(rows, (double)height->span / height->lanes / height->taps +
                          (1 - 1.0 / height->lanes) * height->dilation);
  double reach = width->span - (width->lanes - 1) * width->pixels * width->step;
  double inputs = rows * fmin(reach + 3.0 * plan->runs, (width->pixels + 3.0) * width->taps);
  double reads = inputs / fmin(width->pixels, 4);
  double weight_reads = (double)(width->taps * divide_up(plan->outputs, 4));
  double row = (double)sums / width->phases * width->taps * (dtype == DTYPE_F64 ? 2 : 1) + reads +
               weight_reads + (size == 2 ? inputs * 0.7 : 0) +
               (plan->unrolled_axes > 1 ? 8.0 / height->taps
                : height->phases > 1    ? 20
                                        : 12);
  // Beside all those sums, so many weights leave too few registers to read ahead.
  if (plan->outputs > 4 && sums > 32) row *= 1.07;
  double window_rows = (double)step->product.k * depth->taps * height->taps;
  double stagings = depth->phases * height->phases * (2 * batches - 1);
  double warps = (double)divide_up(direct_workers(plan), 32);
  return (Effort){plan->rounds * (window_rows * row + stagings * (10 + sums * 1.25) + 30 * batches),
                  warps * (window_rows * (reads * read_wavefronts(plan, size) +
                                          weight_reads * (plan->outputs >= 4 ? 2 : 1)) +
                           stagings * sums * (width->pixels * width->phases % 8 ? 1 : 2))};
}

// The share of each sector that the copies use.
static double sector_use(const Step *step, const DirectPlan *plan) {
  const Product *product = &step->product;
  double size = (double)dtype_size(product->a.dtype);
  double apart = size * (double)max_i64(product->window.axes[2].x_stride, 1);
  double run = plan->channel_lanes * size;
  if (run < apart) return run / fmin(apart, 32 * ceil(run / 32));
  run *= plan->axes[2].span;
  return plan->axes[2].span >= product->window.axes[2].size ? 1 : run / (run + 32);
}

double direct_microseconds(const Step *step, const GpuTraits *traits, const DirectChoice *choice,
                           double epilogue_cost) {
  const DirectPlan *plan = &choice->plan;
  const StagedTile *tile = &choice->tile;
  unsigned tiles[DIGIT_COUNT];
  double blocks = (double)direct_count_tiles(step, choice, tiles), threads = tile->threads;
  double k = (double)step->product.k, batches = ceil(k / plan->channels);
  double points = 1, places = plan->images, weights = k * tile->size[CONV_CHANNEL];
  for (int d = 0; d < CONV_RANK; d++) points *= tile->size[d];
  for (int axis = 0; axis < WINDOW_AXES; axis++) {
    places *= plan->axes[axis].span;
    weights *= plan->axes[axis].taps;
  }
  double inputs = places * k * plan->groups, copies = inputs / plan->copy_vector;
  double located = plan->channel_lanes > 1 ? copies : places / plan->copy_vector * batches;

  Effort effort = multiplying(step, choice, batches);
  effort.instructions += 200 + 80 * batches + epilogue_cost * points / threads +
                         (24 * located + 5 * copies + (8 + 20.0 / plan->bands) * weights) / threads;
  effort.wavefronts += (inputs * (plan->channel_lanes > 1 ? 6 : 2) + 4 * weights + 2 * points) / 32;

  double size = (double)dtype_size(step->product.a.dtype);
  double stored = (double)conv_epilogue_bytes(step) / blocks;
  int fast = conv_epilogue_lane_dimension(step);
  double run = tile->size[fast] >= step->shape[fast] ? INFINITY : tile->size[fast] * size;
  double memory = (stored * (1 + 64 / run) + (double)conv_input_bytes(step) / blocks) / MEMORY_RATE;
  double l2 = (stored * (1 + 32 / run) + inputs * size / sector_use(step, plan)) / L2_RATE;
  double busy =
      blend(blend(effort.instructions * threads / 128 / 0.9, effort.wavefronts), fmax(memory, l2));

  double turns = ceil(blocks / traits->sm_count), resident = fmin(turns, choice->blocks_per_sm);
  double alone = COPY_LATENCY * batches + EPILOGUE_LATENCY + 1.5 * effort.instructions + memory;
  return (LAUNCH + turns / resident * blend(resident * busy, alone)) / CYCLES_PER_MICROSECOND;
}
