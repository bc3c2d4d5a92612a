// The vector loops. loops/ is compiled once for each instruction set, giving one Loops table each.
#pragma once
#include "core/device.h"

// Elementwise loops work on whole groups of this many values, so they have no scalar tail, and an
// element's bits cannot depend on where it falls.
enum { LANES = 16 };

// Packed values. If they are all equal, `step` may be 0 and only the first LANES need exist.
typedef struct {
  const char *data;
  int64_t step; // in values, from one group of LANES to the next
} Values;

// Reads and writes `count` values, rounded up to a multiple of LANES. `out` may be an input.
typedef void ElementLoop(int64_t count, void *out, const Values *a, const Values *b,
                         const Values *c);

// A two-dimensional copy. Strides count elements.
typedef struct {
  int64_t rows, columns;
  char *to;
  int64_t to_row, to_column;
  const char *from;
  int64_t from_row, from_column;
} Plane;

// The running state of one reduction, for each of some rows. Float sums are kept in f64.
typedef struct {
  void *value;
  void *extra; // a float sum's rounding error, as f64; for argmax and argmin the position, as i64
} Totals;

static inline bool yields_position(Op op) { return op == OP_ARGMAX || op == OP_ARGMIN; }

// Adds `length` values to each of `rows` totals.
typedef struct {
  Op op;
  int64_t rows, length;
  bool across; // the values are laid out as [length][rows], not [rows][length]
  const void *values;
  int64_t pitch; // the stride of their outer dimension
  // For argmax and argmin, in the same order but packed. If NULL, each row's positions count up by
  // one.
  const int64_t *positions;
  int64_t first_position;
  Totals totals;
} Fold;

// out[m][n] = a b. `out` is packed, and has room for LANES more.
typedef struct {
  int64_t m, n, k;
  const void *a, *b;
  int64_t a_row, a_column, b_row, b_column;
  void *out;
} SmallProduct;

// Whether an elementwise operation takes longer than moving its values does.
#define IS_HEAVY(op, rule)                                                                         \
  ((rule) == RULE_FLOAT ? (op) != OP_DIV && (op) != OP_LEAKY_RELU                                  \
                        : (op) == OP_POW || (op) == OP_MOD || (op) == OP_FLOOR_DIV)

// Cheap operations are bound by their stores, so two of them share a loop: second(first(a, b), c).
enum { PAIRED_OPS = OP_MUL + 1 };
_Static_assert(OP_ADD < OP_MUL && OP_SUB < OP_MUL, "the operations that pair up come first");

// The loops that read one type.
typedef struct {
  ElementLoop *op[ELEMENTWISE_OP_COUNT];
  ElementLoop *cast[DTYPE_COUNT];                      // f16 and bf16 convert only to and from f32
  ElementLoop *pair[PAIRED_OPS][ELEMENTWISE_OP_COUNT]; // NULL for most
  void (*start_totals)(Op op, int64_t rows, Totals totals);
  void (*fold)(const Fold *fold);
  // For f32 and f64. The first needs b's rows dense, and readable up to a multiple of LANES. The
  // second needs a's rows and b's columns dense, and at least LANES long.
  void (*multiply)(const SmallProduct *product);
  void (*multiply_by_dots)(const SmallProduct *product);
} TypedLoops;

enum { DRAW_BATCH = 256 }; // groups of four values

typedef struct {
  const char *name;
  const TypedLoops *of[DTYPE_COUNT];
  void (*copy_plane)(const Plane *plane, size_t element_size);
  void (*repeat)(char *to, int64_t count, const void *element, size_t element_size);
  // out[i] = from[i] + shift, as i32 or i64, for exactly `count` values.
  void (*shift)(DType dtype, int64_t count, void *out, const void *from, int64_t shift);
  // out[i] = start + i * step, likewise.
  void (*count_up)(DType dtype, int64_t count, void *out, int64_t start, int64_t step);
  ElementLoop *random[DTYPE_COUNT], *scale_below, *shuffle;
  // Fills the part of a draw that starts at group batch * DRAW_BATCH.
  void (*draw)(const Draw *draw, int64_t batch);
} Loops;

extern const Loops LOOPS_BASELINE, LOOPS_AVX2, LOOPS_AVX512;
