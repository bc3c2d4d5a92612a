// load. The whole file is read before Lua hears of any of it, as Lua may raise at each step.
#include <stdlib.h>
#include <string.h>

#include "bind/exports.h"
#include "io/arrays.h"

enum { CONVERTED_AT_ONCE = 4 << 20 }; // elements

typedef struct Loaded {
  struct Loaded *next;
  View view;
  char name[];
} Loaded;

typedef struct {
  Receiver receiver;
  Placement placement;
  bool is_single; // the file is one array, with no name
  Loaded *first;
} Loading;

typedef struct {
  Resource resource;
  Loading loading;
} LoadingResource;

static void drop_first(Loading *loading) {
  Loaded *loaded = loading->first;
  loading->first = loaded->next;
  if (loaded->view.storage) storage_release(loaded->view.storage);
  free(loaded);
}

static void release_loading(Resource *resource) {
  Loading *loading = &((LoadingResource *)resource)->loading;
  while (loading->first) drop_first(loading);
}

static Status value_of(Graph *graph, const View *view, Node **node) {
  storage_retain(view->storage);
  return node_create_value(graph, view, node);
}

static Status convert_pieces(Graph *graph, const StoredArray *array, View piece, View target) {
  int64_t total = layout_count(&target.layout);
  for (int64_t done = 0; done < total; done += CONVERTED_AT_ONCE) {
    int64_t count = min_i64(total - done, CONVERTED_AT_ONCE);
    layout_init(&piece.layout, 1, &count);
    target.layout = piece.layout;
    target.layout.offset = done;
    TRY(elements_read(array->reader, array->encoding, &piece));
    Node *from, *to;
    TRY(value_of(graph, &piece, &from));
    TRY(value_of(graph, &target, &to));
    TRY(op_write(graph, to, from));
    graph_drop_fresh(graph);
    TRY(graph_evaluate(graph, EVALUATE_LAST));
  }
  return STATUS_OK;
}

// Converts on the device and in pieces, so that the array is never whole in its old dtype. It takes
// a graph of its own, as the script's may be putting work off or recording it.
static Status read_converted(const StoredArray *array, const View *target) {
  int64_t count = min_i64(layout_count(&target->layout), CONVERTED_AT_ONCE);
  View piece;
  TRY(view_allocate(target->storage->device, loaded_dtype(array->encoding.type), 1, &count,
                    &piece));
  Graph graph;
  graph_init(&graph, target->storage->device->memory);
  Status status = convert_pieces(&graph, array, piece, *target);
  graph_close(&graph);
  storage_release(piece.storage);
  return status;
}

static Status read_view(const StoredArray *array, Placement placement, View *view) {
  // An array in Fortran order is its transpose in row-major order.
  int order[MAX_RANK] = {0};
  int64_t shape[MAX_RANK] = {0};
  for (int d = 0; d < array->rank; d++) {
    order[d] = array->fortran_order ? array->rank - 1 - d : d;
    shape[d] = array->shape[order[d]];
  }
  DType stored = loaded_dtype(array->encoding.type);
  // Beside a model's weights lie indices and masks, which a float dtype would round.
  bool is_kept = array->name && !dtype_is_float(stored) && dtype_is_float(placement.dtype);
  DType dtype = placement.has_dtype && !is_kept ? placement.dtype : stored;
  TRY(view_allocate(placement.device, dtype, array->rank, shape, view));
  TRY(dtype == stored ? elements_read(array->reader, array->encoding, view)
                      : read_converted(array, view));
  layout_permute(&view->layout, order);
  return STATUS_OK;
}

static Status receive(Receiver *receiver, const StoredArray *array) {
  Loading *loading = (Loading *)receiver;
  const char *name = array->name ? array->name : "";
  size_t name_size = strlen(name) + 1;
  Loaded *loaded = calloc(1, sizeof *loaded + name_size);
  if (!loaded) return FAIL_NO_HOST_MEMORY();
  memcpy(loaded->name, name, name_size);
  loaded->next = loading->first;
  loading->first = loaded;
  loading->is_single = !array->name;
  return read_view(array, loading->placement, &loaded->view);
}

static Status read_file(LoadingResource *owner, const char *path) {
  Status status = arrays_load(path, &owner->loading.receiver);
  if (status != STATUS_OK) release_loading(&owner->resource);
  return status;
}

enum { OWNER = 3 }; // its place on the stack

static Status first_loaded(const Call *call, Node **result) {
  const View *view = &((LoadingResource *)lua_touserdata(call->L, OWNER))->loading.first->view;
  TRY(value_of(call->graph, view, result));
  return graph_capture(call->graph) ? result_from_data(call, *result, view->dtype, result)
                                    : STATUS_OK;
}

static int load(lua_State *L) {
  Call call = enter(L);
  lua_settop(L, 2);
  const char *path = path_argument(&call, 1);
  check_readable(&call, path);
  Placement placement = placement_argument(&call, 2, DTYPE_F32);
  lua_settop(L, OWNER - 1);
  collect_if_due(&call);
  LoadingResource *owner = resource_push(&call, sizeof *owner, release_loading);
  Loading *loading = &owner->loading;
  *loading = (Loading){.receiver.receive = receive, .placement = placement};

  Status status = read_file(owner, path);
  if (status == STATUS_NO_MEMORY) {
    collect_tensors(&call);
    status = read_file(owner, path);
  }
  check(&call, status);

  if (!loading->is_single) lua_newtable(L);
  for (; loading->first; drop_first(loading)) {
    push_result(&call, first_loaded);
    if (!loading->is_single) lua_setfield(L, -2, loading->first->name);
  }
  return 1;
}

const Export LOAD_FUNCTIONS[] = {{.name = "load", .function = load}, {0}};
