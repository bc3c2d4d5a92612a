// What follows from the few choices that make a tiling, and whether the kernel can have it.
#include <math.h>

#include "cuda/conv/tile_plan.h"
#include "cuda/matmul/choice.h"

enum {
  MOST_PIECE_SUMS = 32,
  // Registers that a role needs beside those for its data.
  MULTIPLY_REGISTERS = 24,
  EPILOGUE_REGISTERS = 64,
  LOAD_REGISTERS = 36,
  PLACE_REGISTERS = 3,
  SLACK_REGISTERS = 16,
  FEWEST_PRODUCER_REGISTERS = 56,
  MOST_PRODUCER_REGISTERS = 104,
  MOST_CELLS = 28, // of a producer's thread in a chunk: the bits of a mask
  MOST_RAW_HELD = 4,
  MOST_STAGES = 8,
  MOST_CACHED = 8,
  LONGEST_REACH = 1 << 28, // of a coordinate, and of an offset within a patch
  // With more than this, too little of the SM's memory is left as L1 for the loads in flight.
  PREFERRED_SHARED_BYTES = 195 << 10,
};

static bool describe_axis(TiledConv *conv, int axis) {
  const Window *window = &conv->step->product.window;
  const WindowAxis *along = &window->axes[axis - 1];
  int64_t phases = window_phases(window, axis - 1),
          outputs = conv->step->shape[AXIS_DIMENSION(axis)];
  double reach = (double)along->size + fabs((double)along->padding) +
                 (double)along->taps * (double)along->dilation + 1024.0 * (double)along->stride +
                 (double)outputs * (double)(window->transposed ? 1 : along->stride);
  if (phases > MAX_AXIS_PHASES || reach > LONGEST_REACH) return false;

  ConvFactors *factors = &conv->factors;
  TapRun *runs = factors->runs[axis - 1];
  int first = INT32_MAX, last = INT32_MIN;
  for (int i = 0; i < phases; i++) {
    WindowPhase phase = window_phase(window, axis - 1, outputs, i);
    runs[i] = (TapRun){(int)phase.taps, (int)phase.start, (int)phase.tap_step, (int)phase.first_tap,
                       (int)phase.w_step};
    factors->step[axis] = (int)phase.step;
    if (!phase.taps) continue;
    first = (int)min_i64(first, phase.start);
    last = (int)max_i64(last, phase.start + (phase.taps - 1) * phase.tap_step);
  }
  for (int i = 0; i < phases; i++) runs[i].start -= first;
  factors->start[axis] = first, factors->size[axis] = (int)along->size;
  factors->x_stride[axis] = along->x_stride, factors->w_stride[axis - 1] = along->w_stride;
  factors->phases[axis - 1] = (int)phases;
  conv->span[axis] = last - first, conv->pixels[axis] = (int)divide_up(outputs, phases);
  conv->phase_count *= (int)phases;
  return true;
}

static bool has_vectors(const TiledConv *conv) {
  const ConvFactors *factors = &conv->factors;
  uint64_t starts = (uintptr_t)factors->x;
  for (int axis = 0; axis < PIXEL_AXES; axis++)
    starts |= (uint64_t)factors->x_stride[axis] * 2 * (uint64_t)conv->halves;
  return factors->x_channel_stride == 1 && factors->channels % CELL_CHANNELS == 0 &&
         starts % CELL_BYTES == 0;
}

static bool is_tma_stride(const TiledConv *conv, int64_t stride, int64_t size) {
  int64_t bytes = stride * 2 * conv->halves;
  return size == 1 || (bytes > 0 && bytes % 16 == 0 && bytes < (int64_t)1 << 40);
}

static bool suits_tma(const TiledConv *conv) {
  const ConvFactors *factors = &conv->factors;
  int64_t channels = factors->channels * conv->step->product.window.groups;
  bool suits = (uintptr_t)factors->x % 16 == 0 && factors->x_stride[PIXEL_AXES - 1] == 1 &&
               channels <= LONGEST_REACH &&
               is_tma_stride(conv, factors->x_channel_stride, channels);
  for (int axis = 0; axis < PIXEL_AXES - 1; axis++)
    suits &= is_tma_stride(conv, factors->x_stride[axis], factors->size[axis]);
  return suits;
}

bool tiled_conv_init(TiledConv *conv, const Step *step) {
  const Product *product = &step->product;
  DType dtype = product->a.dtype;
  bool splits = dtype == DTYPE_F32 && product->precision != PRECISION_IEEE;
  double terms = (double)product->k;
  for (int axis = 0; axis < WINDOW_AXES; axis++) terms *= (double)product->window.axes[axis].taps;
  if (!(splits || dtype_is_half(dtype)) || terms > LONGEST_REACH ||
      step->shape[CONV_IMAGE] > LONGEST_REACH || step->shape[CONV_CHANNEL] > LONGEST_REACH / 128)
    return false;
  *conv =
      (TiledConv){.step = step,
                  .factors = {.x = product->a.data,
                              .w = product->b.data,
                              .x_stride = {product->a.stride[CONV_IMAGE]},
                              .x_channel_stride = product->a_k_stride,
                              .w_channel_stride = product->b_k_stride,
                              .w_output_stride = product->b.stride[CONV_CHANNEL],
                              .w_group_stride = product->window.w_group_stride,
                              .size = {(int)step->shape[CONV_IMAGE]},
                              .step = {1},
                              .channels = (int)product->k,
                              .outputs = (int)(step->shape[CONV_CHANNEL] / product->window.groups)},
                  .pixels = {(int)step->shape[CONV_IMAGE]},
                  .phase_count = 1,
                  .input_bytes = (double)conv_input_bytes(step),
                  .output_bytes = (double)conv_epilogue_bytes(step),
                  .cached_count = __builtin_popcount(conv_epilogue_cacheable(step, MOST_CACHED)),
                  .halves = splits ? 2 : 1};
  for (int axis = 1; axis < PIXEL_AXES; axis++)
    if (!describe_axis(conv, axis)) return false;
  if (conv->phase_count > MAX_PHASES) return false;
  tiled_conv_add_taps(conv);
  conv->has_vectors = has_vectors(conv), conv->suits_tma = suits_tma(conv);
  return true;
}

static int step_bytes(const TiledConv *conv, const ConvTiling *tiling) {
  return conv->halves * 2 * tiling->columns * CELL_BYTES;
}

int64_t tile_plan_lines(const TiledConv *conv, const ConvTilePlan *plan) {
  return (int64_t)plan->tiles[PIXEL_AXES] * conv->phase_count * plan->tiling.columns;
}

int64_t tile_plan_scratch_bytes(const TiledConv *conv, const ConvTilePlan *plan) {
  int64_t of_line = conv->halves == 2 ? sizeof(LineSummary) + 2 * sizeof(unsigned) : 0;
  return plan->tiles[PIXEL_AXES] * plan->strip_bytes + tile_plan_lines(conv, plan) * of_line +
         (int64_t)(MOST_DISPENSERS * sizeof(unsigned) + sizeof(float));
}

static int registers_at_launch(const ConvTiling *tiling) {
  int groups = tiling->consumers + tiling->producers;
  return 512 / groups / 8 * 8 * groups;
}

// What each producer can have if each consumer has so many.
static int left_for_producers(const ConvTiling *tiling, int of_consumer) {
  int left = (registers_at_launch(tiling) - tiling->consumers * of_consumer) / tiling->producers;
  return (int)min_i64(left - left % 8, MOST_PRODUCER_REGISTERS);
}

// Consumers get some slack if the producers can spare it.
static void share_registers(ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  int with_slack = left_for_producers(tiling, plan->needed_registers + SLACK_REGISTERS);
  int of_producer = (int)max_i64(with_slack, FEWEST_PRODUCER_REGISTERS);
  int left = registers_at_launch(tiling) - tiling->producers * of_producer;
  tiling->consumer_registers = left / tiling->consumers / 8 * 8;
  tiling->producer_registers = left_for_producers(tiling, tiling->consumer_registers);
}

static bool count_registers(const TiledConv *conv, ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  int per_column_pair = conv->phase_count * tiling->row_blocks;
  int sums = per_column_pair * tiling->columns / 2;
  tiling->piece = tiling->columns;
  while (tiling->piece > 8 &&
         (tiling->columns % tiling->piece || per_column_pair * tiling->piece / 2 > MOST_PIECE_SUMS))
    tiling->piece -= 8;
  int operands = conv->halves == 2 ? 8 * plan->longest_block + tiling->panel / 2
                                   : 4 * plan->longest_block * tiling->row_blocks;
  int waiting = tiling->piece < tiling->columns ? sums : 0;
  int needed =
      (int)round_up(max_i64(sums + operands + MULTIPLY_REGISTERS, waiting + EPILOGUE_REGISTERS), 8);
  plan->needed_registers = needed, plan->data_registers = sums + operands;
  return sums <= MOST_SUMS && left_for_producers(tiling, needed) >= FEWEST_PRODUCER_REGISTERS;
}

bool tile_plan_add_roles(const TiledConv *conv, ConvTilePlan *plan) {
  const Window *window = &conv->step->product.window;
  tile_plan_add_panels(conv, plan);
  plan->strips_per_group = (int)divide_up(conv->factors.outputs, plan->tiling.columns);
  plan->tiles[PIXEL_AXES] = plan->strips_per_group * (int)window->groups;
  plan->strip_bytes = (int64_t)plan->chunks * plan->phase_steps * step_bytes(conv, &plan->tiling);
  int64_t weight_bytes =
      conv->step->shape[CONV_CHANNEL] * conv->factors.channels * 2 * conv->halves;
  for (int axis = 0; axis < WINDOW_AXES; axis++) weight_bytes *= window->axes[axis].taps;
  return count_registers(conv, plan) && tile_plan_lines(conv, plan) <= INT32_MAX &&
         tile_plan_scratch_bytes(conv, plan) <=
             weight_bytes + conv_input_bytes(conv->step) + SPARE_SCRATCH_BYTES;
}

int tiling_size(const ConvTiling *tiling, int axis) {
  return tiling->box[axis] *
         (!tiling->range_height && axis == tiling->stacked_axis ? tiling->consumers : 1);
}

// How many stretches of that length a range may touch.
static int64_t most_touched(int64_t range, int64_t length) {
  return divide_up(length - greatest_common_divisor(range, length) + range, length);
}

bool tile_plan_add_range(const TiledConv *conv, ConvTilePlan *plan) {
  enum { DEPTH = 1, HEIGHT, WIDTH, WIDEST = 1024 };
  ConvTiling *tiling = &plan->tiling;
  const int *pixels = conv->pixels;
  int64_t of_image = (int64_t)pixels[HEIGHT] * pixels[WIDTH], range = tiling_rows(tiling);
  if (pixels[DEPTH] > 1 || pixels[WIDTH] > WIDEST || conv->span[HEIGHT] > WIDEST ||
      (double)of_image * pixels[0] > LONGEST_REACH)
    return false;
  tiling->range_height = pixels[HEIGHT];
  tiling->range_gap = conv->span[HEIGHT] / conv->factors.step[HEIGHT];
  plan->range_images = (int)most_touched(range, of_image);
  tiling->stacked_axis = 0, tiling->box[0] = tiling->box[DEPTH] = 1;
  tiling->box[HEIGHT] =
      (int)most_touched(range, pixels[WIDTH]) + (plan->range_images - 1) * tiling->range_gap;
  tiling->box[WIDTH] = pixels[WIDTH];
  return true;
}

static void count_tiles(const TiledConv *conv, ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  const int *pixels = conv->pixels;
  for (int axis = 0; axis < PIXEL_AXES; axis++)
    plan->tiles[axis] =
        tiling->range_height ? 1 : (int)divide_up(pixels[axis], tiling_size(tiling, axis));
  if (tiling->range_height)
    plan->tiles[0] =
        (int)divide_up((int64_t)pixels[0] * pixels[2] * pixels[3], tiling_rows(tiling));
}

// How much further than its box a range may reach in x.
static double range_reach(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvFactors *factors = &conv->factors;
  return fabs((double)factors->x_stride[0]) * plan->range_images +
         fabs((double)factors->x_stride[2]) * conv->pixels[2] * factors->step[2];
}

static PatchAxis patch_axis(const TiledConv *conv, const ConvTiling *tiling, int axis) {
  int pixels = tiling_size(tiling, axis), step = conv->factors.step[axis], span = conv->span[axis];
  if (!span || (axis == PIXEL_AXES - 1 && tiling->folded_taps))
    return (PatchAxis){1, pixels, 0, pixels > 1 ? step : 1, true};
  const TapRun *run = conv->factors.runs[axis - 1];
  PatchAxis by_remainder = {(int)min_i64(step, span + 1), pixels + span / step, 1, step, false};
  PatchAxis by_tap = {run->taps, pixels, run->tap_step, step, true};
  bool has_phases = conv->factors.phases[axis - 1] > 1;
  return has_phases ||
                 (int64_t)by_remainder.runs * by_remainder.length <= (int64_t)by_tap.runs * pixels
             ? by_remainder
             : by_tap;
}

// The box that holds a slab of a patch. It starts on a multiple of 16 bytes.
static bool add_raw_box(const TiledConv *conv, ConvTilePlan *plan) {
  enum { WIDTH = PIXEL_AXES - 1, LONGEST_SIDE = 256 };
  ConvTiling *tiling = &plan->tiling;
  const ConvFactors *factors = &conv->factors;
  // Past a group's last channel there are no zeros, but the next group.
  if (tiling->is_ragged && conv->step->product.window.groups > 1) return false;
  tiling->raw_channels =
      tiling->folded_taps ? factors->channels : tiling->planes / tiling->slabs * CELL_CHANNELS;
  int64_t alignment = 8 / conv->halves, bytes = 2L * conv->halves * tiling->raw_channels;
  for (int axis = 0; axis < PIXEL_AXES; axis++) {
    int64_t advance = (int64_t)tiling_size(tiling, axis) * factors->step[axis];
    // Runs are equally long, so the last place may lie beyond the last tap.
    PatchAxis along = tiling->patch[axis];
    int64_t side = (along.runs - 1L) * along.run_step + (along.length - 1L) * along.step + 1;
    if (axis == WIDTH) {
      if (tiling->folded_taps) side += conv->span[axis];
      bool shifts_alike = advance % alignment == 0 || plan->tiles[WIDTH] == 1;
      side = round_up(side + ((shifts_alike ? factors->start[WIDTH] : -1) & (alignment - 1)),
                      alignment);
    }
    if (side > LONGEST_SIDE || (bytes *= side) > MIB) return false;
    tiling->raw[axis] = (int)side;
  }
  plan->raw_bytes = (int)round_up(bytes, 128);
  return true;
}

// The weights stay if they leave room for two chunks. Otherwise the rings grow in turn.
static bool share_memory(const TiledConv *conv, const GpuTraits *traits, ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  bool splits = conv->halves == 2;
  int cells = tiling->planes * tiling->plane_pitch + 1;
  int chunk = cells * conv->halves * CELL_BYTES + 48 + 96 * tiling->producers,
      raw = plan->raw_bytes;
  int notes =
      splits ? 12 * conv->phase_count * tiling->columns + 8 * tiling->row_blocks * ROW_BLOCK : 16;
  int of_consumer = 4 * (tiling->piece * tiling->finish.pitch[CONV_CHANNEL] +
                         tiling->cached_count * tiling->columns) +
                    notes + 32;
  int others = tiling->consumers * of_consumer + 544 + TILE_QUEUE_BYTES;
  int block = plan->largest_block * step_bytes(conv, tiling), strips = plan->tiles[PIXEL_AXES];
  int least = others + 2 * (chunk + raw);
  bool stays = least + plan->strip_bytes <= traits->shared_per_block &&
               strips <= min_i64(traits->sm_count / 4, MOST_DISPENSERS);
  tiling->patch_stages = 2, tiling->raw_stages = raw ? 2 : 0, tiling->weight_stages = stays ? 0 : 3;
  int room = (raw ? traits->shared_per_block : PREFERRED_SHARED_BYTES) - least -
             (stays ? (int)plan->strip_bytes : 3 * block);
  for (int turn = 0; turn < 2; turn++) {
    if (!stays && block <= room) room -= block, tiling->weight_stages++;
    if (chunk <= room) room -= chunk, tiling->patch_stages++;
    if (raw && raw <= room) room -= raw, tiling->raw_stages++;
  }
  for (; raw && raw <= room && tiling->raw_stages < min_i64(2L * tiling->slabs, MOST_STAGES);
       room -= raw)
    tiling->raw_stages++;
  // Short k-blocks hide little of the weights' latency.
  for (; !stays && block <= room && tiling->weight_stages < MOST_STAGES; room -= block)
    tiling->weight_stages++;
  int weights = stays ? (int)plan->strip_bytes : tiling->weight_stages * block;
  others += tiling->raw_stages * raw;
  tiling->fixed_bytes = (others + tiling->patch_stages * chunk) / 128 * 128;
  plan->shared_bytes = tiling->fixed_bytes + weights;
  plan->grid = stays ? traits->sm_count / strips * strips : traits->sm_count;
  return plan->shared_bytes <= traits->shared_per_block;
}

static int producer_rounds(const ConvTilePlan *plan, int sharers) {
  const ConvTiling *tiling = &plan->tiling;
  int threads = WARPGROUP * tiling->producers - (tiling->weight_stages ? 32 : 0);
  return (int)divide_up(plan->patch_places, threads / sharers);
}

// Threads share a place if that leaves fewer of them idle.
static bool share_cells(const TiledConv *conv, ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  int slab_planes = tiling->planes / tiling->slabs;
  for (int sharers = 2; sharers <= 4 && !tiling->has_vectors && !tiling->folded_taps; sharers *= 2)
    if (slab_planes % sharers == 0 && producer_rounds(plan, sharers) * tiling->sharers <
                                          producer_rounds(plan, tiling->sharers) * sharers * 0.9)
      tiling->sharers = sharers;
  int rounds = producer_rounds(plan, tiling->sharers), planes = slab_planes / tiling->sharers;
  int of_cell = tiling->has_vectors ? 4 * conv->halves : CELL_CHANNELS;
  int spare = tiling->producer_registers - LOAD_REGISTERS;
  int room = (int)max_i64(spare * planes / (of_cell * planes + PLACE_REGISTERS), 2);
  if (plan->raw_bytes) room = (int)min_i64(room, MOST_RAW_HELD);
  // A batch is some whole rounds, or an equal share of one.
  int batches = (int)(room < planes ? divide_up(planes, room) : divide_up(rounds, room / planes));
  tiling->held_cells =
      (int)(room < planes ? divide_up(planes, batches) : divide_up(rounds, batches) * planes);
  plan->cell_batches = tiling->slabs * batches * (room < planes ? rounds : 1);
  plan->producer_cells = tiling->slabs * rounds * planes;
  return plan->producer_cells <= MOST_CELLS;
}

bool tile_plan_add_patch(const TiledConv *conv, const GpuTraits *traits, int raw_slabs,
                         ConvTilePlan *plan) {
  ConvTiling *tiling = &plan->tiling;
  const ConvFactors *factors = &conv->factors;
  tiling->slabs = raw_slabs ? raw_slabs : 1, tiling->cached_count = conv->cached_count;
  double places = 1, tiles = plan->tiles[PIXEL_AXES];
  double reach = fabs((double)factors->x_channel_stride) * CELL_CHANNELS * tiling->planes;
  for (int axis = 0; axis < PIXEL_AXES; axis++) {
    PatchAxis along = tiling->patch[axis] = patch_axis(conv, tiling, axis);
    int size = tiling_size(tiling, axis);
    places *= (double)along.runs * along.length;
    reach += fabs((double)factors->x_stride[axis]) *
             ((size - 1.0) * factors->step[axis] + conv->span[axis]);
  }
  if (tiling->range_height) reach += range_reach(conv, plan);
  count_tiles(conv, plan);
  for (int axis = 0; axis < PIXEL_AXES; axis++) tiles *= plan->tiles[axis];
  if (places * tiling->planes * CELL_BYTES > traits->shared_per_block ||
      reach > 4.0 * LONGEST_REACH || tiles > INT32_MAX)
    return false;
  plan->patch_places = tiling->plane_pitch = (int)places;
  tiling->sharers =
      tiling->has_vectors ? (int)greatest_common_divisor(tiling->planes, 8 / conv->halves) : 1;
  // Neighbouring lanes that share a place store to different banks.
  while (tiling->sharers > 1 && tiling->plane_pitch % 8 != 8 / tiling->sharers)
    tiling->plane_pitch++;
  if (raw_slabs && !add_raw_box(conv, plan)) return false;
  share_registers(plan);
  if (!tile_plan_add_finish(conv, plan) || !share_memory(conv, traits, plan)) return false;
  plan->grid = (int)fmin(plan->grid, tiles);
  return share_cells(conv, plan);
}
