#include "graph/addressing.h"

#include <string.h>

Reach reach_of(const Layout *domain) {
  Reach reach = {.rank = domain->rank};
  memcpy(reach.shape, domain->shape, sizeof domain->shape);
  return reach;
}

void addressing_init(Addressing *addressing, const Layout *domain) {
  addressing->offset = 0;
  int64_t stride = 1;
  for (int d = domain->rank - 1; d >= 0; d--) {
    addressing->stride[d] = domain->shape[d] == 1 ? 0 : stride;
    stride *= domain->shape[d];
  }
}

bool addressing_equal(const Addressing *a, const Addressing *b, const Layout *domain) {
  for (int d = 0; d < domain->rank; d++)
    if (a->stride[d] != b->stride[d]) return false;
  return a->offset == b->offset;
}

// Neighbouring dimensions of the contiguous buffer along which the input is evenly spaced.
typedef struct {
  int64_t size;
  int64_t unit;   // a step along it, in the contiguous buffer
  int64_t stride; // the same step, in the input
} Run;

// Innermost first.
static int find_runs(const Layout *shape, const Layout *input, Run *runs) {
  int count = 0;
  int64_t unit = 1;
  for (int d = shape->rank - 1, own = input->rank - 1; d >= 0; d--, own--) {
    int64_t size = shape->shape[d];
    if (size == 1) continue;
    int64_t stride = own >= 0 && input->shape[own] != 1 ? input->stride[own] : 0;
    if (count && stride == runs[count - 1].stride * runs[count - 1].size)
      runs[count - 1].size *= size;
    else
      runs[count++] = (Run){size, unit, stride};
    unit *= size;
  }
  return count;
}

bool addressing_follow(const Addressing *addressing, const Layout *domain, const Layout *shape,
                       const Layout *input, Addressing *result) {
  Reach reach = reach_of(domain);
  return addressing_follow_within(addressing, &reach, shape, input, result);
}

bool addressing_follow_within(const Addressing *addressing, const Reach *reach, const Layout *shape,
                              const Layout *input, Addressing *result) {
  Run runs[MAX_RANK];
  int count = find_runs(shape, input, runs);
  result->offset = input->offset;
  if (count <= 1) {
    int64_t stride = count ? runs[0].stride : 0;
    result->offset += addressing->offset * stride;
    for (int d = 0; d < reach->rank; d++) result->stride[d] = addressing->stride[d] * stride;
    return true;
  }

  // Each dimension of the reach must move along one run, and together they must not overflow it.
  int64_t room[MAX_RANK];
  for (int r = 0; r < count; r++) {
    int64_t start = addressing->offset ? addressing->offset / runs[r].unit % runs[r].size : 0;
    result->offset += start * runs[r].stride;
    room[r] = runs[r].size - 1 - start;
  }
  for (int d = 0; d < reach->rank; d++) {
    int64_t stride = addressing->stride[d];
    int r = count - 1;
    while (r > 0 && runs[r].unit > stride) r--;
    int64_t steps = stride == runs[r].unit ? 1 : stride / runs[r].unit;
    room[r] -= steps * (reach->shape[d] - 1);
    if (steps * runs[r].unit != stride || room[r] < 0) return false;
    result->stride[d] = steps * runs[r].stride;
  }
  return true;
}

bool addressing_refine(const Addressing *addressing, Layout *domain, const Layout *shape,
                       const Layout *input) {
  Run runs[MAX_RANK];
  int count = find_runs(shape, input, runs);
  for (int d = 0; d < domain->rank && domain->rank < MAX_RANK; d++) {
    for (int r = 1; r < count; r++) {
      int64_t stride = addressing->stride[d], size = domain->shape[d];
      int64_t inner = stride && runs[r].unit % stride == 0 ? runs[r].unit / stride : 1;
      if (inner == 1 || inner >= size || size % inner) continue;
      layout_insert_dim(domain, d);
      domain->shape[d] = size / inner, domain->shape[d + 1] = inner;
      return true;
    }
  }
  return false;
}
