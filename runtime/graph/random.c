// Random numbers. One Philox stream serves every device, so a seed means the same on each.
#include "graph/ops.h"
#include "graph/recording.h"

void graph_seed(Graph *graph, uint64_t seed) {
  graph->seed = seed;
  graph->random_offset = 0;
}

Status graph_draw(Graph *graph, Device *device, Draw draw) {
  draw.seed = graph->seed;
  draw.offset = graph->random_offset;
  TRY(device->backend->draw(device, &draw));
  graph->random_offset += draw_words(&draw);
  return STATUS_OK;
}

// Rounding to nearest could give 1, so uniform values are first cut to the bits that `dtype` has.
static Status truncate_uniform(Graph *graph, Node *values, DType dtype, Node **result) {
  Node *levels;
  TRY(op_float_constant(graph, dtype == DTYPE_F16 ? 0x1p11 : 0x1p8, &levels));
  TRY(op_binary(graph, OP_MUL, values, levels, &values));
  TRY(op_elementwise(graph, OP_FLOOR, &values, &values));
  return op_binary(graph, OP_DIV, values, levels, result);
}

Status op_random(Graph *graph, Device *device, DrawKind kind, DType dtype, const Layout *shape,
                 Node **result) {
  if (kind != DRAW_BITS && !dtype_is_float(dtype))
    return FAIL(STATUS_INVALID, "needs a float dtype, not %s; for integers use randint",
                dtype_name(dtype));
  Node *values;
  TRY(op_empty(graph, device, dtype_compute(dtype), shape, &values));
  Storage *storage = values->view.storage; // padded enough to round the count up
  Draw draw = {.kind = kind, .dtype = values->view.dtype, .data = storage->data};
  draw.count = round_up(node_count(values), 4);
  storage->overdrawn = (uint16_t)((size_t)draw.count * dtype_size(draw.dtype) - storage->bytes);
  if (draw.count)
    TRY(graph->recording ? recording_add_draw(graph->recording, &draw, storage)
                         : graph_draw(graph, device, draw));
  if (kind == DRAW_UNIFORM && dtype_is_half(dtype))
    TRY(truncate_uniform(graph, values, dtype, &values));
  return op_cast(graph, values, dtype, result);
}

Status op_permutation(Graph *graph, Device *host, int64_t n, Node **result) {
  if (graph->recording)
    return FAIL(STATUS_INVALID, "cannot be captured, as every replay would repeat it; pass the "
                                "permutation in as an argument");
  TRY(op_random(graph, host, DRAW_BITS, DTYPE_I64, &(Layout){.rank = 1, .shape = {n}}, result));
  // Fisher-Yates from the inside out: each random word is read before its place is first written.
  uint64_t *values = (*result)->view.storage->data;
  for (uint64_t i = 0; i < (uint64_t)n; i++) {
    uint64_t other = (uint64_t)((unsigned __int128)values[i] * (i + 1) >> 64);
    values[i] = values[other];
    values[other] = i + 1;
  }
  return STATUS_OK;
}
