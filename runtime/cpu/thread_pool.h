// The threads that share a step's work: the caller, and workers that sleep between steps.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "core/status.h"
#include "cpu/processor.h"

enum {
  MAX_THREADS = 256,
  WORKSPACE_BYTES = 2 << 20, // for each thread; the pages that no step touches cost nothing
};

// Does the items in [first, end). The workspace is this thread's own, and aligned to a cache line.
typedef void Work(void *context, char *workspace, int64_t first, int64_t end);

typedef struct Workers Workers;

typedef struct {
  int threads; // the caller included
  char *workspace;
  Workers *workers; // started by the first job that is worth sharing
} ThreadPool;

Status thread_pool_open(ThreadPool *pool, int threads);
void thread_pool_close(ThreadPool *pool);
// Returns when all `count` items are done. `cost` is a rough time for them all, in nanoseconds.
// It cannot fail: work for which no thread can be started is done by the caller.
void thread_pool_run(ThreadPool *pool, Work *work, void *context, int64_t count, double cost);
// How many threads thread_pool_run would use.
int thread_pool_share(const ThreadPool *pool, int64_t count, double cost);
