// Which element of a buffer each point of a step's shape stands for. Following accesses down
// through broadcasts and views is what lets a step compute pending work in place of loading it.
#pragma once
#include "core/view.h"

// The element at `offset` plus the strides times the coordinates. A size of 1 has a stride of 0.
typedef struct {
  int64_t offset;
  int64_t stride[MAX_RANK];
} Access;

// Each point of `domain` to its own place in row-major order.
void access_init(Access *access, const Layout *domain);
bool access_equal(const Access *a, const Access *b, const Layout *domain);

// `access` reaches a contiguous buffer of shape `shape`, whose elements come from `input`,
// broadcast. Finds the access to the buffer under `input`, or returns false if strides cannot
// express it.
bool access_follow(const Access *access, const Layout *domain, const Layout *shape,
                   const Layout *input, Access *result);
