// The launches of a sort. Their kernels depend on the size of the keys alone.
#pragma once
#include "cuda/launch.h"
#include "sort/contract.h"

enum { MAX_SORT_STAGES = 32 };

typedef enum { SORT_BITONIC, SORT_BLOCK, SORT_SELECT, SORT_HISTOGRAM, SORT_ONESWEEP } SortKernel;

typedef struct {
  SortKernel kind;
  Kernel *kernel;
  LaunchShape shape;
  unsigned length, kept, tiles, detail; // as in SortArguments
} SortStage;

typedef struct {
  // Set by the caller. Unless it has tensors, the sort starts and ends with pairs.
  int key_size, passes;
  int64_t rows, length, kept;
  bool has_tensors;

  // The scratch memory is two lists of pairs, which the stages take in turn, then the counts.
  int64_t pairs[2];
  size_t count_bytes, post_bytes;
  int stage_count;
  SortStage stages[MAX_SORT_STAGES];
} SortPlan;

Status sort_plan(Gpu *gpu, SortPlan *plan, Description *description);
size_t sort_scratch_bytes(const SortPlan *plan);
// Where a sort without tensors finds its pairs.
Pairs sort_first_pairs(const SortPlan *plan, char *scratch);
// `arguments` has the tensors, or only rows.count. Afterwards its `from` has the sorted pairs.
Status sort_launch(Gpu *gpu, const SortPlan *plan, SortArguments *arguments, char *scratch);

// "u8" to "u64", for device code.
static inline const char *unsigned_type(size_t size) {
  return size == 1 ? "u8" : size == 2 ? "u16" : size == 4 ? "u32" : "u64";
}
