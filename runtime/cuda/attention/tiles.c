// Launches kernels/attention/tiles.cuh, for f32 after split_keys.cuh.
#include "cuda/attention/routes.h"

enum { WARPGROUP_THREADS = 128, WIDEST_F32 = 128 };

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

static void instantiate_split_keys(Text *source, const void *variant) {
  (void)variant;
  text_append(source, "#include \"attention/split_keys.cuh\"\n"
                      "extern \"C\" __global__ void __launch_bounds__(SPLIT_THREADS) "
                      "attention_split_keys(\n"
                      "    const __grid_constant__ SplitKeysArguments arguments) {\n"
                      "  split_keys(arguments);\n"
                      "}\n");
}

static const KernelFamily TILES = {"attention_tiles", instantiate_tiles};
static const KernelFamily SPLIT_KEYS = {"attention_split_keys", instantiate_split_keys};

bool attention_fits_tiles(const GpuTraits *traits, const AttentionSize *size) {
  return traits->arch == 90 && size->width % 8 == 0 && size->value_width % 8 == 0 &&
         (size->dtype != DTYPE_F32 || max_i64(size->width, size->value_width) <= WIDEST_F32);
}

// The scratch memory of f32: the halves of k and of v, then the scales of each. Returns its size.
static size_t lay_out_halves(const AttentionSize *size, size_t halves[2], size_t scales[2]) {
  int64_t columns[] = {size->width, size->value_width}, end = 0;
  for (int i = 0; i < 4; i++) {
    (i < 2 ? halves : scales)[i % 2] = (size_t)end;
    int64_t count = size->batches * size->key_heads * columns[i % 2] * (i < 2 ? size->keys : 1);
    end += round_up(count * (int64_t)sizeof(float), STORAGE_ALIGNMENT);
  }
  return (size_t)end;
}

Status prepare_attention_tiles(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  bool splits = size->dtype == DTYPE_F32;
  int width = (int)round_up(max_i64(size->width, size->value_width), BOX_COLUMNS);
  plan->tiles.width = width;
  plan->tiles.keys = width * (1 + splits) <= 128 ? 128 : 64;
  // Narrow heads wait for their softmax, which a third warpgroup hides better.
  bool is_long = size->queries > (plan->attention.causal ? 1024 : 256);
  plan->tiles.groups = width == 64 && !splits && !plan->score.rank && is_long ? 3 : 2;
  if (splits) {
    preparation->prepared->scratch_bytes = lay_out_halves(size, (size_t[2]){0}, (size_t[2]){0});
    TRY(kernel_request(gpu, &(KernelKey){.family = &SPLIT_KEYS}, preparation->description,
                       &plan->split_keys));
  }
  Variant variant = {plan->score, size->dtype, width, plan->tiles.keys, plan->tiles.groups};
  KernelKey key = {&TILES, score_program(preparation), &variant, sizeof variant};
  TRY(kernel_request(gpu, &key, preparation->description, &plan->kernel));
  DESCRIBE(preparation, " (%s, %d queries x %d keys)", splits ? "f32 split in f16" : "16-bit",
           plan->tiles.groups * GROUP_QUERIES, plan->tiles.keys);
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

// Splits k and v into the scratch memory, and maps their halves.
static Status split_keys(Gpu *gpu, const PreparedAttention *plan, AttentionTileArguments *tiles,
                         char *scratch, CUtensorMap maps[2]) {
  const AttentionSize *size = &plan->size;
  size_t halves[2], scales[2];
  lay_out_halves(size, halves, scales);
  SplitKeysArguments arguments = {tiles->attention, .padding = plan->tiles.keys};
  int64_t heads = size->batches * size->key_heads;
  for (int i = 0; i < 2; i++) {
    arguments.halves[i] = scratch + halves[i];
    arguments.scales[i] = (float *)(scratch + scales[i]);
    int64_t width = i ? size->value_width : size->width, plane = size->keys * width;
    Tokens planes = {arguments.halves[i], 2 * plane, plane, width, .width = (int)width};
    TRY(map_tokens(&planes, heads, 2, size->keys, plan->tiles.keys, &maps[i]));
  }
  tiles->k_scales = arguments.scales[0];
  tiles->v_scales = arguments.scales[1];
  LaunchShape shape = {.grid = {(unsigned)heads, (unsigned)plan->tiles.width / SPLIT_COLUMNS, 2},
                       .threads = SPLIT_THREADS};
  return gpu_launch(gpu, plan->split_keys, &shape, (void *[]){&arguments});
}

// As many heads as have their keys and values in a third of the L2 cache.
static int chunk_heads(const Gpu *gpu, const PreparedAttention *plan) {
  const AttentionSize *size = &plan->size;
  int64_t bytes = size->keys * (size->width + size->value_width) * (int64_t)dtype_size(size->dtype);
  int64_t heads = max_i64(gpu->traits.l2_bytes / 3 / bytes, 1) * plan->attention.group;
  return (int)min_i64(heads, size->batches * size->heads);
}

Status run_attention_tiles(Gpu *gpu, const PreparedAttention *plan, const Attention *attention,
                           StepArguments *score, char *scratch) {
  const AttentionSize *size = &plan->size;
  int tile_queries = plan->tiles.groups * GROUP_QUERIES;
  AttentionTileArguments arguments = {*attention, (int)divide_up(size->queries, tile_queries),
                                      .chunk_heads = chunk_heads(gpu, plan)};
  CUtensorMap maps[3] = {0};
  if (size->dtype == DTYPE_F32) {
    TRY(split_keys(gpu, plan, &arguments, scratch, &maps[ATTENTION_K]));
  } else {
    TRY(map_tokens(&attention->q, size->batches, size->heads, size->queries, tile_queries,
                   &maps[ATTENTION_Q]));
    for (int i = ATTENTION_K; i <= ATTENTION_V; i++)
      TRY(map_tokens(i == ATTENTION_K ? &attention->k : &attention->v, size->batches,
                     size->key_heads, size->keys, plan->tiles.keys, &maps[i]));
  }
  int64_t tiles = size->batches * size->heads * arguments.query_tiles;
  LaunchShape shape = {.grid = {(unsigned)min_i64(tiles, gpu->traits.sm_count)},
                       .threads = (unsigned)(plan->tiles.groups + 1) * WARPGROUP_THREADS,
                       .shared_bytes = ATTENTION_SHARED_BYTES};
  return gpu_launch(gpu, plan->kernel, &shape, (void *[]){maps, &arguments, score});
}
