// How a consumer's sums reach the epilogue: held in their registers, or staged a piece at a time.
#include <string.h>

#include "cuda/conv/tile_plan.h"

// A channel's pitch of 4 more than a multiple of 16 spreads a warp's sums over all the banks.
static int channel_pitch(int points) { return (int)round_up(points - 4, 16) + 4; }

StagedTile tiling_piece(const ConvTiling *tiling) {
  StagedTile piece = {.threads = WARPGROUP, .in_one_group = true};
  int pitch = 1;
  for (int axis = PIXEL_AXES - 1; axis >= 0; axis--) {
    int d = AXIS_DIMENSION(axis);
    piece.size[d] = tiling->box[axis] * (axis ? tiling->phases[axis - 1] : 1);
    piece.pitch[d] = pitch, pitch *= piece.size[d];
  }
  piece.size[CONV_CHANNEL] = tiling->piece;
  piece.pitch[CONV_CHANNEL] = channel_pitch(pitch);
  return piece;
}

// A quad of lanes has all the channels of its pixels, and each thread all their phases.
static bool holds_boxes(const Step *step, const StagedTile *tile) {
  for (int d = 0; d < CONV_RANK; d++)
    if (d != CONV_CHANNEL && step->box[d] > 1 && step->box[d] != tile->phases[d]) return false;
  BoxParts parts;
  cut_boxes(step, tile, &parts);
  int64_t channels = parts.extent[CONV_CHANNEL], columns = tile->size[CONV_CHANNEL];
  if (channels > 1 && channels == step->shape[CONV_CHANNEL]) channels = columns;
  return (8 % channels == 0 || channels % 8 == 0) && columns % channels == 0;
}

// Neighbours along the width can then be loaded and stored together.
static bool pairs_pixels(const Step *step, const ConvTiling *tiling) {
  return tiling->phases[0] * tiling->phases[1] * tiling->phases[2] == 1 &&
         (tiling->box[PIXEL_AXES - 1] | step->shape[CONV_WIDTH]) % 2 == 0 &&
         step_stores_points(step) && conv_epilogue_stores_vectors(step, CONV_WIDTH, 2);
}

bool tile_plan_add_finish(const TiledConv *conv, ConvTilePlan *plan) {
  const Step *step = conv->step;
  ConvTiling *tiling = &plan->tiling;
  tiling->finish = tiling_piece(tiling);
  if (!plan->holds_sums) return true;
  StagedTile held = {.threads = WARPGROUP,
                     .in_one_group = true,
                     .held_pixels = 2 * tiling->row_blocks,
                     .phases = {1, 1, tiling->phases[0], tiling->phases[1], tiling->phases[2]},
                     .pitch[CONV_WIDTH] = 1};
  memcpy(held.size, tiling->finish.size, sizeof held.size);
  held.size[CONV_CHANNEL] = tiling->columns;
  held.spare_registers =
      tiling->consumer_registers - conv->phase_count * tiling->row_blocks * tiling->columns / 2;
  if (tiling->range_height) {
    held.size[CONV_IMAGE] = plan->range_images;
    held.size[CONV_HEIGHT] = tiling->range_height * held.phases[CONV_HEIGHT];
  }
  if (pairs_pixels(step, tiling)) held.held_pixels /= 2, held.phases[CONV_WIDTH] = 2;
  tiling->finish = held, tiling->piece = tiling->columns;
  return conv_epilogue_lane_dimension(step) == CONV_WIDTH &&
         (!step_has_boxes(step) || holds_boxes(step, &held));
}
