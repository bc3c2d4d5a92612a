// Steps are made in program order. Each starts from the first node that is heavy (a matmul, a
// reduction, a check or a write) or needed in memory, and takes in every later node that fits.
#include "graph/planner.h"

#include "graph/builder.h"
#include "graph/explain.h"
#include "graph/needs.h"
#include "graph/plan_cache.h"
#include "graph/recording.h"

// How many nodes a search passes without a find before it gives up. It keeps planning linear.
enum { LOOKAHEAD = 64 };

typedef struct {
  Graph *graph;
  Occasion occasion;
  Node *due;      // the first node that must run
  bool went_back; // a step had to be cut, which may have made an earlier node due
  uint64_t searches;
  Obstacle obstacle;          // the first thing that kept a reader of the step's work out of it
  const Signature *signature; // until the first step has been noted under it
  CachedPlan *only_step;
  Builder builder;
} Planner;

static bool is_due(const Node *node) {
  return node->plan.need || (node_is_heavy(node) && node->plan.uses);
}

static bool reads_member(Graph *graph, const Node *node) {
  for (int i = 0; i < node->input_count; i++)
    if (member_under(graph, node->inputs[i]) >= 0) return true;
  return false;
}

// Marks the members to store, and returns their number. Besides those that are needed, these are
// the ones that later steps read and could not cheaply compute again.
static int choose_stores(Builder *builder) {
  int count = builder->state.members, stores = 0;
  int readers[STEP_MAX_INSTRUCTIONS];
  bool reachable[STEP_MAX_INSTRUCTIONS];
  for (int m = 0; m < count; m++) readers[m] = builder->members[m].node->plan.uses;
  for (int m = count - 1; m >= 0; m--) {
    const Member *member = &builder->members[m];
    const Node *node = member->node;
    // After a reduction it is the rows that are worth storing: the rest can be redone from them.
    bool redone = builder->state.reduced_dims && !member->per_row && !node->plan.need && readers[m];
    if (redone) readers[m] = 0;
    for (int i = 0; i < member->input_count && !redone; i++) readers[member->inputs[i]]--;
  }
  for (int m = 0; m < count; m++) {
    Member *member = &builder->members[m];
    const Node *node = member->node;
    reachable[m] = !node_is_heavy(node);
    for (int i = 0; i < member->input_count; i++) reachable[m] &= reachable[member->inputs[i]];
    member->stored = node->plan.need || (readers[m] && !reachable[m]);
    reachable[m] |= member->stored;
    stores += member->stored;
  }
  return stores;
}

static Obstacle try_to_add(Builder *builder, Node *node) {
  Checkpoint checkpoint = builder_checkpoint(builder);
  Obstacle obstacle = builder_add(builder, node);
  if (!obstacle && !builder_has_room(builder, builder->state.members) &&
      !builder_has_room(builder, choose_stores(builder)))
    obstacle = OBSTACLE_FULL;
  if (obstacle) builder_roll_back(builder, &checkpoint);
  return obstacle;
}

// Unrelated work may share a pass over memory, but would only slow a matmul down.
static bool is_worth_trying(const Builder *builder, const Node *node, bool related) {
  Primitive kind = builder->step.program.primitive;
  if (related) return is_due(node) || kind != PRIMITIVE_MAP || builder->state.has_check;
  return kind != PRIMITIVE_MATMUL && is_due(node) &&
         node->device == builder->members[0].node->device;
}

static void grow(Planner *planner, Node *seed) {
  Builder *builder = &planner->builder;
  Graph *graph = planner->graph;
  bool in_order = seed->serial <= planner->due->serial; // nothing that is due has been passed over
  int passed = 0;
  for (Node *node = seed->next; node != &graph->pending && passed < LOOKAHEAD; node = node->next) {
    passed++;
    if (!node_is_live(node)) continue;
    bool related = reads_member(graph, node), is_write = node->kind == NODE_WRITE;
    if (is_worth_trying(builder, node, related)) {
      Obstacle obstacle = is_write && !in_order ? OBSTACLE_ORDER : try_to_add(builder, node);
      if (!obstacle) {
        passed = 0;
        continue;
      }
      if (related && !planner->obstacle) planner->obstacle = obstacle;
    }
    if (is_write) break;
    in_order &= !is_due(node);
  }
}

// Builds the step again if some members turned out to lead to no store.
static void drop_idle_members(Builder *builder) {
  int count = builder->state.members, useful_count = 0;
  bool useful[STEP_MAX_INSTRUCTIONS] = {0};
  for (int m = 0; m < count; m++) useful[m] = builder->members[m].stored;
  for (int m = count - 1; m >= 0; m--) {
    const Member *member = &builder->members[m];
    useful_count += useful[m];
    for (int i = 0; i < member->input_count && useful[m]; i++) useful[member->inputs[i]] = true;
  }
  if (useful_count == count) return;
  builder_clear(builder);
  builder_start(builder, builder->graph, builder->members[0].node);
  for (int m = 1; m < count; m++) {
    if (!useful[m]) continue;
    builder->members[builder->state.members].stored = builder->members[m].stored;
    builder_add(builder, builder->members[m].node);
  }
}

// The memory of a step's results, until their nodes take it over.
typedef struct {
  int count;
  struct {
    Node *node;
    Storage *storage; // for a result in its own dtype
    Node *wide;       // for an f16 or bf16 result that stays f32
  } of[STEP_MAX_OPERANDS];
} Results;

static Status add_store(Builder *builder, const Member *member, Results *results) {
  Node *node = member->node;
  __typeof__(results->of[0]) *result = &results->of[results->count++];
  *result = (__typeof__(*result)){.node = node};
  if (node->kind == NODE_WRITE) {
    builder_store(builder, member, &node->inputs[1]->view);
    return STATUS_OK;
  }
  bool stays_wide =
      dtype_is_half(node->view.dtype) && node->plan.need != NEED_EXACT && !node->rounds;
  View view;
  view.dtype = stays_wide ? DTYPE_F32 : node->view.dtype;
  TRY(storage_allocate(node->device, (size_t)node_count(node) * dtype_size(view.dtype),
                       &view.storage));
  builder_store(builder, member, &view);
  if (!stays_wide) {
    result->storage = view.storage;
    return STATUS_OK;
  }
  view.layout = node->view.layout;
  return node_create_value(builder->graph, &view, &result->wide);
}

static Status record(Builder *builder, const Results *results, const Step *step) {
  Recording *recording = builder->graph->recording;
  for (int i = 0; i < builder->state.bindings; i++)
    TRY(recording_hold(recording, builder->bindings[i].node->view.storage, false));
  for (int m = 0; m < builder->state.members; m++) {
    const Node *node = builder->members[m].node;
    for (int i = 0; i < node->input_count; i++)
      TRY(recording_hold(recording, node->inputs[i]->view.storage,
                         node->kind == NODE_WRITE && i == 1));
  }
  for (int i = 0; i < results->count; i++) {
    const Node *wide = results->of[i].wide;
    TRY(recording_hold(recording, wide ? wide->view.storage : results->of[i].storage, false));
  }
  return recording_add_step(recording, builder->members[0].node->device, step);
}

static Status launch(Planner *planner, Results *results) {
  Builder *builder = &planner->builder;
  Graph *graph = planner->graph;
  Device *device = builder->members[0].node->device;
  for (int m = 0; m < builder->state.members; m++)
    if (builder->members[m].stored) TRY(add_store(builder, &builder->members[m], results));
  const Step *step = builder_finish(builder);
  TRY(graph->recording ? record(builder, results, step) : device->backend->run(device, step));
  for (int i = 0; i < results->count; i++)
    if (results->of[i].wide) planner->signature = NULL;
  planner->only_step =
      planner->signature ? plan_cache_add(graph, planner->signature, builder) : NULL;
  planner->signature = NULL;
  if (graph->explanation)
    explain_step(graph->explanation, device, step, planner->obstacle, planner->occasion);
  return STATUS_OK;
}

// Last first, so that a reader retires its inputs while they are still pending.
static void complete(Graph *graph, const Results *results) {
  for (int i = 0; i < results->count; i++) {
    Node *node = node_retain(results->of[i].node);
    node->plan.need = NEED_EXACT; // so that retiring a reader does not retire it a second time
  }
  for (int i = results->count - 1; i >= 0; i--) {
    Node *node = results->of[i].node;
    retire_inputs(graph, node);
    node->plan.need = node->requested = NEED_NONE;
    if (results->of[i].wide)
      node_redirect(graph, node, results->of[i].wide);
    else
      node_complete(graph, node, results->of[i].storage);
    node_release(graph, node);
  }
}

static Status run_step(Planner *planner) {
  Graph *graph = planner->graph;
  choose_stores(&planner->builder);
  drop_idle_members(&planner->builder);
  Results results;
  results.count = 0;
  Node *callers_fresh = graph->fresh;
  graph->fresh = NULL;
  Status status = launch(planner, &results);
  builder_clear(&planner->builder);
  if (status == STATUS_OK) complete(graph, &results);
  for (int i = 0; i < results.count && status != STATUS_OK; i++)
    if (results.of[i].storage) storage_release(results.of[i].storage);
  graph_drop_fresh(graph);
  graph->fresh = callers_fresh;
  return status;
}

// Runs one step: the seed's, or one that stores something without which the seed cannot run.
static Status advance_towards(Planner *planner, Node *seed) {
  planner->obstacle = OBSTACLE_NONE;
  for (Obstacle obstacle; (obstacle = builder_start(&planner->builder, planner->graph, seed));) {
    seed = planner->builder.cut;
    if (!seed) return FAIL(STATUS_INVALID, "internal error: the planner is stuck (%d)", obstacle);
    if (!seed->plan.need) seed->plan.need = NEED_WIDE;
    planner->obstacle = obstacle;
    planner->went_back = true;
  }
  grow(planner, seed);
  return run_step(planner);
}

// A later reduction that can run before this matmul, whose epilogue may then use its result.
static Node *reduction_to_hoist(Planner *planner, Node *matmul) {
  Graph *graph = planner->graph;
  uint64_t search = ++planner->searches;
  Node *node = matmul->next;
  for (int passed = 0; node != &graph->pending && node->kind != NODE_WRITE && passed < LOOKAHEAD;
       node = node->next, passed++) {
    bool ready = node_is_live(node);
    for (int i = 0; i < node->input_count && ready; i++) {
      const Node *source = node_source(graph, node->inputs[i]);
      ready = !node_is_pending(source) || source->serial < matmul->serial ||
              source->plan.ready_in == search;
    }
    if (ready && node->kind == NODE_REDUCE) return node;
    if (ready && node->kind == NODE_MAP) node->plan.ready_in = search;
  }
  return NULL;
}

static Node *first_due(Graph *graph, Node *from) {
  while (from != &graph->pending && !is_due(from)) from = from->next;
  return from == &graph->pending ? NULL : from;
}

static Status plan_and_run(Graph *graph, Occasion occasion, const Signature *signature) {
  Planner planner;
  planner.signature = signature;
  planner.only_step = NULL;
  planner.graph = graph;
  planner.occasion = occasion;
  planner.searches = 0;
  bool has_reductions = mark_needs(graph, occasion) > 0;
  for (Node *due = first_due(graph, graph->pending.next); due;) {
    TRY(graph_may_go_on(graph));
    planner.due = due;
    planner.went_back = false;
    Node *hoisted =
        has_reductions && due->kind == NODE_MATMUL ? reduction_to_hoist(&planner, due) : NULL;
    // The step may free any node before it, so the one from which the search goes on is held.
    Node *passed = due->previous == &graph->pending ? NULL : node_retain(due->previous);
    Status status = advance_towards(&planner, hoisted ? hoisted : due);
    due = first_due(graph, passed && !planner.went_back ? passed->next : graph->pending.next);
    if (passed) node_release(graph, passed);
    TRY(status);
  }
  if (planner.only_step) cached_plan_confirm(planner.only_step);
  return STATUS_OK;
}

void graph_withdraw_requests(Graph *graph) {
  for (Node *node = graph->pending.next; node != &graph->pending; node = node->next)
    node->requested = NEED_NONE;
}

Status graph_evaluate(Graph *graph, Occasion occasion) {
  Signature signature;
  if (occasion != EVALUATE_LAST || graph->recording || graph->explanation ||
      !signature_init(&signature, graph))
    return plan_and_run(graph, occasion, NULL);
  CachedPlan *plan = plan_cache_find(graph, &signature);
  return plan ? cached_plan_run(plan, graph, &signature)
              : plan_and_run(graph, occasion, &signature);
}
