// A warpgroup's share of a tile in f32, with both products as hi * hi + hi * lo + lo * hi in f16.
// The keys and values were split by split_keys.cuh. docs/numerics.md explains the guard.
#pragma once
#include "attention/tile.cuh"

template <class Shape, class Score> struct SplitTile {
  using Element = f32;
  static constexpr int KEYS = Shape::KEYS, WIDTH = Shape::WIDTH, SPAN = Shape::SPAN;
  static constexpr f32 WEIGHT_SCALE = 0x1p15f;
  // The tensor cores' additions truncate. So each run of this many terms is summed from zero, small
  // terms first, and the FMA units add up the runs.
  static constexpr int RUN = 64;
  enum { HI, LO };

  const AttentionTileArguments &arguments;
  const typename Score::Arguments &step;
  Pipelines<Shape> &pipelines;
  int group;

  // Splits the warp's 16 queries into shared memory. They take on the scales of k's columns, and
  // then one of their own; `down` gets what undoes that for the thread's two rows.
  DEVICE void stage_queries(const QueryTile &tile, int query, f32 (&down)[2]) const {
    constexpr int PAIRS = WIDTH / 8;
    const Tokens &q = arguments.attention.q;
    const f32 *k_scales =
        arguments.k.scales + (i64)split_head(arguments.attention, arguments.k, tile) * q.width;
    const f32 *queries = token_of<f32>(q, tile.batch, tile.head, 0);
    float2 values[2][PAIRS];
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; i++) {
      int column = fragment_column(i / 2 * 4, lane_index()),
          row = min(query + i % 2 * 8, arguments.attention.queries - 1);
      float2 pair = {}, scale = {};
      if (column < q.width) {
        pair = *(const float2 *)(queries + row * q.token_stride + column);
        scale = *(const float2 *)(k_scales + column);
      }
      values[i % 2][i / 2] = {pair.x * scale.x, pair.y * scale.y};
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      f32 top = 0;
#pragma unroll
      for (float2 pair : values[half]) top = fmaxf(top, fmaxf(fabsf(pair.x), fabsf(pair.y)));
      Scale scale(largest_in_row(top));
      down[half] = scale.down;
#pragma unroll
      for (int i = 0; i < PAIRS; i++) {
        u32 hi, lo, row = query - tile.first_query + 8 * half;
        split_pair(values[half][i].x * scale.up, values[half][i].y * scale.up, hi, lo);
        u32 to = pipelines.q.memory + pipelines.q.offset(fragment_column(4 * i, lane_index()), row);
        asm volatile("st.shared.u32 [%0], %1;" ::"r"(to), "r"(hi) : "memory");
        asm volatile("st.shared.u32 [%0], %1;" ::"r"(to + column_offset<Shape::QUERIES>(WIDTH)),
                     "r"(lo)
                     : "memory");
      }
    }
    fence_async_proxy();
    warpgroup_sync();
  }

  template <int RUNS, int N> static DEVICE void add_up(f32 (&runs)[RUNS][N]) {
#pragma unroll
    for (int run = 0; run < RUNS; run++) pin(runs[run]);
#pragma unroll
    for (int i = N; i < RUNS * N; i++) runs[0][i % N] += runs[i / N][i % N];
  }

  // Over the span of columns that starts at `first`.
  DEVICE void take_scores(f32 (&s)[SPAN / RUN][KEYS / 2], int first) const {
    u32 stage = pipelines.k.acquire();
    u64 q = matrix_descriptor(pipelines.q.memory + group * GROUP_QUERIES * SWIZZLE_BYTES);
    u64 k = matrix_descriptor(pipelines.k.address(stage));
    auto multiply = [&](int column, int q_plane, int k_plane, bool add) {
      wgmma<f16, true, true>(
          s[column / RUN],
          advanced(q, column_offset<Shape::QUERIES>(q_plane * WIDTH + first + column)),
          advanced(k, column_offset<KEYS>(k_plane * SPAN + column)), add);
    };
    await_turn(group);
    wgmma_fence();
#pragma unroll
    for (int column = 0; column < SPAN; column += 16)
      multiply(column, LO, HI, column % RUN > 0), multiply(column, HI, LO, true);
#pragma unroll
    for (int column = 0; column < SPAN; column += 16) multiply(column, HI, HI, true);
    wgmma_commit();
    pass_turn(Shape::group_after(group));
    wgmma_wait<0>();
    pipelines.k.release(stage);
    add_up(s);
  }

  DEVICE void take_values(f32 (&part)[KEYS / RUN][SPAN / 2], u32 (&hi)[KEYS / 4],
                          u32 (&lo)[KEYS / 4]) const {
    u32 stage = pipelines.k.acquire();
    u64 v = matrix_descriptor(pipelines.k.address(stage), KEYS * SWIZZLE_BYTES);
    auto multiply = [&](int key, const u32 *weights, int plane, bool add) {
      wgmma_transposed<f16>(part[key / RUN], weights + key / 4,
                            advanced(v, column_offset<KEYS>(plane * SPAN) + key * SWIZZLE_BYTES),
                            add);
    };
    pin(hi), pin(lo);
    await_turn(group);
    wgmma_fence();
#pragma unroll
    for (int key = 0; key < KEYS; key += 16)
      multiply(key, lo, HI, key % RUN > 0), multiply(key, hi, LO, true);
#pragma unroll
    for (int key = 0; key < KEYS; key += 16) multiply(key, hi, HI, true);
    wgmma_commit();
    pass_turn(Shape::group_after(group));
    wgmma_wait<0>();
    pin(hi), pin(lo);
    pipelines.k.release(stage);
    add_up(part);
  }

  // Stores the thread's share, and says which of its rows cannot be trusted.
  DEVICE void attend(const QueryTile &tile, int query, bool (&doubts)[2]) const {
    const Attention &attention = arguments.attention;
    f32 down[2], sums[WIDTH / 2] = {};
    stage_queries(tile, query, down);
    OnlineSoftmax<Shape, Score, true> softmax{
        attention, arguments.survey,
        step,      tile,
        query,     {down[0] * attention.scale, down[1] * attention.scale}};
    softmax.start();
#pragma unroll 1
    for (KeyBlock block = uniform(tile.last); block.index >= 0; block = softmax.next_block(block)) {
      f32 runs[SPAN / RUN][KEYS / 2], more[SPAN / RUN][KEYS / 2], decay[2];
      auto &s = runs[0];
      take_scores(runs, 0);
#pragma unroll 1
      for (int column = SPAN; column < WIDTH; column += SPAN) {
        take_scores(more, column);
#pragma unroll
        for (int i = 0; i < KEYS / 2; i++) s[i] += more[0][i];
      }
      softmax.weigh(s, block, decay);
      u32 hi[KEYS / 4], lo[KEYS / 4];
#pragma unroll
      for (int i = 0; i < KEYS / 4; i++)
        split_pair(s[2 * i] * WEIGHT_SCALE, s[2 * i + 1] * WEIGHT_SCALE, hi[i], lo[i]);
      f32 part[KEYS / RUN][SPAN / 2];
#pragma unroll
      for (int span = 0; span < WIDTH / SPAN; span++) {
        f32 *share = sums + span * SPAN / 2;
        take_values(part, hi, lo);
#pragma unroll
        for (int i = 0; i < SPAN / 2; i++)
          share[i] = fmaf(share[i], decay[fragment_half(i)], part[0][i]);
        if (SPAN < WIDTH) pin(sums); // or the additions wait, and keep their registers
      }
    }

    const f32 *v_scales =
        arguments.v.scales + (i64)split_head(attention, arguments.v, tile) * attention.v.width;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      f32 total = sum_over_row(softmax.total[half]),
          factor = total == 0 ? 0 : 1 / (total * WEIGHT_SCALE);
      f32 *output = output_of<f32>(attention, tile.batch, tile.head, query + 8 * half);
      f32 largest = 0, largest_scale = 0, check = 0;
#pragma unroll
      for (int i = 2 * half; i < WIDTH / 2; i += 4) {
        int column = fragment_column(i, lane_index());
        if (column >= attention.v.width) continue;
        float2 scale = *(const float2 *)(v_scales + column),
               mean = {sums[i] * factor, sums[i + 1] * factor};
        check += mean.x + mean.y;
        largest = fmaxf(largest, fmaxf(fabsf(mean.x), fabsf(mean.y)));
        largest_scale = fmaxf(largest_scale, fmaxf(scale.x, scale.y));
        if (query + 8 * half < attention.queries)
          *(float2 *)(output + column) = {mean.x * scale.x, mean.y * scale.y};
      }
      f32 top = fabsf(softmax.top[half] * softmax.late_scale(half));
      bool scores_hold = fabsf(softmax.scales[half]) <= 0x1p-17f * fmaxf(top, 1);
      largest = largest_in_row(largest), largest_scale = largest_in_row(largest_scale);
      bool values_hold =
          2 * largest >= 1 + quick_sqrt((f32)tile.key_count) / total || largest_scale == 0;
      doubts[half] = check * 0 != 0 || (total != 0 && !(scores_hold && values_hold));
    }
  }
};
