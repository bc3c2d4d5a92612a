// The first few of each sorted row of scores that a product's step computes. It is a command of
// PRIMITIVE_SORT that has that step in place of its input, so the scores are never stored whole.
//
// A long row is cut into spans. Each gives a list of its own best, and a second sort merges these.
#pragma once
#include "core/inner.h"

enum { MOST_SELECTED = 1024 };

typedef struct {
  Step step; // its last operand is the scores', and has no memory
  int dim;   // of the step
  int64_t kept;
  bool descending;
  Operand values, indices; // with the same strides; the data is NULL if one is not wanted
} Selection;

// The dimension along which neighbouring scores would lie that far apart, or -1.
int selection_dimension(const Step *step, int64_t stride);
// Without a dispatch, it has stand-ins for its addresses.
void selection_init(Selection *selection, const Command *command, const Dispatch *dispatch);

// Makes the selection whose results are the lists of all spans of that length, one after another,
// in scratch memory. Their indices count within the span. Returns where that memory ends.
char *selection_place_lists(Selection *lists, const Selection *selection, int64_t span,
                            char *scratch);
Status selection_merge(InnerSteps *inner, const Selection *selection, const Selection *lists,
                       int64_t span, char *free_scratch);

// On any device: one piece of the scores at a time goes to scratch memory, and is sorted.
typedef struct {
  int64_t extent[STEP_MAX_RANK];
} SelectionPieces;
Status selection_prepare(Device *device, const Preparation *preparation, SelectionPieces *pieces);
Status selection_run(Device *device, const Dispatch *dispatch, const SelectionPieces *pieces);
