// The pre-pass of attention's tiles under a mask: finds the blocks of keys that a tile's queries
// do not see, and those whose scores stay as they are. The grid is that of the survey's states.
#pragma once
#include "attention/program_score.cuh"

template <class Score>
DEVICE void survey_blocks(const AttentionTileArguments &arguments,
                          const typename Score::Arguments &step) {
  constexpr int DEPTH = 16;
  const Attention &attention = arguments.attention;
  const BlockSurvey &survey = arguments.survey;
  u32 tile = blockIdx.x / survey.pitch;
  int head = place_of(survey.heads.first, tile / arguments.query_tiles);
  int first_query = tile % arguments.query_tiles * arguments.tile_queries;
  int last_query = first_query + arguments.tile_queries - 1;
  int first_key = blockIdx.x % survey.pitch * arguments.block_keys;
  Score score;
  score.aim(step, head / attention.heads, head % attention.heads);
  await_previous_kernel();
  // Lengths only move the end nearer, and may differ among the heads that share this survey.
  if (first_key >= key_end(attention, attention.keys, last_query)) return;

  int key = first_key + threadIdx.x % arguments.block_keys;
  int stride = BLOCK_SURVEY_THREADS / arguments.block_keys;
  bool hides = true, keeps = true;
#pragma unroll 1
  for (int query = first_query + threadIdx.x / arguments.block_keys * DEPTH;
       query <= last_query && (hides || keeps); query += stride * DEPTH) {
#pragma unroll
    for (int n = 0; n < DEPTH; n++) {
      Verdict verdict = score.verdict(step, query + n, key);
      hides &= verdict.hides, keeps &= verdict.keeps;
    }
  }
  hides = __syncthreads_and(hides), keeps = __syncthreads_and(keeps);
  if (threadIdx.x == 0)
    survey.states[blockIdx.x] = hides ? BLOCK_HIDDEN : keeps ? BLOCK_UNCHANGED : BLOCK_MIXED;
}
