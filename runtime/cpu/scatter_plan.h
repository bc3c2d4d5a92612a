// How a scatter is done, and how it is divided among threads.
#pragma once
#include "core/scatter.h"
#include "cpu/thread_pool.h"

enum { SCATTER_LINE = 1024 }; // values that are converted at once

typedef enum {
  WAY_WRITE,
  WAY_TABLE,  // a column at a time, into a sum for each place
  WAY_SORTED, // the ids are sorted, and each run of equal ones is summed
  WAY_STRIP,  // several batches at a time, in a packed copy of their part of the target
} Way;

// A task is a batch with one line of columns, or a strip of batches. There are as many parts as
// threads that can be kept busy, and if the tasks are too few for that, they share each task by the
// places in the target.
typedef struct {
  ScatterProblem problem;
  Way way;
  int64_t width, size; // of a line, and of an element
  Offsets step;        // along a line
  // A row of `side` batches, `across` apart, is cut into strips of `abreast`. Without strips, both
  // are 1.
  int64_t side, abreast;
  Offsets across;
  ScatterShape checked; // the ids, in the order in which they are checked
  int64_t tasks, lines, parts, shares;
  size_t scratch; // for each part
  double cost;
} ScatterPlan;

ScatterPlan scatter_plan(ScatterProblem problem, ThreadPool *pool);
