// Which kernel runs a product: a pure function of its shape, layout and dtype, and of the GPU.
#pragma once
#include "cuda/gpu.h"
#include "cuda/matmul/problem.h"

typedef enum { ROUTE_SMALL, ROUTE_DOTS, ROUTE_TILES, ROUTE_CUBLAS } Route;

typedef struct {
  bool transposed, along_k;
  int columns, run;
  int warps_along_k, slices;
  int64_t row_blocks, scratch_bytes;
} DotPlan;

typedef struct {
  bool transposed;
  int columns, blocks; // the width of a tile, and how many blocks share those columns
  // Rows that TMA cannot read are gathered in f32, and first copied in 16 bits; so are columns.
  bool awkward_rows, awkward_columns;
  Schedule schedule;
  int grid;
  // The parts of the scratch memory.
  int64_t row_bytes, column_bytes, summary_bytes, partial_bytes;
  double microseconds; // an estimate
} TilePlan;

typedef struct {
  Route route;
  union {
    DotPlan dots;
    TilePlan tiles;
  };
} MatmulPlan;

void choose_matmul(const Problem *problem, const GpuTraits *traits, MatmulPlan *plan);

// Each returns false if its kernel cannot take the problem.
bool plan_dots(const Problem *problem, const GpuTraits *traits, DotPlan *plan);
bool plan_tiles(const Problem *problem, const GpuTraits *traits, TilePlan *plan);

static inline int64_t tile_scratch_bytes(const TilePlan *plan) {
  return plan->row_bytes + plan->column_bytes + plan->summary_bytes + plan->partial_bytes;
}

// The GPU's memory, as the estimates see it.
#define BYTES_PER_MICROSECOND 2.9e6
// The time to read the factors and write the product.
static inline double memory_microseconds(const Problem *problem) {
  int64_t bytes = factor_bytes(problem, &problem->a) + factor_bytes(problem, &problem->b) +
                  problem_outputs(problem) * (int64_t)dtype_size(problem->dtype);
  return (double)bytes / BYTES_PER_MICROSECOND;
}
enum { SPARE_SCRATCH_BYTES = 32 << 20 };
