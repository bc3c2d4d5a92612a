// Attention on Hopper's tensor cores: a producer warp feeds keys and values by TMA to two or three
// consumer warpgroups, which never store a score.
#pragma once
#include "attention/row_walk.cuh"
#include "attention/tile.cuh"

// The maps are of [batch, head, token, width]; for f32, of [batch and head, hi or lo, token,
// width].
struct AttentionMaps {
  TensorMap q, k, v;
};

template <class Shape, class Pipeline>
DEVICE void fill_stage(Pipeline &pipeline, const TensorMap &map, const Tokens &tokens, int batch,
                       int head, int heads, int token) {
  u32 stage = pipeline.stage();
  mbarrier_wait(pipeline.empty(stage), pipeline.phase() ^ 1);
  mbarrier_expect_bytes(pipeline.full(stage), Pipeline::STAGE_BYTES);
#pragma unroll
  for (int box = 0; box < Shape::PLANES * Shape::BOXES; box++) {
    // A dimension that is broadcast has a size of 1 in the map.
    int z = Shape::PLANES == 2 ? box / Shape::BOXES : tokens.head_stride ? head : 0;
    int w = Shape::PLANES == 2 ? batch * heads + head : tokens.batch_stride ? batch : 0;
    tma_load_4d(pipeline.address(stage) + box * Pipeline::BOX_BYTES, map,
                box % Shape::BOXES * BOX_COLUMNS, token, z, w, pipeline.full(stage));
  }
  pipeline.advance();
}

template <class Shape>
DEVICE void produce(const AttentionMaps &maps, const AttentionTileArguments &arguments,
                    Pipelines<Shape> &pipelines) {
  const Attention &attention = arguments.attention;
  int key_heads = attention.heads / attention.group;
  for_each_tile<Shape>(arguments, [&](const QueryTile &tile) {
    int key_head = tile.head / attention.group;
    auto fill_keys = [&](int block) {
      fill_stage<Shape>(pipelines.k, maps.k, attention.k, tile.batch, key_head, key_heads,
                        block * Shape::KEYS);
    };
    if (!tile.blocks) return;
    fill_keys(tile.blocks - 1);
    if constexpr (Shape::PLANES == 1)
      fill_stage<Shape>(pipelines.q, maps.q, attention.q, tile.batch, tile.head, attention.heads,
                        tile.first_query);
    // In the order in which the consumers take them.
    for (int block = tile.blocks - 1; block >= 0; block--) {
      if (Shape::PLANES == 1 && block) fill_keys(block - 1);
      fill_stage<Shape>(pipelines.v, maps.v, attention.v, tile.batch, key_head, key_heads,
                        block * Shape::KEYS);
      if (Shape::PLANES == 2 && block) fill_keys(block - 1);
    }
  });
}

// Computes again, from the operands themselves, each pair of the warp's rows that has a doubt.
template <class T, int WIDTH, class Score>
DEVICE void repair_rows(const Attention &attention, const typename Score::Arguments &step,
                        const QueryTile &tile, int first_query, u32 doubtful_lanes) {
  constexpr int LANES = WIDTH > 128 ? 32 : WIDTH / LANE_ELEMENTS, DEPTH = 8 / sizeof(T);
  using Walk = RowWalk<T, 2, LANES, true, Score>;
  __syncwarp();
#pragma unroll 1
  for (int query = first_query; doubtful_lanes; query++, doubtful_lanes >>= 4) {
    if (!(doubtful_lanes & 15)) continue;
    Walk walk{attention, step};
#pragma unroll
    for (int row = 0; row < 2; row++)
      walk.start_row(row, tile.batch, tile.head, min(query + 8 * row, attention.queries - 1),
                     tile.key_count);
    walk.template walk<DEPTH>(tile.batch, tile.head / attention.group, 0,
                              DEPTH * Walk::KEYS_AT_ONCE, walk.ends[1]);
    walk.gather();
#pragma unroll
    for (int i = 0; i < 2 * LANE_ELEMENTS; i++) {
      int row = i / LANE_ELEMENTS, column = Walk::column() + i % LANE_ELEMENTS;
      if (lane_index() < LANES && query + 8 * row < attention.queries && column < attention.v.width)
        output_of<T>(attention, tile.batch, tile.head, query + 8 * row)[column] =
            narrow<T>(weighted_mean(walk.sums[row][i % LANE_ELEMENTS], walk.total[row]));
    }
  }
}

template <class Shape, template <class, class> class Method, class Score>
DEVICE void attend_tiles(const AttentionMaps &maps, const AttentionTileArguments &arguments,
                         const typename Score::Arguments &step) {
  extern __shared__ __align__(1024) char dynamic_memory[];
  auto &shared = *(typename Shape::Shared *)dynamic_memory;
  static_assert(sizeof shared <= ATTENTION_SHARED_BYTES);
  Pipelines<Shape> pipelines = {{shared_address(shared.q), shared_address(&shared.barriers[0])},
                                {shared_address(shared.k), shared_address(&shared.barriers[1])},
                                {shared_address(shared.v), shared_address(&shared.barriers[2])}};
  if (threadIdx.x < 3 * MAX_STAGES) {
    PipelineBarriers &barriers = shared.barriers[threadIdx.x / MAX_STAGES];
    mbarrier_init(shared_address(&barriers.full[threadIdx.x % MAX_STAGES]), 1);
    mbarrier_init(shared_address(&barriers.empty[threadIdx.x % MAX_STAGES]), Shape::CONSUMERS / 32);
    fence_mbarrier_init();
  }
  __syncthreads();
  await_previous_kernel();
  check_lengths(arguments.attention);

  int warp = warp_index();
  if (warp >= Shape::CONSUMERS / 32) {
    shrink_registers<Shape::GROUPS == 2 ? 24 : 32>();
    if (threadIdx.x == Shape::CONSUMERS) produce(maps, arguments, pipelines);
  } else {
    grow_registers<Shape::GROUPS == 2 ? 240 : 160>();
    Method<Shape, Score> method{arguments, step, pipelines, warp / 4};
    if (warp / 4 == Shape::GROUPS - 1) pass_turn(0); // the first turn is given
    for_each_tile<Shape>(arguments, [&](const QueryTile &tile) {
      int first_query = tile.first_query + 16 * warp, query = first_query + lane_index() / 4;
      bool doubts[2];
      method.attend(tile, query, doubts);
      int queries = arguments.attention.queries;
      u32 doubtful_lanes = __ballot_sync(ALL_LANES, (doubts[0] && query < queries) ||
                                                        (doubts[1] && query + 8 < queries));
      if (doubtful_lanes)
        repair_rows<typename Method<Shape, Score>::Element, Shape::WIDTH, Score>(
            arguments.attention, step, tile, first_query, doubtful_lanes);
    });
    if (warp < 4) await_turn(0); // and the one left over is taken
  }
}
