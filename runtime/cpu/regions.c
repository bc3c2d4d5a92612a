#include "cpu/regions.h"

#include "cpu/tile_io.h"

// These two count from the tile's origin, and are indexed as Tile.dimension is.
typedef struct {
  int64_t base, slope[STEP_MAX_RANK];
} Affine;

typedef struct {
  int64_t first[STEP_MAX_RANK], extent[STEP_MAX_RANK];
} Region;

typedef struct {
  const Plan *plan;
  const Tile *tile;
  const Action *action;
  const Values *values;
  char *to;
  const int64_t *to_stride;
  Strided *whole;
  Affine *of;       // each instruction, on the region in hand
  Affine undecided; // what a comparison last failed to tell the sign of
} Job;

typedef enum { ANSWER_NO, ANSWER_YES, ANSWER_BOTH } Answer;

// Indices are far smaller, so a larger number compares the same, and no difference overflows.
#define HUGE_NUMBER ((int64_t)1 << 61)

static void set_number(const Job *job, Affine *out, int64_t number) {
  out->base = number;
  for (int i = 0; i < job->tile->rank; i++) out->slope[i] = 0;
}

// out = x * a + y * b
static void set_sum(const Job *job, Affine *out, const Affine *x, int64_t a, const Affine *y,
                    int64_t b) {
  out->base = x->base * a + y->base * b;
  for (int i = 0; i < job->tile->rank; i++) out->slope[i] = x->slope[i] * a + y->slope[i] * b;
}

static void find_range(const Job *job, const Region *region, const Affine *x, int64_t *low,
                       int64_t *high) {
  *low = *high = x->base;
  for (int i = 0; i < job->tile->rank; i++) {
    const int64_t first = x->slope[i] * region->first[i];
    const int64_t last = first + x->slope[i] * (region->extent[i] - 1);
    *low += min_i64(first, last), *high += max_i64(first, last);
  }
}

// Whether x >= y in the region.
static Answer is_at_least(Job *job, const Region *region, const Affine *x, const Affine *y) {
  int64_t low, high;
  set_sum(job, &job->undecided, x, 1, y, -1);
  find_range(job, region, &job->undecided, &low, &high);
  return low >= 0 ? ANSWER_YES : high < 0 ? ANSWER_NO : ANSWER_BOTH;
}

static void set_position(const Job *job, Affine *out, const Operand *operand) {
  const Tile *tile = job->tile;
  out->base = operand->start + tile_offset(tile, job->plan->tiling.step->rank, operand->stride);
  for (int i = 0; i < tile->rank; i++) out->slope[i] = operand->stride[tile->dimension[i]];
}

// Returns false if the instruction is not affine on the region.
static bool work_out(Job *job, const Region *region, int index) {
  static const Affine ZERO;
  const Step *step = job->plan->tiling.step;
  const Instruction *at = &step->program.code[index];
  const Affine *a = &job->of[at->in[0]], *b = &job->of[at->in[1]];
  Affine *out = &job->of[index];
  Answer answer = ANSWER_YES;
  switch (at->op) {
  case OP_POSITION: set_position(job, out, &step->operands[at->slot]); break;
  case OP_SCALAR: {
    const int64_t number = element_to_integer(at->dtype, &step->scalars[at->slot]);
    set_number(job, out, max_i64(min_i64(number, HUGE_NUMBER), -HUGE_NUMBER));
    break;
  }
  case OP_ADD: set_sum(job, out, a, 1, b, 1); break;
  case OP_SUB: set_sum(job, out, a, 1, b, -1); break;
  case OP_MUL: set_sum(job, out, a, b->base, &ZERO, 0); break; // by a stride
  case OP_WHERE: *out = a->base ? *b : job->of[at->in[2]]; break;
  case OP_ABS:
    answer = is_at_least(job, region, &ZERO, a);
    set_sum(job, out, a, answer == ANSWER_YES ? -1 : 1, &ZERO, 0);
    break;
  case OP_MINIMUM:
  case OP_MAXIMUM:
    answer = at->op == OP_MAXIMUM ? is_at_least(job, region, a, b) : is_at_least(job, region, b, a);
    *out = answer == ANSWER_YES ? *a : *b;
    break;
  case OP_GE:
  case OP_LT:
  case OP_EQ:
    answer = is_at_least(job, region, a, b);
    if (at->op == OP_EQ && answer == ANSWER_YES) answer = is_at_least(job, region, b, a);
    set_number(job, out, answer == (at->op == OP_LT ? ANSWER_NO : ANSWER_YES));
    break;
  default: *out = *a; // a cast, which changes no index or condition
  }
  return answer != ANSWER_BOTH;
}

// Chooses a dimension of the region, and returns how much of it to cut off, so that the undecided
// value comes to have one sign in each part.
static int64_t choose_cut(const Job *job, const Region *region, int *along) {
  const Affine *x = &job->undecided;
  int longest = -1, shortest = -1;
  for (int i = 0; i < job->tile->rank; i++) {
    if (!x->slope[i] || region->extent[i] == 1) continue;
    if (longest < 0 || region->extent[i] > region->extent[longest]) longest = i;
    if (shortest < 0 || region->extent[i] <= region->extent[shortest]) shortest = i;
  }
  if (longest < 0) __builtin_unreachable(); // it has both signs
  // The range on the first slice, negated if need be so that it rises from one slice to the next.
  Region slice = *region;
  slice.extent[longest] = 1;
  int64_t low, high, slope = x->slope[longest];
  find_range(job, &slice, x, &low, &high);
  if (slope < 0) {
    const int64_t least = -high - 1;
    high = -low - 1, low = least, slope = -slope;
  }
  const int64_t cut = divide_up(high < 0 ? -high : -low, slope);
  *along = cut < region->extent[longest] ? longest : shortest;
  return cut < region->extent[longest] ? cut : region->extent[shortest] / 2;
}

// Follows the choices to a leaf. Returns whether that is memory, and not another action's values.
static bool find_source(const Job *job, Strided *source) {
  const Step *step = job->plan->tiling.step;
  const Action *action = job->action;
  const Tile *tile = job->tile;
  for (int index = action->regions.root;;) {
    for (int i = 0; i < action->input_count; i++) {
      if (action->regions.inputs[i] != index) continue;
      const Values *values = &job->values[action->in[i]];
      source->data = values->data;
      for (int d = 0; d < step->rank; d++) source->stride[d] = values->step ? tile->packed[d] : 0;
      return false;
    }
    const Instruction *at = &step->program.code[index];
    const Affine *first = &job->of[at->in[0]];
    if (at->op == OP_WHERE) {
      index = at->in[first->base ? 1 : 2];
      continue;
    }
    const Operand *operand = &step->operands[at->slot];
    const int64_t offset = tile_offset(tile, step->rank, operand->stride) + first->base;
    source->data = operand->data + offset * (int64_t)dtype_size(action->dtype);
    for (int d = 0; d < step->rank; d++) source->stride[d] = operand->stride[d];
    for (int i = 0; i < tile->rank; i++) source->stride[tile->dimension[i]] += first->slope[i];
    return true;
  }
}

static void copy_region(const Job *job, const Region *region, const Strided *source) {
  const Tile *tile = job->tile;
  const int64_t size = (int64_t)dtype_size(job->action->dtype);
  int64_t from = 0, to = 0;
  Tile part;
  part.rank = 0;
  for (int i = 0; i < tile->rank; i++) {
    const int d = tile->dimension[i];
    from += region->first[i] * source->stride[d], to += region->first[i] * job->to_stride[d];
    part.extent[d] = region->extent[i];
    if (region->extent[i] > 1) part.dimension[part.rank++] = d;
  }
  if (job->to + to * size == source->data + from * size) return; // a store over its own load
  tile_copy(job->plan->loops, &part, (size_t)size, job->to + to * size, job->to_stride,
            source->data + from * size, source->stride);
}

// The instructions before `index` are affine on the region already, and so on any part of it.
static bool fill(Job *job, Region region, int index) {
  const Regions *regions = &job->action->regions;
  for (; index < regions->root; index++) {
    while (regions_compute(regions, index) && !work_out(job, &region, index)) {
      int along;
      const int64_t cut = choose_cut(job, &region, &along);
      Region before = region;
      before.extent[along] = cut;
      region.first[along] += cut, region.extent[along] -= cut;
      job->whole = NULL;
      fill(job, before, index);
    }
  }
  Strided source;
  if (find_source(job, &source) && job->whole) {
    *job->whole = source;
    return false;
  }
  copy_region(job, &region, &source);
  return true;
}

bool regions_copy(const Plan *plan, const Tile *tile, const Action *action, const Values *values,
                  char *to, const int64_t *to_stride, Strided *whole) {
  Affine forms[STEP_MAX_INSTRUCTIONS];
  Job job = {plan, tile, action, values, to, to_stride, whole, forms, {0}};
  Region region = {0};
  for (int i = 0; i < tile->rank; i++) region.extent[i] = tile->extent[tile->dimension[i]];
  return fill(&job, region, 0);
}
