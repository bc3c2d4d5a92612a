// How long a tiling of a convolution takes, by a model fitted to an H100.
#include <math.h>

#include "cuda/conv/tile_plan.h"

enum { WIDTH = PIXEL_AXES - 1 };

// That an SM moves in a cycle, while all do.
static const double MEMORY_BYTES = 18, L2_BYTES = 52, PREPASS_BYTES = 2.15;

// A least-squares fit to 2700 timings of 190 layers on an H100 and an H200, with errors of 12%. The
// memory's rate above is the H100's. In cycles of an SM:
static const double LAUNCH = 15600;
// A consumer's, for each wait on the tensor cores, streamed k-block, chunk, and k-step whose cells
// are at different taps.
static const double WAIT = 40, WAIT_FOR_RIVAL = 173, WAIT_FOR_COLUMN = 2.6;
static const double STREAMED_BLOCK = 58, CHUNK = 460, UNPAIRED_STEP = 18;
// And for each tile in its epilogue, by whether that holds the sums.
static const double TILE[] = {173, 338};
// A producer's, for each chunk, slab, and cell by its halves; and what loads without TMA add.
static const double FILL = 430, SLAB = 440, CELL[] = {40, 253};
static const double STRIDED_CELL = 34, LOAD_LATENCY = 550;

// What one tile takes of each resource, in cycles.
typedef struct {
  double tensor, shared, l2, memory;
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
static double tile_outputs(const TiledConv *conv, const ConvTiling *tiling) {
  return (double)tiling->consumers * tiling->row_blocks * ROW_BLOCK * conv->phase_count *
         tiling->columns;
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
static double held_misalignment(const TiledConv *conv, const ConvTiling *tiling) {
  const int64_t *shape = conv->step->shape;
  int64_t points =
      tiling->range_height && conv->phase_count == 1
          ? shape[CONV_HEIGHT] * shape[CONV_WIDTH]
          : shape[CONV_WIDTH] | (int64_t)tiling->box[WIDTH] * tiling->phases[TAP_AXES - 1];
  return misalignment(2L * conv->halves * points | held_run_bytes(conv, tiling));
}

// Writing part of a sector costs as much as moving a few whole ones.
static double store_overhead(const TiledConv *conv, const ConvTilePlan *plan) {
  enum { RUN_BYTES = 24, PARTIAL_BYTES = 120, HELD_PARTIAL_BYTES = 18, LONGEST_RUN = 400 };
  const ConvTiling *tiling = &plan->tiling;
  int64_t element = 2L * conv->halves, phases = tiling->phases[TAP_AXES - 1];
  int64_t row = conv->step->shape[CONV_WIDTH] * element,
          run = element * tiling->box[WIDTH] * phases;
  double overhead = 1;
  if (plan->holds_sums && step_stores_points(conv->step)) {
    // One store takes only a power of two of the phases.
    overhead += HELD_PARTIAL_BYTES * held_misalignment(conv, tiling) /
                    (double)held_run_bytes(conv, tiling) +
                1.55 * ((double)phases / (double)greatest_common_divisor(phases, 4) - 1);
  }
  if (conv_epilogue_lane_dimension(conv->step) == CONV_CHANNEL)
    run = element * tiling->piece, row = element * conv->step->shape[CONV_CHANNEL];
  else if (run >= row)
    run = row = row * tiling->box[WIDTH - 1] * tiling->phases[TAP_AXES - 2];
  return overhead +
         (RUN_BYTES + PARTIAL_BYTES * misalignment(row | run)) / fmin((double)run, LONGEST_RUN);
}

// The eight rows of an ldmatrix conflict where a box's row ends among them.
static double row_conflicts(const ConvTiling *tiling) {
  int width = tiling->box[WIDTH];
  return width % 8 && tiling->patch[WIDTH].length != width ? 1 + 0.73 * fmin(1, 7.0 / width) : 1;
}

static Demands tile_demands(const TiledConv *conv, const GpuTraits *traits,
                            const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  double row_blocks = tiling->consumers * tiling->row_blocks, element = 2.0 * conv->halves;
  double patch = tile_cells(plan) * CELL_CHANNELS * element, loads = load_overhead(conv, plan);
  double streamed = tiling->weight_stages ? (double)plan->strip_bytes : 0;
  double outputs = tile_outputs(conv, tiling);
  double of_chunk = 16 * conv->halves * row_conflicts(tiling) * plan->chunk_steps +
                    (2 * conv->halves - 1) * tiling->columns / 4.0 * plan->phase_steps;
  double bytes = conv->input_bytes + conv->output_bytes * store_overhead(conv, plan);
  double raw = (double)plan->raw_bytes * tiling->slabs * plan->chunks;
  double through_shared =
      patch * (1 + 2.85 * loads) + 1.2 * raw + streamed + !plan->holds_sums * 2.8 * outputs;
  // Each lane's load then takes the L1 cache a turn of its own.
  bool is_scattered =
      !tiling->has_vectors && conv->factors.x_channel_stride == 1 && conv->factors.channels > 1;
  double stored = step_stores_points(conv->step) ? outputs * element : 0;
  return (Demands){.tensor = row_blocks * wgmma_cycles(plan),
                   .shared = row_blocks * plan->chunks * of_chunk + through_shared / 128 +
                             3 * is_scattered * tile_cells(plan),
                   .l2 = (patch * loads + streamed + stored) / L2_BYTES,
                   .memory =
                       bytes / tile_count(plan) / MEMORY_BYTES * plan->grid / traits->sm_count};
}

static double filling_cycles(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  double crowding = 1 + 0.39 * (tiling->consumers + tiling->producers - 3);
  double cycles =
      FILL + (tiling->slabs - 1) * SLAB + plan->producer_cells * CELL[conv->halves - 1] * crowding;
  if (plan->raw_bytes) return cycles;
  return cycles + plan->producer_cells * STRIDED_CELL + plan->cell_batches * LOAD_LATENCY;
}

// `epilogue` is the program's instructions for each output.
static double finishing_cycles(const TiledConv *conv, const ConvTilePlan *plan, double epilogue) {
  const ConvTiling *tiling = &plan->tiling;
  // What else takes as long as so many instructions.
  const double guard = 25, staged_store = 21.5, held_store = 10, held_phase = 3, misaligned = 40;
  const double waits_of_reductions = 1.94;
  double instructions = epilogue * (step_has_boxes(conv->step) ? waits_of_reductions : 1) +
                        (conv->halves == 2) * guard;
  if (step_stores_points(conv->step))
    instructions += plan->holds_sums ? held_store + held_phase * conv->phase_count +
                                           misaligned * held_misalignment(conv, tiling)
                                     : staged_store;
  double own_outputs = tile_outputs(conv, tiling) / tiling->consumers / WARPGROUP;
  double crowding = 1 + 0.11 * (tiling->consumers - 2);
  return TILE[plan->holds_sums] + own_outputs * instructions * crowding;
}

// A role that is short of registers spills some, or keeps fewer loads in flight.
static double register_penalty(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  int spare = tiling->consumer_registers - plan->data_registers;
  double consumers =
      0.09 * fmax(0, 1 - spare / 80.0) + 0.04 * (tiling->row_blocks == 4 && spare < 48);
  return 1 + consumers + 0.02 * (conv->halves == 2 && tiling->producer_registers <= 56);
}

static double fourth_power(double x) { return x * x * x * x; }

double tile_plan_microseconds(const TiledConv *conv, const GpuTraits *traits,
                              const ConvTilePlan *plan, double epilogue) {
  const ConvTiling *tiling = &plan->tiling;
  Demands demands = tile_demands(conv, traits, plan);
  bool splits = conv->halves == 2;
  double waits = (double)plan->chunks * plan->waits * (splits ? tiling->row_blocks : 1);
  double finishing = finishing_cycles(conv, plan, epilogue);
  double of_chunk = CHUNK + (tiling->weight_stages ? plan->chunk_blocks * STREAMED_BLOCK : 0);
  if (tiling->planes % 2) of_chunk += UNPAIRED_STEP * plan->chunk_steps * tiling->row_blocks;
  double consumer = demands.tensor / tiling->consumers + plan->chunks * of_chunk +
                    waits * (WAIT + (tiling->consumers - 2) * WAIT_FOR_RIVAL +
                             splits * tiling->panel * WAIT_FOR_COLUMN);
  double filling = filling_cycles(conv, plan), producer = plan->chunks * filling;

  double issue = tile_cells(plan) * (splits ? 0.3 : 0.1) + tiling->consumers * (125 * waits + 345);
  double of_sm = fmax(demands.tensor, fmax(demands.shared, issue));
  double of_memory = fmax(demands.l2, demands.memory);
  // The longest of these would decide if they overlapped perfectly.
  double tile = sqrt(sqrt(fourth_power(of_sm) + fourth_power(of_memory) + fourth_power(consumer) +
                          fourth_power(producer)));
  // These were measured to overlap little of the rest.
  tile += finishing + (plan->raw_bytes ? 0 : tile_cells(plan) * load_overhead(conv, plan) / 4.5);
  double prepass = (double)tile_plan_scratch_bytes(conv, plan) / traits->sm_count / PREPASS_BYTES;
  if (plan->tiles[PIXEL_AXES] > 1) tile *= 1.025; // each strip brings the patch again
  double all_tiles = ceil(tile_count(plan) / plan->grid) * tile * register_penalty(conv, plan);
  return (LAUNCH + prepass + filling + all_tiles + finishing / 2) / CYCLES_PER_MICROSECOND;
}

double tile_plan_least_microseconds(const TiledConv *conv, const GpuTraits *traits,
                                    const ConvTilePlan *plan) {
  double row_blocks = (double)plan->tiles[PIXEL_AXES] / ROW_BLOCK / traits->sm_count;
  for (int axis = 0; axis < PIXEL_AXES; axis++) row_blocks *= conv->pixels[axis];
  return (LAUNCH + row_blocks * wgmma_cycles(plan)) / CYCLES_PER_MICROSECOND;
}
