// Hopper's convolution: a persistent grid with warp specialisation. conv/tiling.h has the words.
//
//   producers   bring each tile's patch, a chunk at a time; one of their warps brings the weights
//   consumers   two to four warpgroups, each with some rows of the tile
//
// Consumers wait for the rings and not for each other, so one multiplies while another runs its
// epilogue.
#pragma once
#include "conv/patch_consumer.cuh"
#include "conv/patch_producer.cuh"
#include "ptx/tma.cuh"

template <class Layout> struct ConvBlockMemory {
  TicketQueue queue;
  char raw[Layout::RawBoxes::BYTES + 16]; // next, as TMA needs 128-byte alignment
  typename Layout::PatchStage patches[Layout::TILING.patch_stages];
  ConsumerMemory<Layout> consumers[Layout::CONSUMERS];
  PipelineBarriers raw_barriers, patch_barriers, weight_barriers;
};

// For one thread. If the weights stay, all the tiles of a block have one strip.
template <class Layout>
DEVICE void load_weights(const ConvTileArguments &arguments, typename Layout::Weights weights) {
  const PackedWeights &packed = arguments.packed;
  TileCursor tile;
  const char *from = packed.strips;
  auto load = [&](u32 bytes) {
    u32 at = weights.stage();
    weights.await_empty();
    mbarrier_expect_bytes(weights.full(at), bytes);
    bulk_load(weights.address(at), from, bytes, weights.full(at));
    from += bytes, weights.advance();
  };
  do {
    from = packed.strips + tile.strip() * packed.strip_bytes;
    if (!Layout::STREAMS) load(packed.strip_bytes);
#pragma unroll 1
    for (int chunk = 0; Layout::STREAMS && chunk < packed.chunks; chunk++)
      Layout::template for_each_block<false>([&](auto set, auto steps, int, int) {
        constexpr int STEP_BYTES = Layout::step_bytes(set.VALUE);
        load(steps.VALUE * STEP_BYTES);
      });
  } while (Layout::STREAMS && tile.advance(arguments));
}

template <int COUNT, int THREADS> DEVICE void trade_registers() {
  constexpr int AT_LAUNCH = 65536 / THREADS / 8 * 8;
  if constexpr (COUNT > AT_LAUNCH) grow_registers<COUNT>();
  if constexpr (COUNT < AT_LAUNCH) shrink_registers<COUNT>();
}

template <class Config, class Program, class Epilogue>
DEVICE void convolve_tiles(const TensorMap &x_map, const ConvTileArguments &arguments,
                           const EpilogueArguments<Program> &step) {
  using Layout = PatchLayout<Config>;
  using Producer = PatchProducer<Layout>;
  constexpr ConvTiling TILING = Config::TILING;
  constexpr int THREADS = WARPGROUP * (TILING.consumers + TILING.producers);
  static_assert(TILING.raw_stages + TILING.patch_stages + TicketQueue::LEAD < TicketQueue::ENTRIES);
  static_assert(sizeof(ConvBlockMemory<Layout>) <= TILING.fixed_bytes);

  extern __shared__ __align__(128) char shared[];
  auto &memory = *(ConvBlockMemory<Layout> *)shared;
  typename Layout::Patches patches(shared_address(memory.patches),
                                   shared_address(&memory.patch_barriers));
  typename Layout::Weights weights(shared_address(shared + TILING.fixed_bytes),
                                   shared_address(&memory.weight_barriers));
  typename Layout::RawBoxes raw(shared_address(memory.raw), shared_address(&memory.raw_barriers));
  if (threadIdx.x == THREADS - 1) {
    if (TILING.raw_stages) prefetch_tensor_map(x_map), raw.init(1, 1);
    patches.init(1, 4 * TILING.consumers);
    weights.init(1, 4 * TILING.consumers);
    TicketQueue::init(arguments);
    fence_mbarrier_init();
  }
  if (threadIdx.x < TILING.patch_stages)
    for (auto &half : memory.patches[threadIdx.x].halves) half[Layout::ZERO_CELL] = {};
  __syncthreads();
  await_previous_kernel();

  int warp = warp_index(), producer_warp = warp - 4 * TILING.consumers;
  if (producer_warp < 0) {
    trade_registers<TILING.consumer_registers, THREADS>();
    PatchConsumer<Layout, Program, Epilogue>{arguments, step,    memory.consumers[warp / 4],
                                             patches,   weights, warp / 4}
        .run();
  } else {
    trade_registers<TILING.producer_registers, THREADS>();
    if (threadIdx.x == THREADS - 1) load_weights<Layout>(arguments, weights);
    __syncwarp();
    if (producer_warp >= Layout::PATCH_WARPS) return;
    u32 thread = threadIdx.x - WARPGROUP * TILING.consumers;
    LeadingCursor tile(arguments, !TILING.raw_stages && thread == 0);
    Producer{typename Producer::Source({arguments, tile, thread}, x_map, raw), patches}.run(tile);
  }
}
