// Narrow convolutions, with no unfolded copy. A thread copies a padded patch of the input, and
// reads each tap as that same patch at an offset. The patch's lines count as one long line, so the
// sums that fall in its margins are computed and dropped.
#include <stdlib.h>
#include <string.h>

#include "cpu/conv.h"

enum {
  MOST_TERMS = 1024,
  MOST_OUTPUTS = 128,        // of a group
  CACHED_WEIGHTS = 48 << 10, // of a group; beyond it BLAS is faster
  MOST_PIXELS = 2048,        // of a block
  MATRIX_BYTES = 1 << 20,    // of the workspace, for the patch and its sums
  SLACK_BYTES = 256 << 10,   // for their padding
};

bool conv_is_narrow(const Step *step) {
  const int64_t outputs = step->shape[CONV_CHANNEL] / step->product.window.groups;
  const int64_t terms = conv_most_terms(step);
  if (terms > MOST_TERMS || outputs > MOST_OUTPUTS || step->product.engine == ENGINE_CUBLAS)
    return false;
  return terms * outputs <= CACHED_WEIGHTS || step->product.engine == ENGINE_DIRECT;
}

typedef struct {
  const Loops *loops;
  const WindowProduct *product;
  int64_t channels;                                // of a group
  int64_t extent[WINDOW_AXES], count[WINDOW_AXES]; // of the blocks of outputs
  Unfolding patch;                                 // of the first block
  int32_t offsets[MOST_TERMS];
} Job;

// The patch along one axis. A stride deals the inputs out to several rows, so that a tap's inputs
// are neighbours. If that would be larger, or drop too many sums, each tap has a row.
static UnfoldedAxis patch_axis(UnfoldedAxis axis, int64_t outputs, bool drops_margin) {
  const int64_t reach = (axis.taps - 1) * llabs(axis.tap_step), margin = reach / axis.step;
  const int64_t rows = min_i64(axis.step, reach + 1);
  axis.count = outputs;
  if (rows * (outputs + margin) >= axis.taps * outputs || (drops_margin && 2 * margin > outputs))
    return axis;
  if (axis.tap_step < 0) axis.start -= reach;
  axis.count += margin;
  axis.taps = rows;
  axis.tap_step = 1;
  return axis;
}

static void find_offsets(Job *job) {
  const Unfolding *whole = &job->product->windows, *patch = &job->patch;
  for (int64_t term = 0; term < job->product->terms; term++) {
    int64_t rest = term, row = 0, column = 0, rows = 1, columns = 1;
    for (int d = WINDOW_AXES - 1; d >= 0; d--) {
      const UnfoldedAxis *axis = &whole->axes[d], *held = &patch->axes[d];
      const int64_t tap = rest % axis->taps;
      const int64_t distance = axis->start + tap * axis->tap_step - held->start;
      const bool has_own_row = held->taps == axis->taps && held->count == job->extent[d];
      row += rows * (has_own_row ? tap : distance % axis->step);
      column += columns * (has_own_row ? 0 : distance / axis->step);
      rest /= axis->taps, rows *= held->taps, columns *= held->count;
    }
    job->offsets[term] = (int32_t)((rest * rows + row) * patch->pitch + column);
  }
}

static void plan_blocks(Job *job) {
  const WindowProduct *product = job->product;
  const int64_t size = (int64_t)dtype_size(product->sums.dtype);
  int64_t pixels = MATRIX_BYTES / size / (product->terms + 2 * product->outputs);
  pixels = min_i64(pixels, MOST_PIXELS);
  Unfolding *patch = &job->patch;
  *patch = product->windows;
  patch->images = patch->rows = patch->columns = 1;
  job->channels = product->terms;
  for (int d = WINDOW_AXES - 1; d >= 0; d--) {
    const UnfoldedAxis *axis = &product->windows.axes[d];
    job->count[d] = divide_up(axis->count, pixels);
    job->extent[d] = divide_up(axis->count, job->count[d]);
    job->count[d] = divide_up(axis->count, job->extent[d]);
    pixels = d == WINDOW_AXES - 1 ? pixels / job->extent[d] : 1;
    patch->axes[d] = patch_axis(*axis, job->extent[d], d == WINDOW_AXES - 1);
    patch->rows *= patch->axes[d].taps;
    patch->columns *= patch->axes[d].count;
    job->channels /= axis->taps;
  }
  patch->rows *= job->channels;
  patch->pitch = patch->columns;
  find_offsets(job);
}

static void sum_block(const Job *job, int64_t block, char *workspace) {
  const WindowProduct *product = job->product;
  const UnfoldedAxis *axes = product->windows.axes;
  const int64_t size = (int64_t)dtype_size(product->sums.dtype);
  Unfolding patch = job->patch;
  int64_t first[WINDOW_AXES], extent[WINDOW_AXES];
  for (int d = WINDOW_AXES - 1; d >= 0; block /= job->count[d--]) {
    first[d] = block % job->count[d] * job->extent[d];
    extent[d] = min_i64(job->extent[d], axes[d].count - first[d]);
    patch.axes[d].start += first[d] * axes[d].step;
  }
  const int64_t group = block % product->groups, image = block / product->groups;
  patch.from += (image * patch.image_stride + group * job->channels * patch.channel_stride) *
                (int64_t)dtype_size(product->dtype);
  patch.to = workspace;
  char *spare = workspace + MATRIX_BYTES + SLACK_BYTES;
  for (int64_t row = 0; row < patch.rows; row++)
    unfold_row(job->loops, &patch, product->dtype, row, spare);

  // What follows the patch is read for sums that are dropped, but subnormals there would be slow.
  char *end = workspace + patch.rows * patch.pitch * size;
  const int64_t line = patch.axes[2].count, overshoot = (line + SHIFTED_COLUMNS) * size;
  memset(end, 0, (size_t)overshoot);
  const ShiftedProduct shifted = {
      .m = product->outputs,
      .n = (extent[1] - 1) * line + extent[2],
      .k = product->terms,
      .a = product->weights + group * product->outputs * product->terms * size,
      .b = workspace,
      .offsets = job->offsets,
      .out = workspace + round_up(end - workspace + overshoot, CACHE_LINE),
      .pitch = round_up(job->extent[1] * line + SHIFTED_COLUMNS, LANES)};
  job->loops->of[product->sums.dtype]->multiply_shifted(&shifted);

  const int64_t pitch = product->sums.stride[CONV_CHANNEL];
  const int64_t pixel =
      ((image * axes[0].count + first[0]) * axes[1].count + first[1]) * axes[2].count + first[2];
  for (int64_t output = 0; output < shifted.m; output++) {
    const Plane plane = {.rows = extent[1],
                         .columns = extent[2],
                         .to = product->sums.data +
                               ((group * shifted.m + output) * pitch + pixel) * size,
                         .to_row = axes[2].count,
                         .to_column = 1,
                         .from = (char *)shifted.out + output * shifted.pitch * size,
                         .from_row = line,
                         .from_column = 1};
    job->loops->copy_plane(&plane, (size_t)size);
  }
}

static void sum_blocks(void *job, char *workspace, int64_t first, int64_t end) {
  for (int64_t block = first; block < end; block++) sum_block(job, block, workspace);
}

void conv_direct(Cpu *cpu, const WindowProduct *product) {
  Job job; // not cleared, as it is large
  job.loops = cpu->loops;
  job.product = product;
  plan_blocks(&job);
  const int64_t blocks =
      product->windows.images * product->groups * product_of(job.count, WINDOW_AXES);
  const double sums = (double)(product->windows.columns * product->groups * product->outputs);
  thread_pool_run(&cpu->pool, sum_blocks, &job, blocks,
                  sums * (0.2 + 0.03 * (double)product->terms));
}
