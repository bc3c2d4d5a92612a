#include "cuda/steps/tiling.h"

static const char *const WALKS[] = {"WALK_NONE", "WALK_DENSE", "WALK_STRIDED"};
static const char *const LANES[] = {"LANES_PACKED", "LANES_REPEATED", "LANES_SEPARATE"};
static const char *const ROLES[] = {"ROLE_POSITION",     "ROLE_GATHER",   "ROLE_LOAD",
                                    "ROLE_HELD",         "ROLE_STAGED",   "ROLE_STORE",
                                    "ROLE_STAGED_STORE", "ROLE_ROW_STORE"};
static const char *const FILES[] = {"map_dynamic", "reduce_dynamic",  "map",
                                    "transpose",   "reduce_resident", "reduce_streamed"};

static void write_axis(Text *source, const char *name, const char *id, const Axis *axis) {
  text_append(source,
              "struct %s {\n"
              "  static constexpr int ID = %s, FIRST = %d, END = %d, STRADDLES = %d;\n"
              "  static constexpr int ITERATIONS = %d, UNMASKED = %d, BLOCKS = %d, THREADS = %d, "
              "VECTOR = %d;\n"
              "};\n",
              name, id, axis->first, axis->end, axis->straddles, axis->iterations, axis->unmasked,
              axis->blocks, axis->threads, axis->vector);
}

static void write_uses(Text *source, const Tiling *tiling) {
  for (int i = 0; i < tiling->operand_count; i++) {
    const OperandUse *use = &tiling->uses[i];
    text_append(source,
                "template <> struct OperandUse<%d> : OperandUseBy<%s, %s, %s, %s, %s> {};\n", i,
                dtype_name(use->dtype), ROLES[use->role], LANES[use->lanes],
                WALKS[use->walk[AXIS_INNER]], WALKS[use->walk[AXIS_OUTER]]);
  }
}

static void write_reductions(Text *source, const Tiling *tiling) {
  text_append(
      source,
      "#include \"steps/partial.cuh\"\n"
      "[[maybe_unused]] constexpr bool COLUMNS = %d, STORES_WHOLE_ROWS = %d, STAYS_PACKED = %d;\n"
      "[[maybe_unused]] constexpr int REDUCTIONS = %d, BLOCKS_PER_SM = %d;\n",
      tiling->columns, tiling->stores_whole_rows, tiling->stays_packed, tiling->reduction_count,
      tiling->blocks_per_sm);
  for (int i = 0; i < tiling->reduction_count; i++) {
    const Reduction *reduction = &tiling->reductions[i];
    text_append(source, "template <> struct Reduction<%d> : ReductionBy<%s, %d, %s, %s> {};\n", i,
                OP_INFO[reduction->op].identifier, reduction->phase, dtype_name(reduction->input),
                dtype_name(reduction->result));
  }
}

void tiling_write_definitions(Text *source, const Tiling *tiling) {
  text_append(source,
              "#include \"steps/contract.h\"\n"
              "using Index = %s;\n"
              "[[maybe_unused]] constexpr int RANK = %d, BATCH_RANK = %d;\n",
              tiling->wide ? "i64" : "i32", tiling->rank,
              (int)min_i64(tiling->inner.first, tiling->outer.first));
  write_axis(source, "Inner", "AXIS_INNER", &tiling->inner);
  write_axis(source, "Outer", "AXIS_OUTER", &tiling->outer);
  if (tiling->kernel == KERNEL_TRANSPOSE) {
    write_axis(source, "LoadedOuter", "AXIS_OUTER", &tiling->loaded_outer);
    write_axis(source, "LoadedInner", "AXIS_INNER", &tiling->loaded_inner);
  }
  write_uses(source, tiling);
  if (tiling->reduction_count) write_reductions(source, tiling);
}

void tiling_write_source(Text *source, const void *variant) {
  const Tiling *tiling = variant;
  tiling_write_definitions(source, tiling);
  text_append(source, "#include \"steps/%s.cuh\"\n", FILES[tiling->kernel]);
}
