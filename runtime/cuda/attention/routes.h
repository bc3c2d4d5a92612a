// The two kernels of attention, and what they share on the host.
#pragma once
#include "attention/arguments.h"
#include "cuda/primitives.h"

// The arguments of ProgramScore in score.cuh. A rank of 0 stands for PlainScore.
typedef struct {
  uint16_t rank, by_query, by_key;
} ScoreVariant;

typedef struct {
  AttentionSize size;
  Attention attention; // less its addresses
  ScoreVariant score;
  bool has_lengths, is_aligned, uses_tiles;
  Kernel *kernel, *split_keys;
  union {
    struct {
      int blocks, splits;
    } rows;
    struct {
      int width, keys, groups;
    } tiles;
  };
} PreparedAttention;

// Writes `using Score = ...;`.
void write_score_type(Text *source, const ScoreVariant *score);
static inline const Program *score_program(const Preparation *preparation) {
  const Step *step = preparation->prepared->command.step;
  return step ? &step->program : NULL;
}

// rows.c
Status prepare_attention_rows(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan);
Status run_attention_rows(Gpu *gpu, const PreparedAttention *plan, const Attention *attention,
                          StepArguments *score, char *scratch);

// tiles.c
// If the tokens are aligned.
bool attention_fits_tiles(const GpuTraits *traits, const AttentionSize *size);
Status prepare_attention_tiles(Gpu *gpu, const Preparation *preparation, PreparedAttention *plan);
Status run_attention_tiles(Gpu *gpu, const PreparedAttention *plan, const Attention *attention,
                           StepArguments *score, char *scratch);
