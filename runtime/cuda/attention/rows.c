// Launches kernels/attention/rows.cuh.
#include "cuda/attention/routes.h"
#include "matmul/arguments.h"

typedef struct {
  ScoreVariant score;
  uint16_t dtype, is_aligned, rows, lanes;
} Variant;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  text_append(source, "#include \"attention/rows.cuh\"\n");
  write_score_type(source, &variant->score);
  text_append(source,
              "extern \"C\" __global__ void __launch_bounds__(32 * ROW_WARPS) attention_rows(\n"
              "    const __grid_constant__ AttentionRowArguments arguments,\n"
              "    const __grid_constant__ Score::Arguments step) {\n"
              "  attend_rows<%s, %d, %d, %d, Score>(arguments, step);\n"
              "}\n",
              dtype_name(variant->dtype), variant->rows, variant->lanes, variant->is_aligned);
}

static const KernelFamily ROWS = {"attention_rows", instantiate};

Status prepare_attention_rows(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  int64_t sharing = plan->attention.group * size->queries;
  int64_t width = max_i64(size->width, size->value_width);
  Variant variant = {plan->score, size->dtype, plan->is_aligned, .rows = sharing > 2 ? 4 : sharing,
                     .lanes = 8};
  while (variant.lanes < divide_up(width, LANE_ELEMENTS)) variant.lanes *= 2;

  int64_t blocks = size->batches * size->key_heads * divide_up(sharing, variant.rows);
  int64_t splits =
      min_i64(divide_up(size->keys, LEAST_SPLIT_KEYS), 4L * gpu->traits.sm_count / blocks);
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
                       .threads = 32 * ROW_WARPS};
  return gpu_launch(gpu, plan->kernel, &shape, (void *[]){&arguments, score});
}
