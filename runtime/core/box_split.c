#include "core/box_split.h"

#include <math.h>

#include "core/rewriting.h"

typedef enum { TERM_OTHER, TERM_EXPONENTIAL, TERM_DEVIATION, TERM_SQUARE } TermKind;

// What a sum that needs earlier results adds up. x, r and k are instructions; k may be -1.
typedef struct {
  TermKind kind;
  int x, r, k;
} Term;

static Term match_term(const Program *program, const Instruction *reduction) {
  const Instruction *code = program->code, *at = &code[reduction->in[0]];
  Term term = {TERM_DEVIATION, .k = -1};
  if (at->op == OP_EXP || (at->op == OP_MUL && at->in[0] == at->in[1])) {
    term.kind = at->op == OP_EXP ? TERM_EXPONENTIAL : TERM_SQUARE;
    at = &code[at->in[0]];
  }
  if (term.kind == TERM_SQUARE && at->op == OP_MUL && code[at->in[1]].op == OP_SCALAR) {
    term.k = at->in[1];
    at = &code[at->in[0]];
  }
  term.x = at->in[0], term.r = at->in[1];
  bool matches = reduction->op == OP_SUM && dtype_is_float(reduction->dtype) && at->op == OP_SUB &&
                 code[term.x].tier == 0 && code[term.r].per_row;
  return matches ? term : (Term){TERM_OTHER, 0, 0, 0};
}

bool reduction_can_split(const Program *program, const Instruction *reduction) {
  return reduction->tier == 1 || match_term(program, reduction).kind != TERM_OTHER;
}

typedef struct {
  Rewriter merge, part; // in this order, for replace_reduction
  Operand partials;     // the next array of them, but for its dtype
  int64_t places;       // in each array
  int saved_count;
  struct {
    int value, load; // in the part's program, and in the merge's
    Operand array;
  } saved[STEP_MAX_OPERANDS];
} Splitter;

// Brings a result of each part to the merge.
static int saved(Splitter *splitter, int value) {
  for (int i = 0; i < splitter->saved_count; i++)
    if (splitter->saved[i].value == value) return splitter->saved[i].load;
  Operand array = splitter->partials;
  array.dtype = rewritten_type(&splitter->part, value);
  int load = rewrite_access(&splitter->merge, OP_LOAD, &array, false, 0);
  if (splitter->merge.is_full) return load;
  splitter->partials.start +=
      round_up(splitter->places * (int64_t)dtype_size(array.dtype), STORAGE_ALIGNMENT);
  splitter->saved[splitter->saved_count++] = (typeof(*splitter->saved)){value, load, array};
  return load;
}

static int finite_or_zero(Rewriter *rewriter, int value) {
  int zero = rewrite_number(rewriter, rewritten_type(rewriter, value), 0);
  return REWRITE(rewriter, OP_WHERE, REWRITE(rewriter, OP_ISFINITE, value), value, zero);
}

static int merge_positions(Splitter *splitter, const Instruction *reduction) {
  Rewriter *part = &splitter->part, *merge = &splitter->merge;
  int x = rewrite_copy(part, reduction->in[0]);
  int best = saved(splitter, REWRITE(part, reduction->op == OP_ARGMAX ? OP_MAX : OP_MIN, x));
  int position = REWRITE(part, reduction->op, x, rewrite_copy(part, reduction->in[1]));
  // That of an empty part is the largest integer.
  if (box_points(part->from) < INT32_MAX)
    position = rewrite_cast(part, DTYPE_I32, rewrite_with(part, OP_MINIMUM, position, INT32_MAX));
  position = REWRITE(merge, reduction->op, best, saved(splitter, position));
  return rewrite_cast(merge, reduction->dtype, position);
}

// The sum of exp(x - r) over a part.
static int exponentials(Splitter *splitter, int x, int r) {
  Rewriter *part = &splitter->part, *merge = &splitter->merge;
  int largest = REWRITE(part, OP_MAX, x);
  int shifted = REWRITE(part, OP_SUB, x, finite_or_zero(part, largest));
  int sum = saved(splitter, REWRITE(part, OP_SUM, REWRITE(part, OP_EXP, shifted)));
  int rescale = REWRITE(merge, OP_EXP, REWRITE(merge, OP_SUB, saved(splitter, largest), r));
  return REWRITE(merge, OP_MUL, sum, rescale);
}

// A part's points, seen from a centre near their mean. All distances are halved, since an x that is
// within range of r may be twice as far from that centre.
typedef struct {
  int deviation;            // of each point, in the part's program
  int count, total, offset; // in the merge's: the points, their deviations' sum, and centre - r
} Moments;

// The factor for the terms of a part's centre. It is that of r's own sum, so that one sum serves
// both, or else a power of two too small for overflow. The total makes up for any underflow.
static int centre_scale(Rewriter *part, Term term, int x) {
  const Instruction *code = part->from->program.code, *at = &code[term.r];
  if (at->op == OP_DIV && code[at->in[1]].op == OP_SCALAR) at = &code[at->in[0]];
  const Instruction *scaled = &code[at->in[0]];
  if (at->op == OP_SUM && scaled->op == OP_MUL && scaled->in[0] == term.x &&
      code[scaled->in[1]].op == OP_SCALAR)
    return rewrite_copy(part, scaled->in[1]);
  return rewrite_number(part, rewritten_type(part, x),
                        ldexp(1, -1 - ilogb((double)box_points(part->from))));
}

static Moments find_moments(Splitter *splitter, Term term, int x, int r) {
  Rewriter *part = &splitter->part, *merge = &splitter->merge;
  int count = REWRITE(part, OP_SUM, rewrite_number(part, rewritten_type(part, x), 1));
  int scale = centre_scale(part, term, x);
  int sum = REWRITE(part, OP_SUM, REWRITE(part, OP_MUL, x, scale));
  int mean =
      REWRITE(part, OP_DIV, sum, REWRITE(part, OP_MUL, REWRITE(part, OP_ADD, count, count), scale));
  int centre = finite_or_zero(part, mean);
  Moments moments = {REWRITE(part, OP_SUB, rewrite_with(part, OP_MUL, x, 0.5), centre), 0, 0, 0};
  moments.count = saved(splitter, count);
  moments.total = saved(splitter, REWRITE(part, OP_SUM, moments.deviation));
  centre = saved(splitter, centre);
  int offset = REWRITE(merge, OP_SUB, centre, rewrite_with(merge, OP_MUL, r, 0.5));
  moments.offset =
      REWRITE(merge, OP_MUL, offset, rewrite_with(merge, OP_MINIMUM, moments.count, 1));
  return moments;
}

// The sum of the squares of deviation + offset, each times the old instruction k unless that is -1.
static int squares(Splitter *splitter, Moments moments, int k) {
  Rewriter *part = &splitter->part, *merge = &splitter->merge;
  int total = moments.total, overflowed;
  if (k < 0) {
    // This is infinite or NaN only where the square of some x - r is.
    int sum = REWRITE(merge, OP_ADD, total, REWRITE(merge, OP_MUL, moments.count, moments.offset));
    overflowed = REWRITE(merge, OP_ABS, sum);
  } else {
    int plain = squares(splitter, moments, -1), factor = rewrite_copy(merge, k);
    overflowed = REWRITE(merge, OP_MUL, REWRITE(merge, OP_MUL, plain, factor), factor);
    moments.deviation = REWRITE(part, OP_MUL, moments.deviation, rewrite_copy(part, k));
    moments.offset = REWRITE(merge, OP_MUL, moments.offset, factor);
    total = REWRITE(merge, OP_MUL, finite_or_zero(merge, total), factor);
  }
  int square = REWRITE(part, OP_MUL, moments.deviation, moments.deviation);
  int own = saved(splitter, REWRITE(part, OP_SUM, square));
  if (k < 0) overflowed = REWRITE(merge, OP_ADD, own, overflowed);
  int sum = REWRITE(merge, OP_ADD, total, REWRITE(merge, OP_MUL, moments.count, moments.offset));
  int cross = REWRITE(merge, OP_MUL, REWRITE(merge, OP_ADD, sum, total), moments.offset);
  int moved = REWRITE(merge, OP_ADD, own, cross);
  return REWRITE(merge, OP_WHERE, REWRITE(merge, OP_ISFINITE, own), moved, overflowed);
}

static int merge_reduction(Rewriter *merge, const Instruction *reduction) {
  Splitter *splitter = (Splitter *)merge;
  Rewriter *part = &splitter->part;
  if (OP_INFO[reduction->op].arity == 2) return merge_positions(splitter, reduction);
  if (reduction->tier == 1) {
    int result = REWRITE(part, reduction->op, rewrite_copy(part, reduction->in[0]));
    return REWRITE(merge, reduction->op, saved(splitter, result));
  }
  Term term = match_term(&merge->from->program, reduction);
  int x = rewrite_copy(part, term.x), r = rewrite_copy(merge, term.r);
  if (term.kind == TERM_EXPONENTIAL) return REWRITE(merge, OP_SUM, exponentials(splitter, x, r));
  Moments moments = find_moments(splitter, term, x, r);
  if (term.kind == TERM_SQUARE) {
    int sum = REWRITE(merge, OP_SUM, squares(splitter, moments, term.k));
    return rewrite_with(merge, OP_MUL, rewrite_with(merge, OP_MAXIMUM, sum, 0), 4);
  }
  int moved = REWRITE(merge, OP_MUL, moments.count, moments.offset);
  int sum = REWRITE(merge, OP_SUM, REWRITE(merge, OP_ADD, moments.total, moved));
  return rewrite_with(merge, OP_MUL, sum, 2);
}

// The dimensions that are not cut go innermost, where both steps run along them.
static void lay_out_partials(Splitter *splitter, const Step *step, const BoxParts *parts) {
  splitter->places = 1;
  for (int is_cut = 0; is_cut < 2; is_cut++) {
    for (int d = step->rank - 1; d >= 0; d--) {
      if ((parts->count[d] > 1) != is_cut) continue;
      int64_t size = boxes_along(step, d) * parts->count[d];
      splitter->partials.stride[d] = size > 1 ? splitter->places : 0;
      splitter->places *= size;
    }
  }
}

bool program_can_split(const Program *program) {
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (at->op == OP_STORE && !at->per_row && at->tier) return false;
    if (op_is_reduction(at->op) && !reduction_can_split(program, at)) return false;
  }
  return true;
}

bool box_split(const Step *step, const BoxParts *parts, char *scratch, BoxSplit *split) {
  const Program *program = &step->program;
  if (box_parts_are_whole(step, parts) || !program_can_split(program)) return false;
  Splitter splitter = {.partials.data = scratch};
  Rewriter *part = &splitter.part, *merge = &splitter.merge;
  rewriter_init(part, step, &split->part);
  rewriter_init(merge, step, &split->merge);
  merge->replace_reduction = merge_reduction;
  lay_out_partials(&splitter, step, parts);

  int first_store = 0;
  while (program->code[first_store].op != OP_STORE) first_store++;
  for (int i = first_store; i < program->length; i++)
    rewrite_copy(program->code[i].per_row ? merge : part, program->code[i].in[0]);
  for (int i = 0; i < splitter.saved_count; i++)
    rewrite_access(part, OP_STORE, &splitter.saved[i].array, true, splitter.saved[i].value);
  for (int i = first_store; i < program->length; i++)
    rewrite_copy(program->code[i].per_row ? merge : part, i);
  if (part->is_full || merge->is_full) return false;
  split->bytes = splitter.partials.start - (int64_t)(uintptr_t)scratch;

  program_assign_tiers(&split->part.program, part->per_row_operands);
  for (int d = 0; d < step->rank; d++) {
    split->part.box[d] = parts->extent[d];
    split->merge.shape[d] = boxes_along(step, d) * parts->count[d];
    split->merge.box[d] = parts->count[d];
  }
  step_unfold_boxes(&split->merge, merge->per_row_operands);
  return true;
}

bool boxes_can_split(const Step *step) {
  BoxParts points = {0};
  for (int d = 0; d < step->rank; d++) points.extent[d] = 1, points.count[d] = step->box[d];
  BoxSplit split;
  return box_split(step, &points, NULL, &split);
}

void box_parts_for_tile(const Step *step, const int64_t *tile, BoxParts *parts) {
  for (int d = 0; d < step->rank; d++) {
    int64_t box = step->box[d];
    bool starts_with_tiles = box == step->shape[d] || tile[d] >= step->shape[d];
    parts->extent[d] =
        starts_with_tiles ? min_i64(box, tile[d]) : greatest_common_divisor(box, tile[d]);
    parts->count[d] = divide_up(box, parts->extent[d]);
  }
}
