// Choosing the kernel for a map or reduction step. These are pure functions.
#pragma once
#include <stdlib.h>

#include "cuda/gpu.h"
#include "cuda/steps/tiling.h"

typedef struct {
  const Step *step; // the one given, or `reordered`
  Tiling tiling;
  int64_t blocks;        // along x
  int parts;             // see Split
  int shared_bytes;      // besides what the kernel declares
  int64_t partial_bytes; // for each reduction, if there are several parts
  DynamicTiling dynamic;
  int dynamic_threads; // to a block
  Step reordered;
} Choice;

void choose_map(const GpuTraits *traits, const Step *step, Choice *choice);
void choose_reduce(const GpuTraits *traits, const Step *step, Choice *choice);

// These return false if their kernel cannot take the step.
bool choose_dynamic_map(const Step *step, Choice *choice);
bool choose_dynamic_reduce(const Step *step, const int *order, bool columns, Choice *choice);
bool choose_windows(const GpuTraits *traits, const Step *step, Choice *choice);
// Returns false if every load runs well enough along the stores.
bool choose_transpose(const Step *step, Choice *choice);

// The dimension along which a map's largest transposed load runs, or -1 if it has none.
int transposed_dimension(const Step *step);

// Starts a choice for `step`, with its dimension order[d] in place d, or as it is for NULL.
void choice_init(Choice *choice, StepKernel kernel, const Step *step, const int *order);
// Puts sizes of 1 before the choice's shape, until it has at least that rank. Returns its step.
const Step *choice_pad(Choice *choice, int rank);
// The cost of the heavy operations on each element. A thread has a copy of their code for each
// element and pass, so they get fewer elements: they are slow to compile, and not short of loads.
int64_t heavy_cost(const Program *program);
// The load whose elements take the most bytes, among those in a bit set, or -1 if there is none.
int largest_load(const Step *step, unsigned operands);
// Whether no element of the operand is visited twice.
bool is_full_size(const Step *step, const Operand *operand);
// Sorts dimensions by falling stride, broadcast ones first.
void sort_by_stride(int *dims, int count, const Operand *operand);

static inline int block_threads(const Choice *choice) {
  const Tiling *tiling = &choice->tiling;
  return choice->dynamic_threads ?: tiling->inner.threads * tiling->outer.threads;
}
// Whether a step is large enough to repay a kernel that is compiled for its shape.
static inline bool pays_to_specialize(const GpuTraits *traits, const Step *step, int64_t elements) {
  return traits->always_specializes || product_of(step->shape, step->rank) >= elements;
}

// For comparing how far apart neighbours lie: a broadcast dimension gains nothing by being inner.
static inline uint64_t distance_along(const Operand *operand, int dim) {
  return (uint64_t)llabs(operand->stride[dim]) - 1;
}
// The most elements to a vector that divide `size` and fit one access.
static inline int vector_limit(int64_t size, int element_bytes) {
  return (int)min_i64(size & -size, VECTOR_BYTES / element_bytes);
}
