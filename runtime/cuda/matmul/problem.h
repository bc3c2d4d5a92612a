// A matmul step as its kernels see it: two factors, and how they lie in memory.
#pragma once
#include "core/step.h"
#include "matmul/arguments.h"

typedef struct {
  const Step *step;
  DType dtype;
  Factor a, b;
  Batches batches;
  int64_t batch_count, k;
} Problem;

// A factor whose values follow each other one way, in runs that start `pitch` elements apart.
typedef struct {
  bool k_major;
  int64_t pitch; // 0 if the factor is not of this form
} Order;

void problem_init(Problem *problem, const Step *step);
// The same product with no epilogue, as a step in `room`. It leaves its sums in rows `pitch` apart.
void problem_init_bare(Problem *bare, Step *room, const Problem *problem, char *sums,
                       int64_t pitch);
// The step itself, or, if it stores column by column, its transpose, written to `room`.
const Step *step_storing_by_rows(const Step *step, Step *room);

static inline int64_t problem_outputs(const Problem *problem) {
  return problem->batch_count * problem->a.lines * problem->b.lines;
}
// With `transposed`, a kernel's rows are b's lines.
static inline const Factor *problem_rows(const Problem *problem, bool transposed) {
  return transposed ? &problem->b : &problem->a;
}
static inline const Factor *problem_columns(const Problem *problem, bool transposed) {
  return problem_rows(problem, !transposed);
}

// The problem's batches, less those over which the factor is broadcast.
Batches factor_batches(const Problem *problem, const Factor *factor);
int64_t factor_matrices(const Problem *problem, const Factor *factor);
int64_t factor_bytes(const Problem *problem, const Factor *factor);

Order factor_order(const Problem *problem, const Factor *factor);
// Whether neighbours along k are closer in memory than neighbours across lines.
bool factor_is_k_major(const Problem *problem, const Factor *factor);
// The greatest power of two, up to 256, that divides the address of each of the factor's runs.
int factor_alignment(const Problem *problem, const Factor *factor);
// The greatest common divisor of the factor's batch strides; 0 if it is a single matrix.
int64_t factor_batch_unit(const Problem *problem, const Factor *factor);
// How many such units its matrices span.
int64_t factor_batch_span(const Problem *problem, const Factor *factor);

// A layout with aligned runs, and no data yet, for a copy of the factor. Returns its bytes.
int64_t factor_packed(const Problem *problem, const Factor *factor, Factor *packed);
void step_init_factor_copy(Step *step, const Problem *problem, const Factor *from,
                           const Factor *to);
