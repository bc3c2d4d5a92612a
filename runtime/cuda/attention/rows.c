// Launches kernels/attention/rows.cuh.
#include "cuda/attention/routes.h"
#include "matmul/arguments.h"

// Up to 128 wide, a walk on the tensor cores is held to the registers that let so many blocks run.
enum { BLOCKS_PER_SM = 2, MANY_WAVES = 4 };

typedef struct {
  ScoreVariant score;
  uint16_t dtype, is_aligned, rows, width;
} Variant;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  bool uses_mma = variant->rows == MMA_ROWS;
  const char *type = dtype_name(variant->dtype);
  text_append(source, "#include \"attention/%s_walk.cuh\"\n#include \"attention/rows.cuh\"\n",
              uses_mma ? "mma" : "row");
  write_score_type(source, &variant->score);
  if (uses_mma)
    text_append(source, "using Walk = MmaWalk<%s, %d, Score>;\n", type, variant->width);
  else
    text_append(source, "using Walk = RowWalk<%s, %d, %d, %d, Score>;\n", type, variant->rows,
                variant->width / LANE_ELEMENTS, variant->is_aligned);
  text_append(source,
              "extern \"C\" __global__ void __launch_bounds__(32 * ROW_WARPS, %d) attention_rows(\n"
              "    const __grid_constant__ AttentionRowArguments arguments,\n"
              "    const __grid_constant__ Score::Arguments step) {\n"
              "  attend_rows<Walk>(arguments, step);\n"
              "}\n",
              uses_mma && variant->width <= 128 ? BLOCKS_PER_SM : 1);
}

static const KernelFamily ROWS = {"attention_rows", instantiate};

Status prepare_attention_rows(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  int64_t sharing = plan->attention.group * size->queries;
  int64_t width = max_i64(size->width, size->value_width);
  Variant variant = {plan->score, size->dtype, plan->is_aligned, .rows = sharing > 2 ? 4 : sharing,
                     .width = 64};
  while (variant.width < width) variant.width *= 2;
  // The FMA units cannot keep up with 16-bit keys.
  if (dtype_is_half(size->dtype) && plan->is_aligned && gpu->traits.arch >= 80)
    variant.rows = MMA_ROWS;
  plan->rows.shared_bytes =
      ROW_WARPS * variant.rows * (PART_SUMS + variant.width) * (int)sizeof(float);

  int64_t blocks = size->batches * size->key_heads * divide_up(sharing, variant.rows);
  // One wave of blocks if that can be, or else so many that the last hardly matters.
  int64_t wave = (int64_t)BLOCKS_PER_SM * gpu->traits.sm_count;
  int64_t splits = min_i64(divide_up(size->keys, LEAST_SPLIT_KEYS),
                           blocks <= wave ? wave / blocks : divide_up(MANY_WAVES * wave, blocks));
  size_t part_bytes = variant.rows * (size_t)(PART_SUMS + size->value_width) * sizeof(float);
  size_t bytes = (size_t)(blocks * splits) * part_bytes;
  bool is_split = splits > 1 && blocks <= MAX_SPLIT_K_PARTS && bytes <= preparation->scratch_limit;
  plan->rows.blocks = (int)blocks;
  plan->rows.splits = is_split ? (int)splits : 1;
  preparation->prepared->scratch_bytes = is_split ? bytes : 0;

  KernelKey key = {&ROWS, score_program(preparation), &variant, sizeof variant};
  TRY(kernel_request(gpu, &key, preparation->description, &plan->kernel));
  if (is_split) DESCRIBE(preparation, " (keys in up to %d splits)", plan->rows.splits);
  return STATUS_OK;
}

Status run_attention_rows(Gpu *gpu, const PreparedAttention *plan, const Attention *attention,
                          StepArguments *score, char *scratch) {
  AttentionRowArguments arguments = {.attention = *attention};
  arguments.partials = (float *)scratch;
  LaunchShape shape = {.grid = {(unsigned)plan->rows.blocks, (unsigned)plan->rows.splits},
                       .threads = 32 * ROW_WARPS,
                       .shared_bytes = (unsigned)plan->rows.shared_bytes};
  return gpu_launch(gpu, plan->kernel, &shape, (void *[]){&arguments, score});
}
