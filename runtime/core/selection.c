#include "core/selection.h"

#include <string.h>

#include "core/box_pieces.h"
#include "core/rewriting.h"
#include "core/sort.h"

enum { LEAST_THINNING = 16 }; // a span has this many times as many scores as are kept

static const Operand *scores_of(const Step *step) {
  return &step->operands[step->program.operand_count - 1];
}

int selection_dimension(const Step *step, int64_t stride) {
  for (int d = 0; d < step->rank; d++)
    if (step->shape[d] > 1 && scores_of(step)->stride[d] == stride) return d;
  return -1;
}

static char *result_address(const WholeTensors *whole, const Dispatch *dispatch, int place) {
  if (!whole->tensors[place].is_given) return NULL;
  return dispatch ? dispatch->buffers[place]
                  : stand_in_address(STEP_MAX_BUFFERS + place, whole->tensors[place].low_bits);
}

void selection_init(Selection *selection, const Command *command, const Dispatch *dispatch) {
  const WholeTensors *whole = command->attributes;
  SortAttributes sort;
  memcpy(&sort, whole->attribute_words, sizeof sort);
  const Step *step = dispatch ? dispatch_inner_step(dispatch) : command->step;
  int given = whole->tensors[SORT_VALUES].is_given ? SORT_VALUES : SORT_INDICES;
  int64_t stride = whole->tensors[given].layout.stride[sort.dim];
  *selection = (Selection){.step = *step,
                           .dim = selection_dimension(step, stride),
                           .kept = sort.kept,
                           .descending = sort.descending,
                           .values = *scores_of(step)};
  for (int64_t *at = selection->values.stride; at < selection->values.stride + step->rank; at++)
    if (*at > stride) *at = *at / step->shape[selection->dim] * sort.kept;
  selection->indices = selection->values;
  selection->indices.dtype = DTYPE_I64;
  selection->values.data = result_address(whole, dispatch, SORT_VALUES);
  selection->indices.data = result_address(whole, dispatch, SORT_INDICES);
}

static char *end_of(const Operand *packed, const Step *step) {
  int64_t bytes = product_of(step->shape, step->rank) * (int64_t)dtype_size(packed->dtype);
  return packed->data + round_up(bytes, STORAGE_ALIGNMENT);
}

// Of a row's lists together.
static int64_t list_length(const Selection *selection, int64_t span) {
  return divide_up(selection->step.shape[selection->dim], span) * selection->kept;
}

char *selection_place_lists(Selection *lists, const Selection *selection, int64_t span,
                            char *scratch) {
  *lists = *selection;
  Step all = selection->step;
  all.shape[lists->dim] = list_length(selection, span);
  lists->values = packed_operand(scratch, lists->values.dtype, &all);
  scratch = end_of(&lists->values, &all);
  lists->indices = packed_operand(selection->indices.data ? scratch : NULL, DTYPE_I64, &all);
  return lists->indices.data ? end_of(&lists->indices, &all) : scratch;
}

// Sorts rows of `length` into the selection's results.
static Status sort_into(InnerSteps *inner, const Selection *selection, const Operand *input,
                        int64_t length, char *free_scratch) {
  const Step *step = &selection->step;
  const Operand *tensors[] = {[SORT_INPUT] = input,
                              [SORT_VALUES] = &selection->values,
                              [SORT_INDICES] = &selection->indices};
  WholeTensors whole = {.input_count = 1};
  SortAttributes sort = {selection->dim, selection->descending, selection->kept};
  memcpy(whole.attribute_words, &sort, sizeof sort);
  char *buffers[MAX_WHOLE_TENSORS] = {0};
  for (int i = 0; i < COUNT_OF(tensors); i++) {
    TensorForm *form = &whole.tensors[i];
    buffers[i] = tensors[i]->data;
    *form = (TensorForm){buffers[i] != NULL, tensors[i]->dtype, .layout.rank = step->rank,
                         .low_bits = (uintptr_t)buffers[i] & KNOWN_ADDRESS_BITS};
    memcpy(form->layout.shape, step->shape, sizeof form->layout.shape);
    memcpy(form->layout.stride, tensors[i]->stride, sizeof form->layout.stride);
    form->layout.shape[sort.dim] = i == SORT_INPUT ? length : sort.kept;
  }
  Command command = {.primitive = PRIMITIVE_SORT,
                     .buffer_count = MAX_WHOLE_TENSORS,
                     .attributes = &whole,
                     .attribute_size = sizeof whole};
  return inner_command(inner, &command, buffers, free_scratch);
}

// The map that turns each place among the lists into the index that the list has for it.
static void step_init_index_lookup(Step *step, const Selection *selection, const Selection *lists,
                                   int64_t span) {
  Rewriter writer;
  rewriter_init(&writer, &selection->step, step);
  step->program.primitive = PRIMITIVE_MAP;
  step->shape[lists->dim] = lists->kept;
  Operand indices = selection->indices, rows = lists->indices;
  rows.stride[lists->dim] = 0;
  for (int d = 0; d < step->rank; d++)
    if (step->shape[d] == 1) indices.stride[d] = 0;
  int place = rewrite_access(&writer, OP_LOAD, &indices, false, 0);
  int length = rewrite_number(&writer, DTYPE_I64, (double)list_length(selection, span));
  int stride = rewrite_number(&writer, DTYPE_I64, (double)lists->indices.stride[lists->dim]);
  int within = rewrite_gather(&writer, &rows, (const int[]){place, length, stride});
  int list = rewrite_with(&writer, OP_FLOOR_DIV, rewrite_with(&writer, OP_SUB, place, 1),
                          (double)lists->kept);
  int index = REWRITE(&writer, OP_ADD, within, rewrite_with(&writer, OP_MUL, list, (double)span));
  rewrite_access(&writer, OP_STORE, &indices, false, index);
  step_normalize(step, 0);
}

// The sort keeps the order of ties, and so do the lists.
Status selection_merge(InnerSteps *inner, const Selection *selection, const Selection *lists,
                       int64_t span, char *free_scratch) {
  TRY(sort_into(inner, selection, &lists->values, list_length(selection, span), free_scratch));
  if (!selection->indices.data) return STATUS_OK;
  Step lookup;
  step_init_index_lookup(&lookup, selection, lists, span);
  return inner_step(inner, &lookup, free_scratch);
}

// A piece that starts in span number s gets the results from s * kept on.
static void cut(Selection *piece, const Selection *selection, const int64_t *at,
                const int64_t *extent) {
  *piece = *selection;
  step_cut(&piece->step, &selection->step, at, extent);
  for (int i = 0; i < 2; i++) {
    Operand *result = i ? &piece->indices : &piece->values;
    for (int d = 0; result->data && d < piece->step.rank; d++)
      result->data += (d == piece->dim ? at[d] / extent[d] * piece->kept : at[d]) *
                      result->stride[d] * (int64_t)dtype_size(result->dtype);
  }
}

static Status select_in_one_piece(InnerSteps *inner, const Selection *piece, char *scratch) {
  Step step = piece->step;
  Operand scores = packed_operand(scratch, piece->values.dtype, &step);
  char *free_scratch = end_of(&scores, &step);
  step.operands[step.program.operand_count - 1] = scores;
  step_normalize(&step, 0);
  TRY(inner_step(inner, &step, free_scratch));
  return sort_into(inner, piece, &scores, piece->step.shape[piece->dim], free_scratch);
}

static Status select_in_spans(InnerSteps *inner, const Selection *rows, const int64_t *extent,
                              char *scratch) {
  int64_t span = extent[rows->dim], at[STEP_MAX_RANK] = {0};
  if (span >= rows->step.shape[rows->dim]) return select_in_one_piece(inner, rows, scratch);
  Selection lists, piece;
  scratch = selection_place_lists(&lists, rows, span, scratch);
  do {
    cut(&piece, &lists, at, extent);
    TRY(select_in_one_piece(inner, &piece, scratch));
  } while (step_next_piece(&rows->step, extent, at));
  return selection_merge(inner, rows, &lists, span, scratch);
}

static Status select_in_pieces(InnerSteps *inner, const Selection *selection,
                               const SelectionPieces *pieces, char *scratch) {
  SelectionPieces whole_rows = *pieces;
  whole_rows.extent[selection->dim] = selection->step.shape[selection->dim];
  int64_t at[STEP_MAX_RANK] = {0};
  do {
    Selection rows;
    cut(&rows, selection, at, whole_rows.extent);
    TRY(select_in_spans(inner, &rows, pieces->extent, scratch));
  } while (step_next_piece(&selection->step, whole_rows.extent, at));
  return STATUS_OK;
}

Status selection_prepare(Device *device, const Preparation *preparation, SelectionPieces *pieces) {
  Selection selection;
  selection_init(&selection, &preparation->prepared->command, NULL);
  Step *step = &selection.step;
  int64_t length = step->shape[selection.dim], *span = &pieces->extent[selection.dim];
  for (int d = 0; d < step->rank; d++) step->box[d] = d == selection.dim ? length : 1;
  box_piece_extent(step, LEAST_THINNING * selection.kept,
                   device->backend->piece_points(device, step), pieces->extent);
  // The last span must fill its list too.
  while (length % *span && length % *span <= selection.kept) *span += LEAST_THINNING;
  InnerSteps inner = inner_preparation(device, preparation);
  TRY(select_in_pieces(&inner, &selection, pieces, SCRATCH_STAND_IN));
  preparation->prepared->scratch_bytes = inner.scratch_bytes;
  describe_pieces(preparation, pieces->extent);
  return STATUS_OK;
}

Status selection_run(Device *device, const Dispatch *dispatch, const SelectionPieces *pieces) {
  Selection selection;
  selection_init(&selection, &dispatch->prepared->command, dispatch);
  return select_in_pieces(&(InnerSteps){.device = device}, &selection, pieces, dispatch->scratch);
}
