// What the guard needs to know about a row of an f32 tile, over the k-blocks of one job.
#pragma once
#include "matmul/survey.cuh"

struct alignas(16) RowRecord {
  // The peak and the profile are those of the last block that led: whose largest magnitude was at
  // least four times any before it.
  LineFacts facts;
  f64 losses; // each lossy value adds the square of its Scale::down
  u32 profile;
  u32 after_empty : 30, nonempty_blocks : 2; // counted, up to 2, as far as the last empty one

  // As if every block so far had been plain. In such a block, any value serves as the peak.
  DEVICE void start(u32 first_block) {
    *this = {{0, first_block * BLOCK_K | BOTH_SIGNS}, 0, PLAIN_PROFILE, first_block, 0};
  }

  DEVICE void add_empty_block(u32 block, u32 zone_shift) {
    if (block > after_empty) facts.occupied |= zone_bits(after_empty, block - 1, zone_shift);
    nonempty_blocks = min(nonempty_blocks + block - after_empty, 2u);
    after_empty = block + 1;
  }

  DEVICE void add_losses(f32 count, Scale scale, u32 block, u32 zone_shift) {
    losses += (f64)count * scale.down * scale.down;
    facts.lossy |= zone_bits(block, block, zone_shift);
  }

  DEVICE void finish(f32 top, int end_block, u32 zone_shift) {
    add_empty_block(end_block, zone_shift);
    facts.top = top;
    if (is_finite(top) && nonempty_blocks > 1) facts.peak &= ~PEAK_DECIDES;
  }
};
