// Describes the steps that an evaluation runs.
#pragma once
#include "graph/builder.h"
#include "graph/planner.h"

typedef struct {
  const char *kind;
  const char *reason; // why the step ends where it does
  Text shape, operations;
  StepDescription description;
} ExplainedStep;

struct Explanation {
  ExplainedStep *steps;
  size_t count;
  bool incomplete; // a description failed, for want of memory
};

void explain_step(Explanation *explanation, Device *device, const Step *step, Obstacle obstacle,
                  Occasion occasion);
void explanation_free(Explanation *explanation);
