// The C half of load (lua/files.lua). The whole file is read before Lua hears of any of it, as Lua
// may raise at each step.
#include <stdlib.h>
#include <string.h>

#include "bind/exports.h"
#include "io/arrays.h"

enum { CONVERTED_AT_ONCE = 4 << 20 }; // elements

// Each is also the number of the result that lists such things by name.
typedef enum { FOUND_TENSOR = 1, FOUND_ODD, FOUND_UNWANTED, FOUND_METADATUM } Found;

typedef struct Loaded {
  struct Loaded *next;
  Found kind;
  View view;
  const char *text; // an odd array's cause or a metadatum's value, stored after the name
  size_t length;
  char name[];
} Loaded;

typedef struct {
  Receiver receiver;
  Placement placement;
  const char **wanted; // sorted, or NULL for all
  size_t wanted_count;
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
    TRY(elements_read(array->reader, array->encoding, &piece, target.dtype));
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
  TRY(dtype == stored ? elements_read(array->reader, array->encoding, view, dtype)
                      : read_converted(array, view));
  layout_permute(&view->layout, order);
  return STATUS_OK;
}

static Status add(Receiver *receiver, Found kind, const char *name, const char *text,
                  size_t length) {
  Loading *loading = (Loading *)receiver;
  size_t name_size = strlen(name) + 1;
  Loaded *loaded = malloc(sizeof *loaded + name_size + length);
  if (!loaded) return FAIL_NO_HOST_MEMORY();
  *loaded = (Loaded){.next = loading->first, .kind = kind, .length = length};
  memcpy(loaded->name, name, name_size);
  loaded->text = memcpy(loaded->name + name_size, text, length);
  loading->first = loaded;
  return STATUS_OK;
}

static int by_text(const void *a, const void *b) {
  return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static Status choose(Receiver *receiver, const char *name, bool *is_wanted) {
  const Loading *loading = (Loading *)receiver;
  *is_wanted = !loading->wanted || bsearch((const void *)&name, (const void *)loading->wanted,
                                           loading->wanted_count, sizeof name, by_text);
  return *is_wanted ? STATUS_OK : add(receiver, FOUND_UNWANTED, name, "", 0);
}

static Status receive(Receiver *receiver, const StoredArray *array) {
  Loading *loading = (Loading *)receiver;
  loading->is_single = !array->name;
  TRY(add(receiver, FOUND_TENSOR, array->name ? array->name : "", "", 0));
  Status status = read_view(array, loading->placement, &loading->first->view);
  if (status != STATUS_OK) drop_first(loading);
  return status;
}

static Status receive_odd(Receiver *receiver, const char *name) {
  return add(receiver, FOUND_ODD, name, failure_message(), strlen(failure_message()));
}

static Status receive_metadatum(Receiver *receiver, Metadatum metadatum) {
  return add(receiver, FOUND_METADATUM, metadatum.key, metadatum.value, metadatum.length);
}

static Status read_file(LoadingResource *owner, const char *path) {
  Status status = arrays_load(path, &owner->loading.receiver);
  if (status != STATUS_OK) release_loading(&owner->resource);
  return status;
}

enum { WANTED = 3, SORTED, OWNER }; // places on the stack

static Status first_loaded(const Call *call, Node **result) {
  const View *view = &((LoadingResource *)lua_touserdata(call->L, OWNER))->loading.first->view;
  TRY(value_of(call->graph, view, result));
  return graph_capture(call->graph) ? result_from_data(call, *result, view->dtype, result)
                                    : STATUS_OK;
}

static const char **push_sorted_names(lua_State *L, size_t count) {
  const char **names = (const char **)lua_newuserdatauv(L, count * sizeof *names, 0);
  for (size_t i = 0; i < count; i++) {
    lua_rawgeti(L, WANTED, (lua_Integer)i + 1);
    names[i] = lua_tostring(L, -1);
    lua_pop(L, 1);
  }
  qsort((void *)names, count, sizeof *names, by_text);
  return names;
}

// Takes a path, a placement, and perhaps a list of the names that are wanted. Returns a tensor, or
// else a table for each kind of Found.
static int load(lua_State *L) {
  Call call = enter(L);
  lua_settop(L, WANTED);
  const char *path = path_argument(&call, 1);
  check_readable(&call, path);
  Placement placement = placement_argument(&call, 2, DTYPE_F32);
  lua_settop(L, WANTED);
  size_t count = lua_rawlen(L, WANTED);
  const char **wanted = push_sorted_names(L, count);
  collect_if_due(&call);
  LoadingResource *owner = resource_push(&call, sizeof *owner, release_loading);
  Loading *loading = &owner->loading;
  *loading = (Loading){.receiver = {choose, receive, receive_odd, receive_metadatum},
                       .placement = placement,
                       .wanted = lua_isnil(L, WANTED) ? NULL : wanted,
                       .wanted_count = count};

  Status status = read_file(owner, path);
  if (status == STATUS_NO_MEMORY) {
    make_room(&call);
    status = read_file(owner, path);
  }
  check(&call, status);

  if (loading->is_single) {
    push_result(&call, first_loaded);
    drop_first(loading);
    return 1;
  }
  for (int kind = FOUND_TENSOR; kind <= FOUND_METADATUM; kind++) lua_newtable(L);
  for (; loading->first; drop_first(loading)) {
    const Loaded *loaded = loading->first;
    if (loaded->kind == FOUND_TENSOR)
      push_result(&call, first_loaded);
    else
      lua_pushlstring(L, loaded->text, loaded->length);
    lua_setfield(L, OWNER + (int)loaded->kind, loaded->name);
  }
  return FOUND_METADATUM;
}

const Export LOAD_INTERNALS[] = {{.name = "load", .function = load}, {0}};
