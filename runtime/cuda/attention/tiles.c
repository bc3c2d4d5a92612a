// Launches kernels/attention/tiles.cuh.
#include "cuda/attention/routes.h"

enum { WARPGROUP_THREADS = 128 };

typedef struct {
  ScoreVariant score;
  uint16_t dtype, width, keys, groups;
} Variant;

static void instantiate_tiles(Text *source, const void *data) {
  const Variant *variant = data;
  bool splits = variant->dtype == DTYPE_F32;
  text_append(source, "#include \"attention/%s_tile.cuh\"\n#include \"attention/tiles.cuh\"\n",
              splits ? "split" : "half");
  if (!splits) text_append(source, "#include \"attention/quick_functions.cuh\"\n");
  write_score_type(source, &variant->score);
  text_append(source,
              "using Shape = AttentionShape<%s, %d, %d, %d, %d>;\n"
              "extern \"C\" __global__ void __launch_bounds__(Shape::THREADS, 1) attention_tiles(\n"
              "    const __grid_constant__ AttentionMaps maps,\n"
              "    const __grid_constant__ AttentionTileArguments arguments,\n"
              "    const __grid_constant__ Score::Arguments step) {\n"
              "  attend_tiles<Shape, %s, Score>(maps, arguments, step);\n"
              "}\n",
              dtype_name(splits ? DTYPE_F16 : variant->dtype), 1 + splits, variant->width,
              variant->keys, variant->groups, splits ? "SplitTile" : "HalfTile");
}

static const KernelFamily TILES = {"attention_tiles", instantiate_tiles};

bool attention_fits_tiles(const GpuTraits *traits, const AttentionSize *size) {
  return traits->arch == 90 && size->width % 8 == 0 && size->value_width % 8 == 0;
}

// The size of the one dimension that TMA sees the batches as.
static int64_t batch_extent(const Tokens *tokens) {
  const Places *batches = &tokens->batches;
  int64_t extent = 1;
  for (int d = 0; d < batches->rank; d++) extent += (batches->sizes[d] - 1) * batches->strides[d];
  return extent;
}

bool tiles_can_address(const Attention *attention) {
  return (batch_extent(&attention->q) | batch_extent(&attention->k) |
          batch_extent(&attention->v)) <= INT32_MAX;
}

// As many heads as have their keys and values in a third of the L2 cache.
static int chunk_heads(const Gpu *gpu, const PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  int64_t bytes = size->keys * (size->width + size->value_width) * (int64_t)dtype_size(size->dtype);
  int64_t heads = max_i64(gpu->traits.l2_bytes / 3 / bytes, 1) * plan->attention.group;
  return (int)min_i64(heads, size->batches * size->heads);
}

Status prepare_attention_tiles(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  bool splits = size->dtype == DTYPE_F32;
  int width = (int)round_up(max_i64(size->width, size->value_width), BOX_COLUMNS);
  int keys = width * (1 + splits) <= 128 ? 128 : 64;
  // Narrow heads wait for their softmax, which a third warpgroup hides better.
  bool is_long = size->queries > (plan->attention.causal ? 1024 : 256);
  int groups = width == 64 && !splits && !plan->score.rank && is_long ? 3 : 2;
  int queries = groups * GROUP_QUERIES;
  plan->tiles =
      (PreparedTiles){width, .arguments = {.query_tiles = (int)divide_up(size->queries, queries),
                                           .tile_queries = queries,
                                           .block_keys = keys,
                                           .chunk_heads = chunk_heads(gpu, plan)}};
  TRY(prepare_prepasses(gpu, preparation, plan));
  Variant variant = {plan->score, size->dtype, width, keys, groups};
  KernelKey key = {&TILES, score_program(preparation), &variant, sizeof variant};
  TRY(kernel_request(gpu, &key, preparation->description, &plan->kernel));
  DESCRIBE(preparation, " (%s, %d queries x %d keys)", splits ? "f32 split in f16" : "16-bit",
           queries, keys);
  return STATUS_OK;
}

// Describes 16-bit tokens to TMA. A dimension with a stride of 0 gets a size of 1.
static Status map_tokens(const Tokens *tokens, int64_t batches, int64_t heads, int64_t count,
                         int box_tokens, CUtensorMap *map) {
  cuuint64_t sizes[] = {tokens->width, count, heads, batches};
  cuuint64_t strides[] = {2 * tokens->token_stride, 2 * tokens->head_stride,
                          2 * tokens->batch_stride};
  for (int d = 0; d < COUNT_OF(strides); d++)
    if (!strides[d]) sizes[d + 1] = 1, strides[d] = 2 * sizes[0];
  return DRIVER(cuTensorMapEncodeTiled, map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4,
                (void *)tokens->data, sizes, strides, (cuuint32_t[]){BOX_COLUMNS, box_tokens, 1, 1},
                (cuuint32_t[]){1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// Maps k or v, or in f32 its halves.
static Status map_keys(const AttentionSize *size, const Tokens *tokens, const SplitTokens *split,
                       int box_tokens, CUtensorMap *map) {
  if (!split->halves)
    return map_tokens(tokens, batch_extent(tokens), size->key_heads, size->keys, box_tokens, map);
  int64_t plane = size->keys * tokens->width;
  Tokens planes = {split->halves, .batch_stride = 2 * plane, .head_stride = plane,
                   .token_stride = tokens->width, .width = tokens->width};
  return map_tokens(&planes, split->batches.count * size->key_heads, 2, size->keys, box_tokens,
                    map);
}

Status run_attention_tiles(Gpu *gpu, const PreparedAttention *plan, const Attention *attention,
                           StepArguments *score, char *scratch) {
  const AttentionSize *size = &plan->size;
  AttentionTileArguments arguments = plan->tiles.arguments;
  arguments.attention = *attention;
  TRY(run_prepasses(gpu, plan, &arguments, score, scratch));
  CUtensorMap maps[3] = {0};
  if (size->dtype != DTYPE_F32)
    TRY(map_tokens(&attention->q, batch_extent(&attention->q), size->heads, size->queries,
                   arguments.tile_queries, &maps[ATTENTION_Q]));
  TRY(map_keys(size, &attention->k, &arguments.k, arguments.block_keys, &maps[ATTENTION_K]));
  TRY(map_keys(size, &attention->v, &arguments.v, arguments.block_keys, &maps[ATTENTION_V]));
  int64_t tiles = size->batches * size->heads * arguments.query_tiles;
  unsigned groups = (unsigned)arguments.tile_queries / GROUP_QUERIES;
  LaunchShape shape = {.grid = {(unsigned)min_i64(tiles, gpu->traits.sm_count)},
                       .threads = (groups + 1) * WARPGROUP_THREADS,
                       .shared_bytes = ATTENTION_SHARED_BYTES};
  return gpu_launch(gpu, plan->kernel, &shape, (void *[]){maps, &arguments, score});
}
