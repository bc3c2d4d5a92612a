#include "core/task.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/numbers.h"

// A compiler recurses deeply, and takes hundreds of megabytes.
enum { STACK_BYTES = 64 << 20, MAX_THREADS = 32 };

static struct {
  pthread_mutex_t lock; // also guards the state of every task
  pthread_cond_t changed;
  Task *first;
  int threads;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

int processor_count(void) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return (int)max_i64(sysconf(_SC_NPROCESSORS_ONLN), 1); // more than a cpu_set_t can name
}

static void *work_through_queue(void *unused) {
  pthread_mutex_lock(&pool.lock);
  for (Task *task; (task = pool.first);) {
    pool.first = task->next;
    task->state = TASK_RUNNING;
    pthread_mutex_unlock(&pool.lock);
    task->status = task->work(task);
    task->message = task->status == STATUS_OK ? NULL : strdup(failure_message());
    pthread_mutex_lock(&pool.lock);
    task->state = TASK_DONE;
    pthread_cond_broadcast(&pool.changed);
  }
  pool.threads--;
  pthread_cond_broadcast(&pool.changed);
  pthread_mutex_unlock(&pool.lock);
  return unused;
}

// The libraries that the work uses are torn down next.
static void stop_at_exit(void) {
  pthread_mutex_lock(&pool.lock);
  for (; pool.first; pool.first = pool.first->next) pool.first->state = TASK_IDLE;
  while (pool.threads) pthread_cond_wait(&pool.changed, &pool.lock);
  pthread_mutex_unlock(&pool.lock);
}

// A forked child has none of the threads.
static void forget_threads(void) {
  pthread_mutex_init(&pool.lock, NULL);
  pthread_cond_init(&pool.changed, NULL);
  pool.threads = 0;
}

static void watch_process(void) {
  atexit(stop_at_exit);
  pthread_atfork(NULL, NULL, forget_threads);
}

// Signals are the host's, so the thread starts with all of them blocked.
static bool start_thread(void) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool started = pthread_create(&thread, &attributes, work_through_queue, NULL) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

static Task **link_to(const Task *task) {
  Task **link = &pool.first;
  while (*link != task) link = &(*link)->next;
  return link;
}

void task_start(Task *task) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_process);
  pthread_mutex_lock(&pool.lock);
  task->state = TASK_QUEUED;
  task->next = NULL;
  *link_to(NULL) = task;
  if (pool.threads < min_i64(processor_count(), MAX_THREADS)) pool.threads += start_thread();
  pthread_mutex_unlock(&pool.lock);
}

bool task_is_started(const Task *task) {
  pthread_mutex_lock(&pool.lock);
  bool is_started = task->state != TASK_IDLE;
  pthread_mutex_unlock(&pool.lock);
  return is_started;
}

// Takes the task out of the pool, and returns whether a thread has done its work.
static bool withdraw(Task *task) {
  pthread_mutex_lock(&pool.lock);
  if (task->state == TASK_QUEUED) *link_to(task) = task->next;
  while (task->state == TASK_RUNNING) pthread_cond_wait(&pool.changed, &pool.lock);
  bool is_done = task->state == TASK_DONE;
  task->state = TASK_IDLE;
  pthread_mutex_unlock(&pool.lock);
  return is_done;
}

Status task_finish(Task *task) {
  if (!withdraw(task)) return task->work(task);
  if (task->status == STATUS_OK) return STATUS_OK;
  Status status = task->message ? FAIL(task->status, "%s", task->message) : FAIL_NO_HOST_MEMORY();
  free(task->message);
  return status;
}

void task_cancel(Task *task) {
  if (withdraw(task)) free(task->message);
}
