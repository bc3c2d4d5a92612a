// Describes the steps that an evaluation runs.
#pragma once
#include "graph/builder.h"
#include "graph/queue.h"

typedef struct {
  const char *kind;
  const char *reason; // why the step ends where it does
  Text shape, operations;
  Description description;
} ExplainedStep;

// A queue that describes each step, and passes it on.
typedef struct {
  Queue queue, *next;
  ARRAY(ExplainedStep) steps;
  bool incomplete; // a description failed, for want of memory
} Explanation;

void explanation_init(Explanation *explanation, Queue *next);
void explanation_free(Explanation *explanation);

// Why a step ends where it does: what kept a reader of its work out of it, or else the occasion.
const char *step_ending(Obstacle obstacle, Occasion occasion);
