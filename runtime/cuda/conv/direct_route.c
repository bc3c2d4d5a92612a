// Launches kernels/conv/direct.cuh.
#include "cuda/conv/direct.h"
#include "cuda/conv/routes.h"
#include "cuda/program_source.h"

typedef struct {
  DirectPlan plan;
  ConvEpilogue epilogue;
  int dtype, once, blocks_per_sm;
} Variant;

typedef struct {
  ConvState common;
  Kernel *kernel;
  StagedTile tile;
  LaunchShape shape;
  DirectArguments arguments;
} State;

static void instantiate(Text *source, const void *data) {
  const Variant *variant = data;
  conv_epilogue_write(source, &variant->epilogue);
  text_append(source, "#include \"conv/direct.cuh\"\n"
                      "struct Direct { static constexpr DirectPlan PLAN = ");
  write_integers(source, &variant->plan, sizeof variant->plan);
  text_append(source,
              "; };\n"
              "extern \"C\" __global__ void __launch_bounds__(%d, %d) conv_direct(\n"
              "    const __grid_constant__ DirectArguments arguments,\n"
              "    const __grid_constant__ EpilogueArguments<Program> epilogue) {\n"
              "  convolve_directly<Program, Epilogue, Direct, %s, %d>(arguments, epilogue);\n"
              "}\n",
              variant->epilogue.walk.tile.threads, variant->blocks_per_sm,
              dtype_name(variant->dtype), variant->once);
}

static const KernelFamily FAMILY = {"conv_direct", instantiate};

static void describe_launch(const Step *step, const DirectChoice *choice, State *state) {
  unsigned tiles[DIGIT_COUNT];
  state->shape = (LaunchShape){.grid = {(unsigned)direct_count_tiles(step, choice, tiles)},
                               .threads = (unsigned)choice->tile.threads,
                               .shared_bytes = (unsigned)choice->plan.shared_bytes};
  state->arguments.factors = direct_factors(step, choice->plan.axes);
  for (int i = 0; i < DIGIT_COUNT; i++) state->arguments.tiles[i] = radix_of(tiles[i]);
}

static Status prepare(Gpu *gpu, const Preparation *preparation) {
  const Step *step = preparation->prepared->command.step;
  TRY(preparation_add_state(preparation, sizeof(State)));
  State *state = preparation->prepared->state;
  DirectChoice choice;
  choose_direct(step, &gpu->traits, &choice);
  describe_launch(step, &choice, state);
  state->tile = choice.tile;
  BoxSplit split;
  const Step *part = conv_split_boxes(step, &choice.tile, SCRATCH_STAND_IN, &split);

  Variant variant = {.plan = choice.plan,
                     .dtype = step->product.a.dtype,
                     .once = choice.plan.channels == step->product.k,
                     .blocks_per_sm = choice.blocks_per_sm};
  conv_epilogue_init(&variant.epilogue, part, &choice.tile, choice.specialized);
  KernelKey key = {&FAMILY, &part->program, &variant, sizeof variant};
  TRY(kernel_request(gpu, &key, preparation->description, &state->kernel));
  const int *size = choice.tile.size;
  DESCRIBE(preparation, " (%stiles of %d x %d x %d x %d x %d)",
           choice.specialized ? "" : "dynamic, ", size[0], size[1], size[2], size[3], size[4]);
  return conv_prepare_merge(gpu, preparation, &split);
}

static Status run(Gpu *gpu, const Dispatch *dispatch) {
  const State *state = dispatch->prepared->state;
  const Step *step = dispatch_step(dispatch);
  DirectArguments arguments = state->arguments;
  arguments.factors.x = step->product.a.data;
  arguments.factors.w = step->product.b.data;
  StepArguments epilogue;
  BoxSplit split;
  pack_arguments(conv_split_boxes(step, &state->tile, dispatch->scratch, &split), &epilogue);
  TRY(gpu_launch(gpu, state->kernel, &state->shape, (void *[]){&arguments, &epilogue}));
  return conv_run_merge(gpu, &split, dispatch->scratch);
}

static double estimate(const Step *step, const GpuTraits *traits) {
  DirectChoice choice;
  choose_direct(step, traits, &choice);
  return choice.microseconds;
}

const ConvRoute CONV_DIRECT = {ENGINE_DIRECT, estimate, {.prepare = prepare, .run = run}};
