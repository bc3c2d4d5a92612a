// Which element of a buffer each point of a step's shape stands for. Following it down
// through broadcasts and views is what lets a step compute pending work in place of loading it.
#pragma once
#include "core/view.h"

// A step's shape, and then a dimension for each remap that is being read. Windows in three
// dimensions take the greatest rank, and have three remaps if they are padded.
enum { REACH_MAX_RANK = MAX_RANK + 3 };
typedef struct {
  int rank;
  int64_t shape[REACH_MAX_RANK];
} Reach;

Reach reach_of(const Layout *domain);

// The element at `offset` plus the strides times the coordinates. A size of 1 has a stride of 0.
typedef struct {
  int64_t offset;
  int64_t stride[REACH_MAX_RANK];
} Addressing;

// Each point of `domain` to its own place in row-major order.
void addressing_init(Addressing *addressing, const Layout *domain);
bool addressing_equal(const Addressing *a, const Addressing *b, const Layout *domain);

// `addressing` reaches a contiguous buffer of shape `shape`, whose elements come from `input`,
// broadcast. Finds the addressing of the buffer under `input`, or returns false if strides cannot
// express it.
bool addressing_follow(const Addressing *addressing, const Layout *domain, const Layout *shape,
                       const Layout *input, Addressing *result);
bool addressing_follow_within(const Addressing *addressing, const Reach *reach, const Layout *shape,
                              const Layout *input, Addressing *result);

// Where that has failed because one dimension of the domain crosses the end of one of the input's:
// makes it two dimensions that do not, and returns true.
bool addressing_refine(const Addressing *addressing, Layout *domain, const Layout *shape,
                       const Layout *input);
