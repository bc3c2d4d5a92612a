#include "graph/explain.h"

#include <stdlib.h>

static const char *const KINDS[] = {
    [PRIMITIVE_MAP] = "map", [PRIMITIVE_MATMUL] = "matmul", [PRIMITIVE_REDUCE] = "reduction"};

static const char *const OBSTACLES[] = {
    [OBSTACLE_FULL] = "the step is as long as a step can be",
    [OBSTACLE_SHAPE] = "what reads its result has another shape",
    [OBSTACLE_VIEW] = "its result is read through a view, in another order",
    [OBSTACLE_UNFINISHED] = "what reads its result has to wait for another step",
    [OBSTACLE_MATMUL] = "a matmul needs its result in memory",
    [OBSTACLE_REDUCTION] = "a reduction cannot be part of a matmul's epilogue",
    [OBSTACLE_OTHER_AXIS] = "the next reduction runs along another axis",
    [OBSTACLE_CHECKED] = "indices and divisors are checked in a map step with no writes",
    [OBSTACLE_OVERLAP] = "a write overlaps what the step reads",
    [OBSTACLE_ORDER] = "a write has to wait for earlier work",
};

static const char *const OCCASIONS[] = {
    [EVALUATE_LAST] = "its results are returned or written",
    [EVALUATE_READ] = "a value is read",
    [EVALUATE_BARRIER] = "work outside the graph follows",
    [EVALUATE_SHED] = "too much work is pending",
    [EVALUATE_LONG] = "the graph has grown long",
};

static void describe_shape(Text *text, const Step *step) {
  if (step->program.primitive == PRIMITIVE_MATMUL) {
    int m = step->rank - 2;
    if (m) text_append(text, "%lld of ", (long long)product_of(step->shape, m));
    text_append(text, "%lld x %lld x %lld", (long long)step->shape[m], (long long)step->product.k,
                (long long)step->shape[m + 1]);
  } else if (step->program.primitive == PRIMITIVE_REDUCE) {
    int rows = step->rank - step->reduced;
    text_append(text, "%lld rows of %lld", (long long)product_of(step->shape, rows),
                (long long)product_of(step->shape + rows, step->reduced));
  } else {
    text_append(text, "%s", sizes_text(step->rank, step->shape).text);
  }
}

static void describe_operations(Text *text, const Program *program) {
  for (const Instruction *at = program->code; at < program->code + program->length; at++) {
    if (at->op == OP_LOAD || at->op == OP_SCALAR || at->op == OP_STORE) continue;
    text_append(text, "%s%s", text->length ? ", " : "", OP_INFO[at->op].name);
    if (at->op == OP_CAST) text_append(text, " %s", dtype_name(at->dtype));
  }
  if (!text->length) text_append(text, program->scalar_count ? "fill" : "copy");
}

void explain_step(Explanation *explanation, Device *device, const Step *step, Obstacle obstacle,
                  Occasion occasion) {
  ExplainedStep *steps = reallocarray(explanation->steps, explanation->count + 1, sizeof *steps);
  if (!steps) {
    explanation->incomplete = true;
    return;
  }
  explanation->steps = steps;
  ExplainedStep *entry = &steps[explanation->count++];
  *entry = (ExplainedStep){.kind = KINDS[step->program.primitive],
                           .reason = obstacle ? OBSTACLES[obstacle] : OCCASIONS[occasion]};
  describe_shape(&entry->shape, step);
  describe_operations(&entry->operations, &step->program);
  StepDescription *description = &entry->description;
  if (device->backend->describe(device, step, description) || entry->shape.failed ||
      entry->operations.failed || description->kernel.failed || description->source.failed)
    explanation->incomplete = true;
}

void explanation_free(Explanation *explanation) {
  for (ExplainedStep *entry = explanation->steps; explanation->count;
       explanation->count--, entry++) {
    text_free(&entry->shape);
    text_free(&entry->operations);
    text_free(&entry->description.kernel);
    text_free(&entry->description.source);
  }
  free(explanation->steps);
  *explanation = (Explanation){0};
}
