// What the two methods of attention on Hopper share: the tiles of a persistent grid, the pipelines
// that feed them, and the online softmax (FlashAttention-3: Shah and others, 2024).
#pragma once
#include "attention/score.cuh"
#include "matmul/pipeline.cuh"
#include "ptx/wgmma.cuh"

// Blocks of keys are taken from the last to the first. An index of -1 stands for no more.
struct KeyBlock {
  int index;
  bool is_unchanged; // by the score function
};

// Some queries of one head.
struct QueryTile {
  int batch, head, first_query, key_count;
  int first_state; // in the survey, if there is one
  KeyBlock last;   // that any of them sees
};

// The last block before `end` that the tile sees. It reads the states of eight at a time.
template <class Score>
DEVICE KeyBlock block_before(const BlockSurvey &survey, const QueryTile &tile, int end) {
  if constexpr (!Score::CAN_HIDE) return {end - 1};
#pragma unroll 1
  for (int last = end - 1; last >= 0; last = (last & ~7) - 1) {
    u64 states = *(const u64 *)(survey.states + tile.first_state + (last & ~7));
    states <<= (~last & 7) * 8;
    int hidden = __clzll(states) / 8;
    if (states) return {last - hidden, states << hidden * 8 >> 56 == BLOCK_UNCHANGED};
  }
  return {-1};
}

DEVICE KeyBlock uniform(KeyBlock block) {
  int both = uniform(2 * block.index + block.is_unchanged);
  return {both >> 1, bool(both & 1)};
}

// Which head of k or v, after their split, the tile reads.
DEVICE int split_head(const Attention &attention, const SplitTokens &split, const QueryTile &tile) {
  int batch = place_of(split.batches.distinct, tile.batch);
  return (batch * attention.heads + tile.head) / attention.group;
}

// Calls `body` on the block's tiles. Within a chunk of heads the longest come first, and the grid
// takes them back and forth, which evens out the work under a causal mask.
template <class Shape, class Score, class Body>
DEVICE void for_each_tile(const AttentionTileArguments &arguments, Body body) {
  const Attention &attention = arguments.attention;
  int heads = attention.batches * attention.heads, tiles = heads * arguments.query_tiles;
#pragma unroll 1
  for (int round = 0;; round++) {
    int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= tiles) return;
    int first_head =
        index / (arguments.chunk_heads * arguments.query_tiles) * arguments.chunk_heads;
    int chunk = min(arguments.chunk_heads, heads - first_head);
    index -= first_head * arguments.query_tiles;
    int head = first_head + index % chunk;
    QueryTile tile = {head / attention.heads, head % attention.heads,
                      (arguments.query_tiles - 1 - index / chunk) * Shape::QUERIES};
    tile.key_count = key_count(attention, tile.batch);
    int end = key_end(attention, tile.key_count, tile.first_query + Shape::QUERIES - 1);
    const BlockSurvey &survey = arguments.survey;
    if constexpr (Score::CAN_HIDE)
      tile.first_state =
          survey.pitch * (place_of(survey.heads.distinct, head) * arguments.query_tiles +
                          tile.first_query / Shape::QUERIES);
    tile.last = block_before<Score>(survey, tile, (max(end, 0) + Shape::KEYS - 1) / Shape::KEYS);
    body(tile);
  }
}

// PLANES is 2 for f32, whose tokens are high halves and then low ones.
template <class Half_, int PLANES_, int WIDTH_, int KEYS_, int GROUPS_> struct AttentionShape {
  using Half = Half_;
  static constexpr int PLANES = PLANES_, WIDTH = WIDTH_, KEYS = KEYS_, GROUPS = GROUPS_;
  static constexpr int QUERIES = GROUPS * GROUP_QUERIES;
  static constexpr int CONSUMERS = GROUPS * WARPGROUP, THREADS = CONSUMERS + WARPGROUP;
  static constexpr int TOKEN_BYTES = PLANES * WIDTH * 2, ROOM = 224 * 1024;
  // A second stage of queries lets a tile start as soon as the last ends, if there is room for it.
  static constexpr int QUERY_STAGES =
      PLANES == 1 && (2 * QUERIES + 4 * KEYS) * TOKEN_BYTES <= ROOM ? 2 : 1;
  // Wide f32 tokens come a span of columns at a time, as two whole blocks would not fit. In f32
  // keys and values are taken strictly in turn, so they share one ring of stages.
  static constexpr int SPAN = TOKEN_BYTES > 512 ? BOX_COLUMNS : WIDTH, RINGS = 3 - PLANES;
  static constexpr int FIT =
      (ROOM - QUERY_STAGES * QUERIES * TOKEN_BYTES) / (KEYS * PLANES * SPAN * 2);
  static constexpr int MOST = PLANES == 2 && SPAN == WIDTH ? 4 : 6; // stages; more are slower
  using Queries = Pipeline<Half, QUERIES, PLANES * WIDTH, true, QUERY_STAGES, 1>;
  using Keys = Pipeline<Half, KEYS, PLANES * SPAN, true, (FIT < MOST ? FIT : MOST) / RINGS, 1>;

  // They take turns at the tensor cores, so that one's softmax hides behind another's products.
  static DEVICE int group_after(int group) { return group + 1 < GROUPS ? group + 1 : 0; }

  struct Shared {
    char q[Queries::BYTES], rings[RINGS][Keys::BYTES];
    PipelineBarriers barriers[3];
  };
};

template <class Shape> struct Pipelines {
  typename Shape::Queries q;
  typename Shape::Keys k, v; // in f32, k has both
};

// The distance from a token's first 16 values to those from `column` on, in a stage of that many.
template <int TOKENS> DEVICE constexpr u32 column_offset(int column) {
  return column / BOX_COLUMNS * TOKENS * SWIZZLE_BYTES + column % BOX_COLUMNS * 2;
}

// The state of a thread's two rows. With EXACT, an exponent is as accurate as the scores allow.
template <class Shape, class Score, bool EXACT> struct OnlineSoftmax {
  static constexpr int SCORES = Shape::KEYS / 2;
  const Attention &attention;
  const BlockSurvey &survey;
  const typename Score::Arguments &step;
  const QueryTile &tile;
  int query;     // of the first row; the second is 8 further on
  f32 scales[2]; // take products to scores
  Score score;
  f32 top[2], total[2]; // the latter over this thread's columns alone

  DEVICE void start() {
    score.aim(step, tile.batch, tile.head);
    top[0] = top[1] = minus_infinity();
    total[0] = total[1] = 0;
  }

  DEVICE KeyBlock next_block(KeyBlock block) const {
    block = block_before<Score>(survey, tile, block.index);
    return Score::CAN_HIDE ? uniform(block) : block;
  }

  // A plain score is scaled only as its exponent is taken.
  DEVICE f32 late_scale(int half) const { return Score::IS_PLAIN ? scales[half] : 1; }

  DEVICE void mask(f32 (&s)[SCORES], KeyBlock block) const {
    int first_key = block.index * Shape::KEYS, first = first_key + fragment_column(0, lane_index());
    if (Score::CAN_HIDE && block.is_unchanged) {
#pragma unroll
      for (int i = 0; i < SCORES; i++) s[i] *= scales[fragment_half(i)];
    } else if constexpr (!Score::IS_PLAIN) {
#pragma unroll
      for (int i = 0; i < SCORES; i++)
        s[i] = score(step, s[i] * scales[fragment_half(i)], query + 8 * fragment_half(i),
                     first + fragment_column(i, 0));
    }
    int first_query = uniform(query);
    if (first_key + Shape::KEYS <= key_end(attention, tile.key_count, first_query)) return;
    int ends[] = {key_end(attention, tile.key_count, query) - first,
                  key_end(attention, tile.key_count, query + 8) - first};
#pragma unroll
    for (int i = 0; i < SCORES; i++)
      if ((int)fragment_column(i, 0) >= ends[fragment_half(i)]) s[i] = minus_infinity();
  }

  // Turns a block's products into weights. `decay` is what the earlier ones must be multiplied by.
  DEVICE void weigh(f32 (&s)[SCORES], KeyBlock block, f32 (&decay)[2]) {
    mask(s, block);
    f32 best[2][2] = {{top[0], top[0]}, {top[1], top[1]}}, shift[2], factor[2], sums[2][2] = {};
#pragma unroll
    for (int i = 0; i < SCORES; i++)
      best[fragment_half(i)][i % 2] = fmaxf(best[fragment_half(i)][i % 2], s[i]);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      f32 next = largest_in_row(fmaxf(best[half][0], best[half][1]));
      factor[half] = late_scale(half) * LOG2_E;
      shift[half] = shift_for(next);
      decay[half] = power_of_two((top[half] - shift[half]) * factor[half]);
      top[half] = next;
    }
#pragma unroll
    for (int i = 0; i < SCORES; i++) {
      int half = fragment_half(i);
      s[i] = power_of_two(EXACT ? (s[i] - shift[half]) * factor[half]
                                : fmaf(s[i], factor[half], -shift[half] * factor[half]));
      sums[half][i % 2] += s[i];
    }
#pragma unroll
    for (int half = 0; half < 2; half++)
      total[half] = fmaf(total[half], decay[half], sums[half][0] + sums[half][1]);
  }
};
