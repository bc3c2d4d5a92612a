// The threads that share a step's work: the caller, and workers that sleep between steps.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "core/status.h"
#include "cpu/processor.h"

enum {
  TEAM_MAX_THREADS = 256,
  WORKSPACE_BYTES = 2 << 20, // for each thread; the pages that no step touches cost nothing
};

// Does the items in [first, end). The workspace is this thread's own, and aligned to a cache line.
typedef void Work(void *context, char *workspace, int64_t first, int64_t end);

typedef struct Workers Workers;

typedef struct {
  int threads; // the caller included
  char *workspace;
  Workers *workers; // started by the first job that is worth sharing
} Team;

Status team_open(Team *team, int threads);
void team_close(Team *team);
// Returns when all `count` items are done. `cost` is a rough time for them all, in nanoseconds.
// It cannot fail: work for which no thread can be started is done by the caller.
void team_run(Team *team, Work *work, void *context, int64_t count, double cost);
// How many threads team_run would use.
int team_share(const Team *team, int64_t count, double cost);
