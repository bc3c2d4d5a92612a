// Slow work, such as a compile, that goes on in the background until its result is needed. One
// thread pool serves the process; its threads end when there is nothing to do.
#pragma once
#include <stdbool.h>

#include "core/status.h"

typedef enum { TASK_IDLE, TASK_QUEUED, TASK_RUNNING, TASK_DONE } TaskState;

// Start from {.work = ...}, as the first member of whatever the work needs.
typedef struct Task {
  Status (*work)(struct Task *task);
  TaskState state;
  struct Task *next;
  Status status;
  char *message; // of a failure
} Task;

// It cannot fail: work for which no thread can be started is done by task_finish. The task must
// stay where it is until it is finished or cancelled.
void task_start(Task *task);
// Whether it has been started, and not yet finished or cancelled.
bool task_is_started(const Task *task);
// Returns the work's status and message, doing it now if it has not begun. The task is idle again.
Status task_finish(Task *task);
// Drops work that has not begun, and waits for any other. The task is idle again.
void task_cancel(Task *task);

// The processors in the calling thread's affinity mask.
int processor_count(void);
