// Deals a staged tile out to the epilogue's threads. kernels/conv/tile_walk.h has the words.
#include <math.h>

#include "cuda/conv/epilogue.h"

enum {
  WARP = 32,
  WIDEST_VECTOR = 4,
  PACK = 16, // values that a thread works on at once
  STREAMED_BYTES = 48 << 20,
};

// What the program does, in instructions and in accesses.
typedef struct {
  double at_point;
  int accesses;
} Work;

static bool is_access(const Instruction *at) {
  return at->op == OP_LOAD || at->op == OP_STORE || at->op == OP_POSITION;
}

static const Operand *last_store(const Step *step) {
  return &step->operands[step->program.code[step->program.length - 1].slot];
}

int conv_epilogue_lane_dimension(const Step *step) {
  const int64_t *stride = last_store(step)->stride;
  bool channels_last = stride[CONV_CHANNEL] && stride[CONV_CHANNEL] < stride[CONV_WIDTH];
  return channels_last ? CONV_CHANNEL : CONV_WIDTH;
}

int64_t conv_epilogue_bytes(const Step *step) {
  int64_t total = 0;
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++) {
    if (at->op != OP_LOAD && at->op != OP_STORE) continue;
    const Operand *operand = &step->operands[at->slot];
    int64_t bytes = (int64_t)dtype_size(operand->dtype);
    for (int d = 0; d < CONV_RANK; d++) bytes *= operand->stride[d] ? step->shape[d] : 1;
    total += bytes;
  }
  return total;
}

static void order_dimensions(TileWalk *walk, const Step *step) {
  int fast = conv_epilogue_lane_dimension(step), count = 0;
  walk->loop = fast == CONV_WIDTH                 ? CONV_CHANNEL
               : walk->tile.size[CONV_HEIGHT] > 1 ? CONV_HEIGHT
                                                  : CONV_WIDTH;
  walk->plane[count++] = fast;
  for (int d = CONV_RANK - 1; d >= 0; d--)
    if (d != fast && d != walk->loop) walk->plane[count++] = d;
}

// Every tile's origin along `d` is a multiple of this many of its points.
static int origin_unit(const Step *step, const StagedTile *tile, int d) {
  int64_t groups = step->product.window.groups, outputs = step->shape[CONV_CHANNEL] / groups;
  bool starts_anew = d == CONV_CHANNEL && groups > 1 && tile->size[d] % outputs;
  return starts_anew ? (int)greatest_common_divisor(tile->size[d], outputs) : tile->size[d];
}

static bool is_packed(const Operand *operand, int fast, int vector) {
  uint64_t size = dtype_size(operand->dtype), starts = (uintptr_t)operand->data;
  for (int d = 0; d < CONV_RANK; d++)
    if (d != fast) starts |= (uint64_t)operand->stride[d] * size;
  return operand->stride[fast] == 1 && starts % (uint64_t)min_i64(vector * (int64_t)size, 16) == 0;
}

// Without vectors that the store can take, neighbouring lanes take neighbouring points.
static int choose_vector(const TileWalk *walk, const Step *step) {
  const StagedTile *tile = &walk->tile;
  int fast = walk->plane[0];
  if (tile->pitch[fast] != 1) return 1;
  int64_t lengths = WIDEST_VECTOR | origin_unit(step, tile, fast) | step->shape[fast];
  for (int d = 0; d < CONV_RANK; d++)
    if (d != fast && tile->size[d] > 1) lengths |= tile->pitch[d];
  int vector = (int)(lengths & -lengths);
  while (vector > 1 && !is_packed(last_store(step), fast, vector)) vector /= 2;
  return vector;
}

static Work describe_operands(ConvEpilogue *epilogue, const Step *step) {
  TileWalk *walk = &epilogue->walk;
  Work work = {0};
  for (const Instruction *at = step->program.code; at < step->program.code + step->program.length;
       at++) {
    if (op_is_elementwise(at->op)) work.at_point += OP_INFO[at->op].cost;
    if (!is_access(at)) continue;
    const Operand *operand = &step->operands[at->slot];
    int bit = 1 << at->slot;
    double reach = 0;
    for (int d = 0; d < CONV_RANK; d++) {
      // A dimension of size 1 has no stride, and must not make a kernel of its own.
      bool varies = operand->stride[d] || at->op == OP_STORE;
      if (!varies || walk->tile.size[d] == 1) continue;
      *(d == walk->loop ? &walk->along_loop : &walk->in_plane) |= bit;
      if (d != walk->loop)
        reach += fabs((double)operand->stride[d]) * walk->tile.size[d];
    }
    epilogue->wide |= reach > INT32_MAX;
    if (walk->vector > 1 && at->op != OP_POSITION &&
        is_packed(operand, walk->plane[0], walk->vector))
      walk->packed |= bit;
    work.accesses += (walk->in_plane & bit) != 0;
  }
  return work;
}

// The instructions that one thread issues for a tile.
static double thread_cost(const TileWalk *walk, const Work *work, int units) {
  int turns = walk->tile.threads / (walk->teams * walk->lanes);
  int places = walk->units * walk->runs, runs = places * walk->depth;
  double batches = (double)divide_up(units, (int64_t)walk->units * walk->teams);
  double trips = (double)divide_up(walk->tile.size[walk->loop], (int64_t)turns * walk->depth);
  // The constant stands for the latency of a pack's loads too.
  double trip = 24 + 4 * walk->depth + runs * (1 + 3 * work->accesses + walk->vector * work->at_point);
  return 40 + batches * (14 * places + trips * trip);
}

// The next divisor down.
static int fewer_teams(int teams) {
  int factor = 2;
  for (int odd = 3; odd <= 7; odd += 2)
    if (teams % odd == 0) factor = odd;
  return teams % factor ? 0 : teams / factor;
}

// Returns the cost for each point.
static double deal_out(ConvEpilogue *epilogue, const Step *step, const StagedTile *tile,
                       bool specialized) {
  *epilogue = (ConvEpilogue){.walk = {.tile = *tile, .lanes = 1, .runs = 1},
                             .staged = dtype_compute(step->product.a.dtype)};
  TileWalk *walk = &epilogue->walk;
  for (int d = 0; d < CONV_RANK; d++) walk->box[d] = walk->part[d] = 1;
  order_dimensions(walk, step);
  walk->vector = specialized ? choose_vector(walk, step) : 1;
  walk->streams = specialized && conv_epilogue_bytes(step) > STREAMED_BYTES;
  Work work = describe_operands(epilogue, step);

  int points = 1, length = tile->size[walk->loop];
  for (int d = 0; d < CONV_RANK; d++) points *= tile->size[d];
  int units = points / length / walk->vector, pack = specialized ? PACK : PACK / 4;
  double least = INFINITY;
  TileWalk trial = *walk;
  for (trial.teams = tile->threads; trial.teams >= min_i64(WARP, units);
       trial.teams = fewer_teams(trial.teams)) {
    for (trial.units = 1; trial.units * walk->vector <= pack; trial.units *= 2) {
      trial.depth = pack / (trial.units * walk->vector);
      while (length % trial.depth) trial.depth--;
      double cost = thread_cost(&trial, &work, units);
      if (cost < least) least = cost, *walk = trial;
    }
  }
  return least * tile->threads / points;
}

void conv_epilogue_init(ConvEpilogue *epilogue, const Step *step, const StagedTile *tile,
                        bool specialized) {
  deal_out(epilogue, step, tile, specialized);
}

double conv_epilogue_cost(const Step *step, const StagedTile *tile) {
  ConvEpilogue epilogue;
  return deal_out(&epilogue, step, tile, true);
}
