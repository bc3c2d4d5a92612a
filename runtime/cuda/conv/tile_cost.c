// How long a tiling of a convolution takes, by a model fitted to an H100.
#include <math.h>

#include "cuda/conv/tile_plan.h"

enum { WIDTH = PIXEL_AXES - 1 };

// The constants are a fit to 4000 timings of 190 layers on an H100 and an H200, with errors of 11%.
// It also weighs how much slower than the best timed plan the chosen one is. So a constant tells
// what its feature costs, but not why. Times are in cycles of an SM.
static const double LAUNCH = 12000;
// The bytes that an SM moves in a cycle while all do, and the share of that time that nothing
// hides.
static const double MEMORY_BYTES = 19, PREPASS_BYTES = 3.7, MEMORY_IN_TURN = 0.12;

// What one tile takes of each resource.
typedef struct {
  double tensor, shared, memory;
} Demands;

static double wgmma_cycles(const ConvTilePlan *plan) {
  return (double)plan->wgmma_cycles * plan->chunks;
}

static double tile_count(const ConvTilePlan *plan) {
  double tiles = 1;
  for (int d = 0; d < TILE_DIGITS; d++) tiles *= plan->tiles[d];
  return tiles;
}
static double tile_cells(const ConvTilePlan *plan) {
  return (double)plan->chunks * plan->tiling.planes * plan->patch_places;
}
static double thread_outputs(const TiledConv *conv, const ConvTiling *tiling) {
  return tiling->row_blocks * conv->phase_count * tiling->columns / 2.0;
}

// How many times their own bytes the runs of a patch cost, in whole sectors and separate requests.
static double load_overhead(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  int run = tiling->has_vectors ? CELL_CHANNELS * tiling->planes : tiling->patch[WIDTH].length;
  bool is_whole_row = !tiling->has_vectors && plan->tiles[WIDTH] == 1;
  return 1 + (is_whole_row ? 8 : 64) / (2.0 * conv->halves * run);
}

static double misalignment(int64_t starts) {
  enum { SECTOR = 32 };
  return 1 - (double)greatest_common_divisor(starts, SECTOR) / SECTOR;
}

// A warp stores held sums in runs of eight pixels, with their phases along the width.
static int64_t held_run_bytes(const TiledConv *conv, const ConvTiling *tiling) {
  return 16L * conv->halves * tiling->finish.phases[CONV_WIDTH];
}

// How many further stores those phases take, where one takes a vector that divides `points`.
static double further_stores(int64_t phases, int64_t points) {
  int64_t vector = greatest_common_divisor(greatest_common_divisor(phases, 4), points);
  return (double)phases / (double)vector - 1;
}

static double held_overhead(const TiledConv *conv, const ConvTiling *tiling) {
  const double run_bytes = 2.8, partial_bytes = 63, further_store = 1.87;
  const int64_t *shape = conv->step->shape;
  int64_t phases = tiling->phases[TAP_AXES - 1], run = held_run_bytes(conv, tiling);
  int64_t points = tiling->range_height && conv->phase_count == 1
                       ? shape[CONV_HEIGHT] * shape[CONV_WIDTH]
                       : shape[CONV_WIDTH] | tiling->box[WIDTH] * phases;
  return (run_bytes + partial_bytes * misalignment(2L * conv->halves * points | run)) /
             (double)run +
         further_store * further_stores(phases, phases);
}

// Writing part of a sector costs as much as moving a few whole ones. It costs more in a kernel with
// TMA or with many columns, and less where the next consumer writes the rest.
static double store_overhead(const TiledConv *conv, const ConvTilePlan *plan) {
  const double run_bytes = 12, longest_run = 450, partial_bytes = 140, next_consumer = 0.076;
  const double with_tma = 0.03, partial_with_tma = 0.35, for_64_columns = 0.074;
  const ConvTiling *tiling = &plan->tiling;
  int64_t element = 2L * conv->halves, row = conv->step->shape[CONV_WIDTH] * element;
  int64_t run = element * tiling->box[WIDTH] * tiling->phases[TAP_AXES - 1];
  if (conv_epilogue_lane_dimension(conv->step) == CONV_CHANNEL)
    run = element * tiling->piece, row = element * conv->step->shape[CONV_CHANNEL];
  else if (run >= row)
    run = row = row * tiling->box[WIDTH - 1] * tiling->phases[TAP_AXES - 2];
  bool has_tma = plan->raw_bytes;
  double joined = 1 + (tiling->stacked_axis == WIDTH) * next_consumer * (tiling->consumers - 1);
  double partial = partial_bytes * misalignment(row | run) * (1 + has_tma * partial_with_tma) *
                   (1 + for_64_columns * tiling->columns / 64);
  bool stores_held = plan->holds_sums && step_stores_points(conv->step);
  return 1 + has_tma * with_tma + (run_bytes + partial) / fmin((double)run * joined, longest_run) +
         (stores_held ? held_overhead(conv, tiling) : 0);
}

// The eight rows of an ldmatrix conflict where a box's row ends among them.
static double row_conflicts(const ConvTiling *tiling) {
  const double conflict = 0.4;
  int width = tiling->box[WIDTH];
  return width % 8 && tiling->patch[WIDTH].length != width ? 1 + conflict * fmin(1, 7.0 / width)
                                                           : 1;
}

static Demands tile_demands(const TiledConv *conv, const GpuTraits *traits,
                            const ConvTilePlan *plan) {
  // Turns of the shared memory and the L1 cache: for 128 bytes that are loaded, for as many that
  // TMA brings, and for a cell whose lanes each load from a line of their own.
  const double loaded = 2.8, by_tma = 0.9, scattered_cell = 3.43;
  const ConvTiling *tiling = &plan->tiling;
  double row_blocks = tiling->consumers * tiling->row_blocks;
  double patch = tile_cells(plan) * CELL_BYTES * conv->halves;
  double raw = (double)plan->raw_bytes * tiling->slabs * plan->chunks;
  double streamed = tiling->weight_stages ? (double)plan->strip_bytes : 0;
  double filled = patch * (1 + loaded * load_overhead(conv, plan)) + by_tma * raw + streamed;
  double of_chunk = 16 * conv->halves * row_conflicts(tiling) * plan->chunk_steps +
                    (2 * conv->halves - 1) * tiling->columns / 4.0 * plan->phase_steps;
  bool is_scattered =
      !tiling->has_vectors && conv->factors.x_channel_stride == 1 && conv->factors.channels > 1;
  double bytes = conv->input_bytes + conv->output_bytes * store_overhead(conv, plan);
  return (Demands){.tensor = row_blocks * wgmma_cycles(plan),
                   .shared = row_blocks * plan->chunks * of_chunk + filled / 128 +
                             is_scattered * scattered_cell * tile_cells(plan),
                   .memory =
                       bytes / tile_count(plan) / MEMORY_BYTES * plan->grid / traits->sm_count};
}

// A producer's, for a chunk.
static double filling_cycles(const TiledConv *conv, const ConvTilePlan *plan) {
  const double chunk = 830, slab = 480, cell[] = {80, 280};
  const double further_consumer = 0.15, further_producer = 0.19;
  const double raw_row = 0.93, strided_cell = 15, strided_batch = 630;
  const ConvTiling *tiling = &plan->tiling;
  double crowding =
      1 + further_consumer * (tiling->consumers - 2) + further_producer * (tiling->producers - 1);
  double cycles =
      chunk + (tiling->slabs - 1) * slab + plan->producer_cells * cell[conv->halves - 1] * crowding;
  if (!plan->raw_bytes)
    return cycles + plan->producer_cells * strided_cell + plan->cell_batches * strided_batch;
  return cycles +
         raw_row * plan->raw_bytes * tiling->slabs / (2 * conv->halves * tiling->raw[WIDTH]);
}

// How often a consumer waits for the tensor cores in a tile.
static double tile_waits(const TiledConv *conv, const ConvTilePlan *plan) {
  return (double)plan->chunks * plan->waits * (conv->halves == 2 ? plan->tiling.row_blocks : 1);
}

// A consumer's, for a tile. The cells of an unpaired k-step are at different taps.
static double multiplying_cycles(const TiledConv *conv, const ConvTilePlan *plan) {
  const double chunk = 790, streamed_block = 45, unpaired_step = 38;
  const double wait = 13, for_further_consumer = 100, for_split_column = 3.1;
  const ConvTiling *tiling = &plan->tiling;
  double of_chunk = chunk + (tiling->weight_stages ? plan->chunk_blocks * streamed_block : 0);
  if (tiling->planes % 2) of_chunk += unpaired_step * plan->chunk_steps * tiling->row_blocks;
  double of_wait = wait + (tiling->consumers - 2) * for_further_consumer +
                   (conv->halves == 2) * tiling->panel * for_split_column;
  return tiling->row_blocks * wgmma_cycles(plan) + plan->chunks * of_chunk +
         tile_waits(conv, plan) * of_wait;
}

// A consumer's, for a tile. `epilogue` is the program's instructions for each output.
static double finishing_cycles(const TiledConv *conv, const ConvTilePlan *plan, double epilogue) {
  const double held_tile = 150, range = 130, with_reductions = 2.5, further_consumer = 0.094;
  // For each output:
  const double guard = 22, staged_store = 27, staged_reduction = 12;
  const double held_store = 20, held_phase = 0.79, further_store = 87;
  const ConvTiling *tiling = &plan->tiling;
  const Step *step = conv->step;
  double of_output =
      epilogue * (step_has_boxes(step) ? with_reductions : 1) + (conv->halves == 2) * guard;
  if (!plan->holds_sums)
    of_output += step_stores_points(step) * staged_store + step_has_boxes(step) * staged_reduction;
  else if (step_stores_points(step))
    of_output +=
        held_store + held_phase * conv->phase_count +
        further_store * further_stores(tiling->finish.phases[CONV_WIDTH], step->shape[CONV_WIDTH]);
  double crowding = 1 + further_consumer * (tiling->consumers - 2);
  return plan->holds_sums * held_tile + (tiling->range_height ? range : 0) +
         thread_outputs(conv, tiling) * of_output * crowding;
}

// Shares of a tile's time. Most are for consumers that are short of registers, and spill some.
static double penalty(const TiledConv *conv, const ConvTilePlan *plan) {
  const double few_registers = 0.13, plenty = 80, four_row_blocks = 0.018, plenty_for_four = 60;
  const double narrow_panels = 0.024, held_with_tma = 0.011, held_wide_stores = 0.0099,
               strips = 0.028;
  const ConvTiling *tiling = &plan->tiling;
  int spare = tiling->consumer_registers - plan->data_registers;
  double shares = few_registers * fmax(0, 1 - spare / plenty) +
                  four_row_blocks * (tiling->row_blocks == 4 && spare < plenty_for_four) +
                  narrow_panels * (tiling->panel < tiling->columns) * (tiling->consumers - 2);
  if (plan->holds_sums && plan->raw_bytes) shares += held_with_tma;
  if (plan->holds_sums && tiling->columns > 96 && step_stores_points(conv->step))
    shares += held_wide_stores;
  return shares + strips * (plan->tiles[PIXEL_AXES] > 1);
}

static double fourth_power(double x) { return x * x * x * x; }

double tile_plan_microseconds(const TiledConv *conv, const GpuTraits *traits,
                              const ConvTilePlan *plan, double epilogue) {
  const double issued_for_wait = 77, issued_for_instruction = 0.3;
  const double hidden_by_loads = 0.5, hidden_by_others = 0.077;
  const double cell[] = {0.018, 0.06}, strided_cell = 0.25;
  const ConvTiling *tiling = &plan->tiling;
  Demands demands = tile_demands(conv, traits, plan);
  double filling = filling_cycles(conv, plan), producer = plan->chunks * filling;
  double issue =
      tiling->consumers * (issued_for_wait * tile_waits(conv, plan) +
                           issued_for_instruction * thread_outputs(conv, tiling) * epilogue);
  double of_sm = fmax(demands.tensor, fmax(demands.shared, issue));
  // The longest of these would decide if they overlapped perfectly.
  double overlapped =
      sqrt(sqrt(fourth_power(of_sm) + fourth_power(demands.memory) +
                fourth_power(multiplying_cycles(conv, plan)) + fourth_power(producer)));
  // The memory and the producers go on during an epilogue, and so may other consumers, unless they
  // share a ring of weights.
  double finishing = finishing_cycles(conv, plan, epilogue);
  double hiding = hidden_by_loads * fmax(demands.memory, producer) +
                  (tiling->weight_stages ? 0 : hidden_by_others * overlapped);
  double tile = overlapped + finishing * (1 - hiding / (overlapped + finishing)) +
                MEMORY_IN_TURN * demands.memory + cell[conv->halves - 1] * tile_cells(plan);
  if (!plan->raw_bytes) tile += strided_cell * tile_cells(plan) * load_overhead(conv, plan);

  double prepass = (double)tile_plan_scratch_bytes(conv, plan) / traits->sm_count / PREPASS_BYTES;
  double all_tiles = ceil(tile_count(plan) / plan->grid) * tile * (1 + penalty(conv, plan));
  return (LAUNCH + prepass + filling + all_tiles + finishing / 2) / CYCLES_PER_MICROSECOND;
}

double tile_plan_least_microseconds(const TiledConv *conv, const GpuTraits *traits,
                                    const ConvTilePlan *plan) {
  double row_blocks = (double)plan->tiles[PIXEL_AXES] / ROW_BLOCK / traits->sm_count;
  for (int axis = 0; axis < PIXEL_AXES; axis++) row_blocks *= conv->pixels[axis];
  return (LAUNCH + row_blocks * wgmma_cycles(plan)) / CYCLES_PER_MICROSECOND;
}
