// Deals a staged tile out to the epilogue's threads. kernels/conv/tile_walk.h has the words.
#include <math.h>
#include <string.h>

#include "cuda/conv/epilogue.h"
#include "cuda/program_source.h"

enum {
  WARP = 32,
  WIDEST_VECTOR = 4,
  PACK = 16,              // values that a thread works on at once
  SPARE_BYTES = 24 << 20, // for partial results, beyond half of the input's size
};
_Static_assert((int)WALK_OPERANDS == STEP_MAX_OPERANDS, "a walk has room for every operand");

// What the program does, in instructions and in accesses that vary in the plane.
typedef struct {
  double at_point, at_row;
  double repeated; // at each point, for each further pass
  int point_accesses, row_accesses, reductions;
  bool stores_points;
} Work;

static void order_dimensions(TileWalk *walk, const Step *step) {
  int fast = conv_epilogue_lane_dimension(step), count = 0;
  walk->loop = fast == CONV_WIDTH                 ? CONV_CHANNEL
               : walk->tile.size[CONV_HEIGHT] > 1 ? CONV_HEIGHT
                                                  : CONV_WIDTH;
  walk->plane[count++] = fast;
  for (int d = CONV_RANK - 1; d >= 0; d--)
    if (d != fast && d != walk->loop) walk->plane[count++] = d;
}

// Makes the boxes divide the tile. Where they do not already, one tile covers the dimension.
static void fit_boxes(TileWalk *walk, const Step *step, const int64_t *box, bool specialized) {
  for (int d = 0; d < CONV_RANK; d++) {
    int *size = &walk->tile.size[d];
    int64_t length = step->shape[d];
    walk->box[d] = !box || box[d] == 1 ? 1 : box[d] == length ? *size : (int)box[d];
    if (*size % walk->box[d]) *size = (int)length;
    bool is_ragged = walk->box[d] > 1 && (!specialized || length % walk->box[d]);
    *(d == walk->loop ? &walk->ragged_loop : &walk->ragged_plane) |= is_ragged;
  }
  for (int d = 0; d < CONV_RANK; d++) {
    // Only a reduction gains by dropping a mask in the plane. With it, a kernel serves more sizes.
    int size = walk->tile.size[d];
    bool may_fill = specialized && (d == walk->loop || walk->box[d] > 1);
    if (!may_fill || step->shape[d] % size || tile_origin_unit(step, &walk->tile, d) < size)
      walk->overhangs |= 1 << d;
  }
}

// Without vectors that the stores can take, neighbouring lanes take neighbouring points.
static int widest_vector(const TileWalk *walk, const Step *step) {
  const StagedTile *tile = &walk->tile;
  int fast = walk->plane[0];
  if (tile->pitch[fast] != 1) return 1;
  int64_t lengths = WIDEST_VECTOR | tile_origin_unit(step, tile, fast) | step->shape[fast];
  if (walk->box[fast] > 1) lengths |= walk->box[fast];
  for (int d = 0; d < CONV_RANK; d++)
    if (d != fast && tile->size[d] > 1) lengths |= tile->pitch[d];
  if (tile->held_pixels) lengths |= tile->phases[fast];
  int vector = (int)(lengths & -lengths);
  while (vector > 1 && !conv_epilogue_stores_vectors(step, fast, vector)) vector /= 2;
  return vector;
}

static void describe_operand(ConvEpilogue *epilogue, const Step *step, const Instruction *at) {
  TileWalk *walk = &epilogue->walk;
  const Operand *operand = &step->operands[at->slot];
  int bit = 1 << at->slot;
  int size = walk->element_bytes[at->slot] = at->op == OP_POSITION ? 1 : (int)dtype_size(at->dtype);
  double reach = 0;
  for (int d = 0; d < CONV_RANK; d++) {
    // A dimension of size 1 has no stride, and must not make a kernel of its own.
    bool varies = operand->stride[d] || at->op == OP_STORE;
    int box = at->per_row ? walk->box[d] : 1;
    if (!varies || walk->tile.size[d] == box) continue;
    *(d == walk->loop ? &walk->along_loop : &walk->in_plane) |= bit;
    reach += fabs((double)operand->stride[d]) * (d == walk->loop ? size : walk->tile.size[d]);
    if (d == walk->loop && operand->stride[d] == 1 && at->op == OP_LOAD) walk->dense_loop |= bit;
  }
  epilogue->wide |= reach > INT32_MAX;
  walk->per_row |= at->per_row ? bit : 0;
}

static Work describe_program(ConvEpilogue *epilogue, const Step *step) {
  TileWalk *walk = &epilogue->walk;
  const Program *program = &step->program;
  Work work = {.reductions = program->reduction_count};
  walk->last_pass = program->tiers;
  epilogue->divides_points = divides_points_by_scalar(program);
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    int cost = op_is_elementwise(at->op) ? OP_INFO[at->op].cost : 0;
    *(at->per_row ? &work.at_row : &work.at_point) += cost;
    if (!at->per_row && at->tier < program->tiers) work.repeated += at->tier ? cost / 2.0 : cost;
    if (!is_access(at)) continue;
    describe_operand(epilogue, step, at);
    *(at->per_row ? &work.row_accesses : &work.point_accesses) += walk->in_plane >> at->slot & 1;
    if (at->op != OP_STORE || at->per_row) continue;
    work.stores_points = true;
    walk->last_pass = (int)max_i64(walk->last_pass, at->tier + 1);
  }
  return work;
}

typedef struct {
  TileWalk trial, *best;
  const Work *work;
  bool specialized;
  int pack;
  int units, unit_runs; // in the plane, and in a unit
  double least;
} Dealing;

// Whether each team reduces whole planes, and touches only the staged sums in them.
static bool takes_whole_planes(const Dealing *dealing) {
  return dealing->units == 1 && !dealing->work->point_accesses && dealing->specialized;
}

// The instructions that one thread issues for a tile.
static double thread_cost(const Dealing *dealing) {
  const TileWalk *walk = &dealing->trial;
  const Work *work = dealing->work;
  int box = walk->box[walk->loop], stride = (int)max_i64(box, walk->depth);
  int turns = walk->tile.threads / (walk->teams * walk->lanes);
  int places = walk->units * walk->runs, runs = places * walk->depth;
  int rounds = (int)divide_up(dealing->unit_runs, (int64_t)walk->runs * walk->lanes);
  int packs = rounds * stride / walk->depth, passes = packs > 1 ? walk->last_pass : 1;
  int rows = walk->units * stride / box * (walk->box[walk->plane[0]] == 1 ? walk->vector : 1);

  double at_place = !takes_whole_planes(dealing) ? 14 : walk->ragged_plane ? 6 : 1;
  double at_point = work->at_point + work->reductions + (passes - 1) * work->repeated;
  double at_run = passes + 3 * work->point_accesses + walk->ragged_plane * work->reductions;
  // The constant stands for the latency of a pack's loads too.
  double pack =
      passes * (24 + 3 * walk->depth + (rounds > 1) * at_place * places * walk->depth / stride) +
      runs * (at_run + walk->vector * at_point);
  double at_row = work->at_row + 4 * work->row_accesses +
                  work->reductions * 3 * __builtin_ctz((unsigned)walk->lanes);
  double batches = (double)divide_up(dealing->units, (int64_t)walk->units * walk->teams);
  double trips = (double)divide_up(walk->tile.size[walk->loop], (int64_t)turns * stride);
  return 40 + batches * (at_place * places + trips * (packs * pack + rows * at_row));
}

// The next divisor down.
static int fewer_teams(int teams) {
  int factor = 2;
  for (int odd = 3; odd <= 7; odd += 2)
    if (teams % odd == 0) factor = odd;
  return teams % factor ? 0 : teams / factor;
}

static void try_teams(Dealing *dealing) {
  TileWalk *trial = &dealing->trial;
  int size = trial->tile.size[trial->loop], box = trial->box[trial->loop];
  int runs = (int)divide_up(dealing->unit_runs, trial->lanes);
  // Runs at fixed distances need no registers to find.
  bool is_fixed = trial->lanes == 1 || takes_whole_planes(dealing);
  int most = (int)max_i64((is_fixed ? 2 * PACK : PACK) / trial->vector, 1);
  trial->runs = (int)divide_up(runs, divide_up(runs, most));
  int room = (int)max_i64(dealing->pack / (trial->runs * trial->vector), 1);
  for (trial->teams = trial->tile.threads / trial->lanes;
       trial->teams && trial->teams >= min_i64(WARP / trial->lanes, dealing->units);
       trial->teams = fewer_teams(trial->teams)) {
    for (trial->units = 1; trial->units <= room; trial->units *= 2) {
      trial->depth = room / trial->units;
      while ((box > 1 ? box : size) % trial->depth) trial->depth--;
      double cost = thread_cost(dealing);
      if (cost < dealing->least) dealing->least = cost, *dealing->best = *trial;
      if (trial->units * trial->teams >= dealing->units) break;
    }
  }
}

// Lanes must cover a box's row to coalesce its stores, or if it is long, to spare the banks. Half a
// cache line is enough where more lanes would mean more shuffles.
static int least_covered(const Dealing *dealing, int width, int unit) {
  if (dealing->units == 1) return takes_whole_planes(dealing) ? 1 : (int)min_i64(unit, WARP / 2);
  if (!dealing->work->stores_points && width <= 8) return 1;
  return (int)min_i64(width, dealing->work->reductions ? WARP / 2 : WARP * dealing->trial.vector);
}

static void try_lanes(Dealing *dealing) {
  TileWalk *trial = &dealing->trial;
  int fast = trial->plane[0], width = (int)max_i64(trial->box[fast], trial->vector);
  int points = 1, unit = 1;
  for (int i = 0; i < PLANE_RANK; i++) {
    points *= trial->tile.size[trial->plane[i]];
    unit *= i ? trial->box[trial->plane[i]] : width;
  }
  dealing->units = points / unit, dealing->unit_runs = unit / trial->vector;
  int fewest = least_covered(dealing, width, unit) / trial->vector;
  for (trial->lanes = 1; trial->lanes <= WARP && trial->lanes < 2 * dealing->unit_runs;
       trial->lanes *= 2)
    if (trial->lanes >= fewest) try_teams(dealing);
}

// Held sums are dealt out already. This only cuts a thread's into packs.
static double deal_held(TileWalk *walk, const Step *step, const Work *work) {
  enum { HELD_PACK = 32, LONGEST_UNROLLED = 1600, FEWEST_UNROLLED_POINTS = 1 << 25 };
  const StagedTile *tile = &walk->tile;
  int channels = walk->box[CONV_CHANNEL], octets = tile->size[CONV_CHANNEL] / 8;
  int places = tile->held_pixels, own_points = 1; // of a thread: in the plane, and in a box
  for (int d = 0; d < CONV_RANK; d++)
    if (d != CONV_CHANNEL) places *= tile->phases[d], own_points *= walk->box[d];
  walk->vector = widest_vector(walk, step);
  walk->team_mask = channels > 4 ? 3 : channels > 2;
  walk->runs = own_points / (walk->box[CONV_WIDTH] > 1 ? walk->vector : 1);
  // Each access takes about a register for each value, and so does the work between them.
  int pack =
      (work->point_accesses + 1) * HELD_PACK > tile->spare_registers ? HELD_PACK / 2 : HELD_PACK;
  int at_once = (int)(channels > 1 ? divide_up(channels, 8) : max_i64(pack / (2 * places), 1));
  while (octets % at_once) at_once--;
  walk->depth = 2 * at_once;
  walk->units = (int)max_i64(pack / (walk->depth * walk->runs * walk->vector), 1);
  while (places / walk->vector / walk->runs % walk->units) walk->units--;

  int sums = 2 * octets * places;
  if (channels > 1) own_points *= (int)divide_up(channels, 8) * 2;
  double at_point = work->at_point + work->reductions * (1 + 0.5 * walk->ragged_plane) +
                    3.0 * work->point_accesses / walk->vector;
  double at_row = work->at_row + 4 * work->row_accesses +
                  2 * work->reductions * __builtin_popcount((unsigned)walk->team_mask);
  double cost = sums * (at_point + at_row / own_points);
  // An SM takes about 3 ns to fetch an instruction for the first time, which a few tiles do not
  // repay.
  walk->unrolls =
      cost <= LONGEST_UNROLLED && product_of(step->shape, CONV_RANK) >= FEWEST_UNROLLED_POINTS;
  return (40 + 4 * places + cost + !walk->unrolls * sums) * tile->threads;
}

// Returns the cost for the tile.
static double deal_out(TileWalk *walk, const Step *step, const Work *work, bool specialized) {
  if (walk->tile.held_pixels) return deal_held(walk, step, work);
  int pack = !specialized ? PACK / 4 : work->point_accesses > 2 ? PACK / 2 : PACK;
  Dealing dealing = {*walk, walk, work, specialized, pack, .least = INFINITY};
  // Narrower vectors give more threads a box.
  int *vector = &dealing.trial.vector;
  for (*vector = specialized ? widest_vector(walk, step) : 1; *vector;
       *vector = work->reductions && walk->box[walk->plane[0]] == 1 ? *vector / 2 : 0)
    try_lanes(&dealing);
  // Staged channels start four banks apart, so neighbouring lanes had better be in different ones.
  bool interleaves = takes_whole_planes(&dealing) && walk->lanes <= 4 && walk->teams == 1;
  walk->team_mask = (walk->lanes - 1) * (interleaves ? WARP / walk->lanes : 1);
  return dealing.least * walk->tile.threads;
}

static Work describe(ConvEpilogue *epilogue, const Step *step, const int64_t *box,
                     const StagedTile *tile, bool specialized) {
  *epilogue = (ConvEpilogue){.walk.tile = *tile, .staged = dtype_compute(step->product.a.dtype)};
  order_dimensions(&epilogue->walk, step);
  fit_boxes(&epilogue->walk, step, box, specialized);
  return describe_program(epilogue, step);
}

static void note_idle_lanes(TileWalk *walk) {
  int fast = walk->plane[0], turns = walk->tile.threads / (walk->teams * walk->lanes);
  int64_t stride = max_i64(walk->box[walk->loop], walk->depth);
  if (walk->tile.size[walk->loop] % (turns * stride)) walk->overhangs |= 1 << walk->loop;
  int64_t unit_runs = walk->box[fast] > 1 ? walk->box[fast] / walk->vector : 1;
  for (int i = 1; i < PLANE_RANK; i++) unit_runs *= walk->box[walk->plane[i]];
  walk->ragged_plane |= unit_runs % ((int64_t)walk->runs * walk->lanes) != 0;
}

static int first_with_strides(const Step *step, int slot) {
  const Operand *operands = step->operands;
  int first = 0;
  while (memcmp(operands[first].stride, operands[slot].stride, CONV_RANK * sizeof(int64_t)) != 0)
    first++;
  return first;
}

// The operands that are loaded for each point, in runs along the width.
static int streamed_loads(const TileWalk *walk, const Step *step) {
  int loads = 0;
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++)
    if (at->op == OP_LOAD && !at->per_row && step->operands[at->slot].stride[CONV_WIDTH] == 1)
      loads |= 1 << at->slot;
  return walk->loop == CONV_CHANNEL ? loads & walk->along_loop & walk->in_plane : 0;
}

void conv_epilogue_init(ConvEpilogue *epilogue, const Step *step, const StagedTile *tile,
                        bool specialized) {
  Work work = describe(epilogue, step, step_has_boxes(step) ? step->box : NULL, tile, specialized);
  TileWalk *walk = &epilogue->walk;
  deal_out(walk, step, &work, specialized);
  int fast = walk->plane[0];
  if (!tile->held_pixels) note_idle_lanes(walk);
  for (int slot = 0; slot < step->program.operand_count; slot++)
    walk->strides_of[slot] = specialized ? first_with_strides(step, slot) : slot;
  walk->prefetched = specialized ? streamed_loads(walk, step) : 0;
  walk->streams = specialized && conv_epilogue_streams(step);
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++)
    if ((at->op == OP_LOAD || at->op == OP_STORE) && (!at->per_row || walk->box[fast] == 1) &&
        walk->vector > 1 && operand_is_packed(&step->operands[at->slot], fast, walk->vector))
      walk->packed |= 1 << at->slot;
}

double conv_epilogue_cost(const Step *step, const StagedTile *tile) {
  BoxParts parts;
  if (step_has_boxes(step)) cut_boxes(step, tile, &parts);
  ConvEpilogue epilogue;
  Work work = describe(&epilogue, step, step_has_boxes(step) ? parts.extent : NULL, tile, true);
  double points = 1, merge = 0;
  for (int d = 0; d < CONV_RANK; d++)
    points *= tile->held_pixels && d != CONV_CHANNEL ? tile->phases[d] : tile->size[d];
  if (tile->held_pixels) points *= tile->held_pixels * tile->threads / 4.0;
  if (step_has_boxes(step) && !box_parts_are_whole(step, &parts)) {
    if (!program_can_split(&step->program)) return INFINITY;
    // A part saves about one value for each reduction, and the merge reads them.
    work.row_accesses = work.reductions += step->program.tiers > 1;
    work.at_row = step->program.tiers > 1 ? 20 : 0;
    double saved = work.reductions / (double)product_of(parts.extent, CONV_RANK);
    double bytes =
        saved * (double)product_of(step->shape, CONV_RANK) * (double)dtype_size(epilogue.staged);
    if (bytes > (double)conv_input_bytes(step) / 2 + SPARE_BYTES) return INFINITY;
    merge = 300 * saved;
  }
  return deal_out(&epilogue.walk, step, &work, true) / points + merge;
}
