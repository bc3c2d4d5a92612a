#include "cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/numbers.h"

// A thread is given at least this many nanoseconds of work, to repay the cost of waking it.
#define LEAST_SHARE 4e3
// Steps come in bursts, so a thread stays awake this many seconds before it sleeps.
#define PATIENCE 50e-6
enum { CLAIMS_PER_THREAD = 16 };

// A thread starts on its own share, so that successive steps find their data in its cache.
typedef struct {
  _Alignas(CACHE_LINE) _Atomic int64_t next;
  int64_t end;
} Share;

typedef struct {
  Workers *all;
  int index; // the caller is 0
  pthread_t thread;
  char *workspace;
} Worker;

struct Workers {
  Share shares[MAX_THREADS];
  pid_t process;
  int count;
  Worker each[MAX_THREADS];

  pthread_mutex_t lock; // guards what follows; the atomic members may also be polled without it
  pthread_cond_t posted, finished;
  _Atomic uint64_t job; // counts them
  _Atomic uint64_t busy;
  int vacancies; // how many workers may still join the job
  bool closing;
  Work *work;
  void *context;
  int share_count;
  int64_t claim;
};

// Yields, in case it has been put on the core of the thread that it is waiting for.
static void poll_briefly(const _Atomic uint64_t *value, uint64_t unwanted) {
  const double deadline = monotonic_seconds() + PATIENCE;
  while (*value == unwanted && monotonic_seconds() < deadline) sched_yield();
}

// Finishes the thread's own share, then helps with the others.
static void take_part(Workers *all, int index, char *workspace) {
  for (int i = 0; i < all->share_count; i++) {
    Share *share = &all->shares[(index + i) % all->share_count];
    while (share->next < share->end) {
      const int64_t first = atomic_fetch_add(&share->next, all->claim);
      if (first < share->end)
        all->work(all->context, workspace, first, min_i64(first + all->claim, share->end));
    }
  }
}

static void *serve(void *argument) {
  const Worker *self = argument;
  Workers *all = self->all;
  for (uint64_t seen = 0;;) {
    poll_briefly(&all->job, seen);
    pthread_mutex_lock(&all->lock);
    while (all->job == seen) pthread_cond_wait(&all->posted, &all->lock);
    seen = all->job;
    const bool closing = all->closing, joins = all->vacancies > 0;
    if (joins) all->vacancies--, all->busy++;
    pthread_mutex_unlock(&all->lock);
    if (closing) return NULL;
    if (!joins) continue;

    take_part(all, self->index, self->workspace);
    pthread_mutex_lock(&all->lock);
    if (--all->busy == 0) pthread_cond_signal(&all->finished);
    pthread_mutex_unlock(&all->lock);
  }
}

static bool start_worker(Workers *all) {
  Worker *worker = &all->each[all->count];
  *worker = (Worker){.all = all, .index = all->count + 1};
  worker->workspace = aligned_alloc(CACHE_LINE, WORKSPACE_BYTES);
  if (worker->workspace && pthread_create(&worker->thread, NULL, serve, worker) == 0) {
    pthread_setname_np(worker->thread, "lunafuse");
    all->count++;
    return true;
  }
  free(worker->workspace);
  return false;
}

static Workers *start_workers(int count) {
  Workers *all = aligned_alloc(CACHE_LINE, sizeof *all);
  if (!all) return NULL;
  *all = (Workers){.process = getpid(),
                   .lock = PTHREAD_MUTEX_INITIALIZER,
                   .posted = PTHREAD_COND_INITIALIZER,
                   .finished = PTHREAD_COND_INITIALIZER};
  // Signals are the host's business, and must not be delivered to threads it does not know of.
  sigset_t every, before;
  sigfillset(&every);
  pthread_sigmask(SIG_SETMASK, &every, &before);
  while (all->count < count && start_worker(all)) continue;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return all;
}

// After a fork the child has the workers' memory, but not their threads or a usable lock.
static bool are_running(const Workers *all) { return all->process == getpid(); }

static void stop_workers(Workers *all) {
  if (!all) return;
  if (are_running(all)) {
    pthread_mutex_lock(&all->lock);
    all->closing = true;
    all->job++;
    pthread_cond_broadcast(&all->posted);
    pthread_mutex_unlock(&all->lock);
    for (int i = 0; i < all->count; i++) pthread_join(all->each[i].thread, NULL);
  }
  for (int i = 0; i < all->count; i++) free(all->each[i].workspace);
  free(all);
}

Status thread_pool_open(ThreadPool *pool, int threads) {
  *pool = (ThreadPool){.threads = threads, .workspace = aligned_alloc(CACHE_LINE, WORKSPACE_BYTES)};
  return pool->workspace ? STATUS_OK : FAIL_NO_HOST_MEMORY();
}

void thread_pool_close(ThreadPool *pool) {
  stop_workers(pool->workers);
  free(pool->workspace);
}

int thread_pool_share(const ThreadPool *pool, int64_t count, double cost) {
  const int most = (int)min_i64(pool->threads, count);
  if (cost >= most * LEAST_SHARE) return most;
  return cost < LEAST_SHARE ? 1 : (int)(cost / LEAST_SHARE);
}

static void post(Workers *all, Work *work, void *context, int64_t count, int threads) {
  pthread_mutex_lock(&all->lock);
  all->work = work;
  all->context = context;
  all->share_count = threads;
  all->claim = divide_up(count, (int64_t)threads * CLAIMS_PER_THREAD);
  for (int64_t i = 0, first = 0; i < threads; i++) {
    all->shares[i].next = first;
    all->shares[i].end = first += count / threads + (i < count % threads);
  }
  all->vacancies = threads - 1;
  all->job++;
  pthread_mutex_unlock(&all->lock);
  for (int i = 1; i < threads; i++) pthread_cond_signal(&all->posted);
}

// Waits only for the workers that joined, so a slow waker delays nothing.
static void collect(Workers *all) {
  const double deadline = monotonic_seconds() + PATIENCE;
  while (all->busy && monotonic_seconds() < deadline) continue;
  pthread_mutex_lock(&all->lock);
  all->vacancies = 0;
  while (all->busy) pthread_cond_wait(&all->finished, &all->lock);
  pthread_mutex_unlock(&all->lock);
}

void thread_pool_run(ThreadPool *pool, Work *work, void *context, int64_t count, double cost) {
  const int threads = thread_pool_share(pool, count, cost);
  if (threads > 1 && !(pool->workers && are_running(pool->workers))) {
    stop_workers(pool->workers);
    pool->workers = start_workers(pool->threads - 1);
  }
  if (threads == 1 || !pool->workers) {
    work(context, pool->workspace, 0, count);
    return;
  }
  post(pool->workers, work, context, count, threads);
  take_part(pool->workers, 0, pool->workspace);
  collect(pool->workers);
}
