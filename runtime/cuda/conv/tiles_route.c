// Launches kernels/conv/tiles.cuh, after the pre-pass that packs its weights.
#include <math.h>

#include "cuda/conv/routes.h"
#include "cuda/conv/tile_plan.h"
#include "cuda/program_source.h"

typedef struct {
  ConvState common;
  TiledConv conv;
  ConvTilePlan plan;
  Kernel *pack, *kernel;
} State;

typedef struct {
  ConvTiling tiling;
  TapSets taps;
  ConvEpilogue epilogue;
  int dtype;
} Variant;

static int block_threads(const ConvTiling *tiling) {
  return 128 * (tiling->consumers + tiling->producers);
}

static void write_cells(Text *source, const Variant *variant) {
  const ConvTiling *tiling = &variant->tiling;
  // Consumers may read ahead past the last k-block.
  int steps = BLOCK_STEPS;
  for (int set = 0; set < tiling->tap_sets; set++) steps += tiling->steps[set];
  text_append(source, "__constant__ constexpr int CELLS[%d] = {", 2 * steps);
  for (int set = 0; set < tiling->tap_sets; set++)
    for (int cell = 0; cell < 2 * tiling->steps[set]; cell++)
      text_append(source, "%d, ", tiling_cell_offset(tiling, &variant->taps, set, cell));
  text_append(source, "};\n");
}

static void instantiate_tiles(Text *source, const void *data) {
  const Variant *variant = data;
  conv_epilogue_write(source, &variant->epilogue);
  write_cells(source, variant);
  text_append(source,
              "#include \"conv/tiles.cuh\"\n"
              "struct Config {\n"
              "  using Element = %s;\n"
              "  static DEVICE int cell(int i) { return CELLS[i]; }\n"
              "  static constexpr ConvTiling TILING = ",
              dtype_name(variant->dtype));
  write_integers(source, &variant->tiling, sizeof variant->tiling);
  text_append(source,
              ";\n};\n"
              "extern \"C\" __global__ void __launch_bounds__(%d, 1) conv_tiles(\n"
              "    const __grid_constant__ TensorMap x,\n"
              "    const __grid_constant__ ConvTileArguments arguments,\n"
              "    const __grid_constant__ EpilogueArguments<Program> step) {\n"
              "  convolve_tiles<Config, Program, Epilogue>(x, arguments, step);\n"
              "}\n",
              block_threads(&variant->tiling));
}

static void instantiate_pack(Text *source, const void *halves) {
  text_append(source,
              "#include \"conv/pack_weights.cuh\"\n"
              "extern \"C\" __global__ void __launch_bounds__(MOST_PACK_THREADS, 2)\n"
              "    conv_pack_weights(const __grid_constant__ PackArguments arguments) {\n"
              "  pack_weights<%s>(arguments);\n"
              "}\n",
              *(const int *)halves == 2 ? "f32" : "u16");
}

static const KernelFamily TILES = {"conv_tiles", instantiate_tiles};
static const KernelFamily PACK = {"conv_pack_weights", instantiate_pack};

static double estimate(const Step *step, const GpuTraits *traits) {
  // Of thousands of estimates the least is likely to be too low, so near ties go to other routes.
  const double caution = 1.035;
  TiledConv conv;
  if (traits->arch != 90 || !tiled_conv_init(&conv, step)) return INFINITY;
  return caution * plan_conv_tiles(&conv, traits).microseconds;
}

static void describe(const Preparation *preparation, const State *state) {
  const ConvTiling *tiling = &state->plan.tiling;
  int64_t pixels[PIXEL_AXES];
  for (int axis = 0; axis < PIXEL_AXES; axis++) pixels[axis] = tiling_size(tiling, axis);
  DESCRIBE(preparation, " (%s, ", state->conv.halves == 2 ? "f32 split in f16" : "16-bit");
  if (tiling->range_height)
    DESCRIBE(preparation, "ranges of %d", tiling_rows(tiling));
  else
    DESCRIBE(preparation, "%s", sizes_text(PIXEL_AXES, pixels).text);
  DESCRIBE(preparation, " pixels x %d, weights %s)", tiling->columns,
           tiling->weight_stages ? "streamed" : "resident");
}

// The packed weights follow any partial results.
static int64_t weights_offset(const BoxSplit *split) {
  return round_up((int64_t)split->bytes, 128);
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  const Step *step = preparation->prepared->command.step;
  TRY(preparation_add_state(preparation, sizeof(State)));
  State *state = preparation->prepared->state;
  tiled_conv_init(&state->conv, step);
  state->plan = plan_conv_tiles(&state->conv, &gpu->traits);

  Variant variant = {
      .tiling = state->plan.tiling, .taps = *state->plan.taps, .dtype = step->product.a.dtype};
  StagedTile piece = variant.tiling.finish;
  BoxSplit split;
  const Step *part = conv_split_boxes(step, &piece, SCRATCH_STAND_IN, &split);
  conv_epilogue_init(&variant.epilogue, part, &piece, true);
  variant.epilogue.walk.cached = conv_epilogue_cacheable(part, variant.tiling.cached_count);
  preparation->prepared->scratch_bytes =
      (size_t)(weights_offset(&split) + tile_plan_scratch_bytes(&state->conv, &state->plan));
  TRY(kernel_request(gpu, &(KernelKey){&PACK, NULL, &state->conv.halves, sizeof(int)},
                     preparation->description, &state->pack));
  TRY(kernel_request(gpu, &(KernelKey){&TILES, &part->program, &variant, sizeof variant},
                     preparation->description, &state->kernel));
  describe(preparation, state);
  return conv_prepare_merge(gpu, preparation, &split);
}

static PackedWeights place_weights(const State *state, char *scratch) {
  const ConvTilePlan *plan = &state->plan;
  unsigned *tickets = (unsigned *)scratch;
  scratch += MOST_DISPENSERS * sizeof *tickets;
  PackedWeights packed = {.strips = scratch,
                          .tickets = tickets,
                          .strip_bytes = plan->strip_bytes,
                          .chunks = plan->chunks,
                          .strips_per_group = plan->strips_per_group};
  if (state->conv.halves == 1) return packed;
  int64_t lines = tile_plan_lines(&state->conv, plan);
  packed.summaries = (LineSummary *)(scratch + plan->tiles[PIXEL_AXES] * plan->strip_bytes);
  packed.profiles = (unsigned *)(packed.summaries + lines);
  packed.peaks = packed.profiles + lines;
  packed.likely_top = (float *)(packed.peaks + lines);
  return packed;
}

// Blocks start on the first SMs that the last kernel leaves, and would all crowd there. So each
// asks for an equal share of the shared memory. Its threads are as many as can run at once.
static LaunchShape shape_packing(const GpuTraits *traits, const State *state,
                                 PackArguments *arguments) {
  enum { MOST_ON_SM = 8, THREADS_ON_SM = 2 * MOST_PACK_THREADS };
  const ConvTilePlan *plan = &state->plan;
  int64_t blocks = tile_plan_lines(&state->conv, plan) / PACK_LINES + 1;
  int64_t on_sm = min_i64(divide_up(blocks, traits->sm_count), MOST_ON_SM);
  int64_t room = min_i64(THREADS_ON_SM / on_sm / 32 * 32, MOST_PACK_THREADS) / PACK_LINES;
  int64_t cells = min_i64(2L * plan->chunk_steps, room);
  int64_t chunks = divide_up(plan->chunks, divide_up(plan->chunks, room / cells));
  arguments->cell_threads = (int)cells, arguments->chunk_threads = (int)chunks;
  int64_t threads = round_up(cells * chunks * PACK_LINES, 32);
  return (LaunchShape){.grid = {(unsigned)blocks},
                       .threads = (unsigned)threads,
                       .shared_bytes = (unsigned)(traits->shared_per_block / (on_sm + 1))};
}

static Status pack_weights(Gpu *gpu, const State *state, const Step *step,
                           const ConvTileArguments *tiles) {
  const ConvTiling *tiling = &state->plan.tiling;
  PackArguments arguments = {
      .factors = tiles->factors,
      .packed = tiles->packed,
      .columns = tiling->columns,
      .planes = tiling->planes,
      .folded_taps = tiling->folded_taps ? tiling->folded_taps : 1,
      .phase_count = state->conv.phase_count,
      .tap_sets = tiling->tap_sets,
      .repairs = tiles->repairs,
      .multiply_adds = (uint64_t)((double)product_of(step->shape, CONV_RANK) * step_terms(step))};
  for (int set = 0; set < tiling->tap_sets; set++)
    arguments.sets[set] = state->plan.taps->sets[set], arguments.steps[set] = tiling->steps[set];
  LaunchShape shape = shape_packing(&gpu->traits, state, &arguments);
  return gpu_launch(gpu, state->pack, &shape, (void *[]){&arguments});
}

static Status map_input(const Step *step, const ConvFactors *factors, const ConvTiling *tiling,
                        CUtensorMap *map) {
  size_t size = dtype_size(step->product.a.dtype);
  const long long *stride = factors->x_stride;
  cuuint64_t sizes[] = {factors->size[3], factors->size[2], factors->size[1],
                        step->product.k * step->product.window.groups, factors->size[0]};
  cuuint64_t strides[] = {stride[2], stride[1], factors->x_channel_stride, stride[0]};
  for (int d = 0; d < COUNT_OF(strides); d++)
    strides[d] = sizes[d + 1] > 1 ? strides[d] * size : 16;
  const int *raw = tiling->raw;
  cuuint32_t box[] = {raw[3], raw[2], raw[1], tiling->raw_channels, raw[0]};
  return DRIVER(cuTensorMapEncodeTiled, map,
                size == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                COUNT_OF(sizes), (void *)factors->x, sizes, strides, box,
                (cuuint32_t[]){1, 1, 1, 1, 1}, CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const State *state = dispatch->prepared->state;
  const ConvTilePlan *plan = &state->plan;
  const Step *step = dispatch_step(dispatch);
  StagedTile piece = plan->tiling.finish;
  BoxSplit split;
  const Step *part = conv_split_boxes(step, &piece, dispatch->scratch, &split);
  ConvTileArguments arguments = {
      .factors = state->conv.factors,
      .packed = place_weights(state, dispatch->scratch + weights_offset(&split)),
      .guard_factor = (float)(0.5 / plan->tolerance),
      .repairs = gpu->device.monitor.repairs};
  arguments.factors.x = step->product.a.data, arguments.factors.w = step->product.b.data;
  bool is_range = plan->tiling.range_height;
  for (int d = 0; d < TILE_DIGITS; d++)
    arguments.tiles[d] =
        radix_of(is_range && d < PIXEL_AXES ? state->conv.pixels[d] : plan->tiles[d]);
  arguments.range_pixels = is_range ? tiling_rows(&plan->tiling) : 1;
  arguments.dispensers = plan->tiling.weight_stages ? 1 : plan->tiles[PIXEL_AXES];
  for (int phase = 0; phase < state->conv.phase_count; phase++)
    arguments.most_terms =
        fmaxf(arguments.most_terms, (float)state->conv.taps[phase] * (float)step->product.k);
  CUtensorMap map = {0};
  if (plan->raw_bytes) TRY(map_input(step, &arguments.factors, &plan->tiling, &map));
  TRY(pack_weights(gpu, state, step, &arguments));

  StepArguments step_arguments;
  pack_arguments(part, &step_arguments);
  LaunchShape shape = {.grid = {(unsigned)plan->grid},
                       .threads = (unsigned)block_threads(&plan->tiling),
                       .shared_bytes = (unsigned)plan->shared_bytes};
  TRY(gpu_launch(gpu, state->kernel, &shape, (void *[]){&map, &arguments, &step_arguments}));
  return conv_run_merge(gpu, &split, dispatch->scratch);
}

const ConvRoute CONV_TILES = {ENGINE_TILES, estimate, {.prepare = prepare, .run = run}};
