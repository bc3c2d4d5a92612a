// Lays a tile of the direct kernel out in shared memory. kernels/conv/direct_plan.h has the words.
#include "cuda/conv/direct.h"

enum {
  LONGEST_UNROLLED =
      1200,           // multiply-adds in the inner loop, if that takes several rows of the window
  LONGEST_ROW = 4096, // and if it takes one
  MOST_UNROLLED_PHASES = 8,
  // These keep sums short enough for the contract of docs/numerics.md.
  BATCH_TERMS = 256,
  MOST_BATCHES = 1024,
  BATCH_BYTES = 28 << 10,
  REGISTERS = 1 << 16,
};

int64_t direct_count_tiles(const Step *step, const DirectChoice *choice, unsigned *tiles) {
  const int *size = choice->tile.size;
  tiles[DIGIT_BAND] = (unsigned)divide_up(group_outputs(step), size[CONV_CHANNEL]);
  tiles[DIGIT_GROUP] = (unsigned)divide_up(step->product.window.groups, choice->plan.groups);
  tiles[DIGIT_IMAGE] = (unsigned)divide_up(step->shape[CONV_IMAGE], size[CONV_IMAGE]);
  for (int d = CONV_FIRST_AXIS; d < CONV_RANK; d++)
    tiles[DIGIT_WIDTH + CONV_WIDTH - d] = (unsigned)divide_up(step->shape[d], size[d]);
  int64_t count = 1;
  for (int i = 0; i < DIGIT_COUNT; i++) count *= tiles[i];
  return count;
}

// Vectors must lie wholly inside a row of the input, or wholly in its padding.
static int choose_copy_vector(const Step *step, const DirectChoice *choice) {
  const Product *product = &step->product;
  const WindowAxis *axes = product->window.axes;
  const DirectAxis *width = &choice->plan.axes[2];
  if (!choice->specialized || choice->plan.runs > 1 || axes[2].x_stride != 1) return 1;
  int64_t size = (int64_t)dtype_size(product->a.dtype), tile = choice->tile.size[CONV_WIDTH];
  int64_t lengths = 16 / size | axes[2].size | axes[1].x_stride | axes[0].x_stride |
                    product->a_k_stride | product->a.stride[CONV_IMAGE] |
                    (int64_t)((uintptr_t)product->a.data % 16) / size;
  if (tile < step->shape[CONV_WIDTH]) lengths |= tile / width->phases * width->step;
  return (int)(lengths & -lengths);
}

// Returns the bytes of the sums.
static int64_t lay_out_sums(const Step *step, DirectChoice *choice) {
  const DirectPlan *plan = &choice->plan;
  StagedTile *tile = &choice->tile;
  int64_t pitch = 1;
  for (int d = CONV_RANK - 1; d >= CONV_FIRST_AXIS; d--) {
    const DirectAxis *along = &plan->axes[d - CONV_FIRST_AXIS];
    int size = along->lanes * along->pixels * along->phases;
    tile->pitch[d] = (int)pitch;
    pitch *= size;
    // So that the epilogue's lanes do not idle.
    if (choice->specialized && step->shape[d] * 8 <= size * 7L) size = (int)step->shape[d];
    tile->size[d] = size;
  }
  tile->size[CONV_IMAGE] = plan->images;
  tile->pitch[CONV_IMAGE] = (int)pitch;
  pitch = round_up(pitch * plan->images, 4);
  // An odd number of vectors spreads the channels over the banks.
  tile->size[CONV_CHANNEL] = plan->groups * plan->bands * plan->outputs;
  tile->pitch[CONV_CHANNEL] = (int)(pitch |= 4);
  return pitch * tile->size[CONV_CHANNEL] *
         (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
}

// Returns the inputs of one channel and image.
static int64_t lay_out_patch(const Step *step, DirectChoice *choice) {
  DirectPlan *plan = &choice->plan;
  plan->copy_vector = choose_copy_vector(step, choice);
  int64_t pitch = 1, unit = max_i64(4, plan->copy_vector);
  for (int axis = WINDOW_AXES - 1; axis >= 0 && pitch < INT32_MAX; axis--) {
    DirectAxis *along = &plan->axes[axis];
    direct_measure_axis(step, axis, axis == 2 ? plan->copy_vector : 1, along);
    along->pitch = (int)pitch;
    pitch *= axis == 2 ? round_up(along->span, unit * plan->runs) : along->span;
  }
  return has_channels_last(step) ? pitch | unit : pitch;
}

static bool offsets_fit(const Step *step, const DirectPlan *plan) {
  double x = 0, w = 0;
  for (int axis = 0; axis < WINDOW_AXES; axis++) {
    const WindowAxis *along = &step->product.window.axes[axis];
    x += (double)along->x_stride * plan->axes[axis].span;
    w += (double)along->w_stride * (double)along->taps;
  }
  return x <= INT32_MAX && w <= INT32_MAX;
}

static int count_unrolled_axes(const DirectPlan *plan, int64_t row) {
  const DirectAxis *depth = &plan->axes[0], *height = &plan->axes[1];
  int64_t plane = row * height->taps, phases = (int64_t)depth->phases * height->phases;
  if (plane * depth->taps <= LONGEST_UNROLLED && phases <= MOST_UNROLLED_PHASES) return 3;
  return plane <= LONGEST_UNROLLED && height->phases == 1 ? 2 : 1;
}

bool direct_lay_out(const Step *step, const GpuTraits *traits, DirectChoice *choice) {
  DirectPlan *plan = &choice->plan;
  const DirectAxis *height = &plan->axes[1], *width = &plan->axes[2];
  int64_t size = (int64_t)dtype_size(step->product.a.dtype), k = step->product.k;
  int64_t sum_size = (int64_t)dtype_size(dtype_compute(step->product.a.dtype));
  int row = direct_thread_sums(plan) / width->phases * width->taps;
  if (direct_workers(plan) > DIRECT_THREADS * plan->rounds || row > LONGEST_ROW) return false;
  choice->tile.threads =
      (int)round_up(max_i64(divide_up(direct_workers(plan), plan->rounds), 64), 32);
  plan->unrolled_axes = choice->specialized ? count_unrolled_axes(plan, row) : 1;

  int64_t sums = lay_out_sums(step, choice), plane = lay_out_patch(step, choice);
  if (sums > traits->shared_per_block || plane > traits->shared_per_block) return false;
  int64_t taps = (int64_t)plan->axes[0].taps * height->taps * width->taps;
  int64_t patch = plane * plan->images * plan->groups * size;
  int64_t weights = taps * choice->tile.size[CONV_CHANNEL] * sum_size;
  int64_t most = min_i64(BATCH_TERMS / taps, BATCH_BYTES / (patch + weights));
  int64_t batches = plan->groups > 1 ? 1 : divide_up(k, max_i64(most, 1));
  int64_t channels = divide_up(k, batches);
  int64_t patch_bytes = round_up(patch * channels, 16);
  if (sums + patch_bytes + weights * channels > traits->shared_per_block ||
      batches > MOST_BATCHES || channels * taps > 4L * BATCH_TERMS || !offsets_fit(step, plan))
    return false;

  plan->channels = (int)channels;
  plan->channel_pitch = (int)plane;
  plan->image_pitch = plan->channel_pitch * plan->channels * plan->groups;
  plan->channel_lanes = has_channels_last(step) ? plan->channels * plan->groups : 1;
  plan->patch_offset = (int)sums;
  plan->weights_offset = (int)(sums + patch_bytes);
  plan->shared_bytes = plan->weights_offset + (int)(weights * channels);
  int registers = (int)max_i64(64, 56 + direct_thread_sums(plan) * sum_size / 4 * 9 / 8);
  int64_t fit = min_i64(REGISTERS / (registers * choice->tile.threads),
                        (traits->shared_per_block + 1024) / (plan->shared_bytes + 1024));
  choice->blocks_per_sm = (int)max_i64(fit, 1);
  unsigned tiles[DIGIT_COUNT];
  return direct_count_tiles(step, choice, tiles) <= INT32_MAX;
}
