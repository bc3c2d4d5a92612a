// The tilings of Hopper's convolution, and that every one is sound. Needs no GPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "conv_steps.h"
#include "cuda/conv/routes.h"
#include "cuda/conv/tile_plan.h"

static ConvTilePlan choose(const Step *step) {
  TiledConv conv;
  assert_true(tiled_conv_init(&conv, step));
  return plan_conv_tiles(&conv, &H100);
}

static void dense_layers_go_to_the_tensor_cores_of_hopper_alone(void **state) {
  (void)state;
  Step step = convolution((Layer){32, 1, 256, 256, 28, 3, 1, 1, 1, 2, false});
  double microseconds = CONV_TILES.estimate(&step, &H100);
  assert_true(microseconds < CONV_DIRECT.estimate(&step, &H100));
  assert_true(microseconds < CONV_CUBLAS.estimate(&step, &H100));
  GpuTraits older = H100;
  older.arch = 80;
  assert_true(CONV_TILES.estimate(&step, &older) == INFINITY);
  step.product.precision = PRECISION_IEEE;
  assert_true(CONV_TILES.estimate(&step, &H100) == INFINITY);
}

static void depthwise_layers_do_not(void **state) {
  (void)state;
  Step step = convolution((Layer){16, 64, 1, 1, 256, 3, 1, 1, 1, 2, false});
  assert_true(CONV_TILES.estimate(&step, &H100) > CONV_DIRECT.estimate(&step, &H100));
}

static void three_channels_take_their_taps_into_k(void **state) {
  (void)state;
  Step step = convolution((Layer){64, 1, 3, 64, 224, 7, 2, 3, 1, 2, false});
  ConvTilePlan plan = choose(&step);
  assert_int_equal(plan.tiling.folded_taps, 7);
  assert_int_equal(plan.chunks * plan.chunk_steps, 11);
}

static void a_transposed_layer_multiplies_no_zeros(void **state) {
  (void)state;
  Step step = convolution((Layer){16, 1, 64, 64, 64, 4, 2, 1, 1, 2, true});
  ConvTilePlan plan = choose(&step);
  assert_int_equal(plan.chunks * plan.phase_steps * 2 * CELL_CHANNELS, 64 * 4 * 4);
}

static void small_images_share_a_tile(void **state) {
  (void)state;
  Step step = convolution((Layer){256, 1, 512, 512, 7, 3, 1, 1, 1, 2, false});
  ConvTilePlan plan = choose(&step);
  assert_true(tiling_size(&plan.tiling, 0) > 1 || plan.range_images > 1);
  assert_true(plan.tiling.weight_stages > 0);
}

static void tiles_hold_whole_pooling_windows(void **state) {
  (void)state;
  Step step = reduced(convolution((Layer){64, 1, 8, 64, 130, 3, 1, 0, 1, 2, false}),
                      (int64_t[]){1, 1, 1, 4, 4});
  ConvTilePlan plan = choose(&step);
  StagedTile piece = tiling_piece(&plan.tiling);
  BoxParts parts;
  cut_boxes(&step, &piece, &parts);
  assert_true(box_parts_are_whole(&step, &parts));
}

static bool holds(PatchAxis patch, int reach) {
  for (int run = 0; run < patch.runs; run++) {
    int rest = reach - run * patch.run_step;
    if (rest >= 0 && rest % patch.step == 0 && rest / patch.step < patch.length) return true;
  }
  return false;
}

// The patch must hold the input of every tap of every output, as the window defines it.
static void check_patch(const TiledConv *conv, const ConvTiling *tiling, int axis) {
  const Window *window = &conv->step->product.window;
  const WindowAxis *along = &window->axes[axis - 1];
  bool is_folded = axis == PIXEL_AXES - 1 && tiling->folded_taps;
  // Even a place that no tap reads must be filled, as it counts towards the scale.
  PatchAxis patch = tiling->patch[axis];
  int last = (patch.runs - 1) * patch.run_step + (patch.length - 1) * patch.step;
  assert_true(!tiling->raw_stages || last < tiling->raw[axis]);
  for (int output = 0; output < tiling_size(tiling, axis) * tiling->phases[axis - 1]; output++) {
    for (int tap = 0; tap < along->taps; tap++) {
      int64_t shift = tap * along->dilation - along->padding;
      if (window->transposed && (output - shift) % along->stride) continue;
      int64_t input =
          window->transposed ? (output - shift) / along->stride : output * along->stride + shift;
      int reach = (int)input - conv->factors.start[axis];
      assert_true(is_folded || holds(patch, reach));
      assert_true(reach >= 0 && (!tiling->raw_stages || reach < tiling->raw[axis]));
    }
  }
}

static void check_boxes(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  int pixels = 1;
  for (int axis = 0; axis < PIXEL_AXES; axis++) {
    int64_t phases = axis ? tiling->phases[axis - 1] : 1;
    assert_true(phases * plan->tiles[axis] * tiling_size(tiling, axis) >=
                conv->step->shape[AXIS_DIMENSION(axis)]);
    pixels *= tiling->box[axis];
  }
  assert_true(pixels <= tiling->row_blocks * ROW_BLOCK);
}

// Wherever a range starts, its box must hold its rows, with the gaps between its images.
static void check_ranges(const TiledConv *conv, const ConvTilePlan *plan) {
  const ConvTiling *tiling = &plan->tiling;
  int range = tiling_rows(tiling), width = conv->pixels[3], image = conv->pixels[2] * width;
  assert_int_equal(conv->pixels[1], 1);
  assert_true(plan->tiles[0] * range >= conv->pixels[0] * image);
  for (int first = 0; first < plan->tiles[0] * range; first += range) {
    int last = first + range - 1, gaps = last / image - first / image;
    assert_true(gaps < plan->range_images);
    assert_true(last / width - first / width + gaps * tiling->range_gap < tiling->box[2]);
  }
}

static void ranges_leave_no_rows_idle(void **state) {
  (void)state;
  Step step = convolution((Layer){64, 1, 256, 256, 14, 3, 1, 1, 1, 2, false});
  ConvTilePlan plan = choose(&step);
  assert_int_equal(plan.tiling.range_height, 14);
  assert_int_equal(plan.tiles[0], divide_up(64L * 14 * 14, tiling_rows(&plan.tiling)));
}

static void every_plan_covers_its_layer_within_the_sm(void **state) {
  (void)state;
  srandom(1);
  int taken = 0, by_tma = 0, ranges = 0;
  for (int i = 0; i < 200; i++) {
    int axes = (int)draw(1, 3);
    Layer layer = {draw(1, 40),
                   i % 4 ? 1 : draw(2, 8),
                   draw(1, 200),
                   draw(1, 300),
                   draw(16, axes == 1 ? 9000 : 400 / axes / axes),
                   draw(1, 5),
                   draw(1, 3),
                   draw(0, 3),
                   draw(1, 2),
                   axes,
                   i % 2};
    Step step = convolution(layer);
    TiledConv conv;
    assert_true(tiled_conv_init(&conv, &step));
    ConvTilePlan plan = plan_conv_tiles(&conv, &H100);
    if (plan.microseconds == INFINITY) continue;
    const ConvTiling *tiling = &plan.tiling;
    taken++, by_tma += tiling->raw_stages > 0, ranges += tiling->range_height > 0;
    assert_in_range(plan.shared_bytes, 1, H100.shared_per_block);
    assert_in_range(plan.grid, 1, H100.sm_count);
    assert_true(tiling->consumers * tiling->consumer_registers +
                    tiling->producers * tiling->producer_registers <=
                512);
    assert_true(tiling->weight_stages || plan.grid % plan.tiles[PIXEL_AXES] == 0);
    assert_true((int64_t)plan.strips_per_group * tiling->columns >= layer.outputs);
    assert_true((int64_t)plan.chunks * tiling->planes * CELL_CHANNELS >= layer.inputs);
    for (int axis = 1; axis < PIXEL_AXES; axis++) check_patch(&conv, tiling, axis);
    (tiling->range_height ? check_ranges : check_boxes)(&conv, &plan);
  }
  assert_true(taken > 180 && by_tma > 10 && ranges > 3);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(dense_layers_go_to_the_tensor_cores_of_hopper_alone),
      cmocka_unit_test(depthwise_layers_do_not),
      cmocka_unit_test(three_channels_take_their_taps_into_k),
      cmocka_unit_test(a_transposed_layer_multiplies_no_zeros),
      cmocka_unit_test(small_images_share_a_tile),
      cmocka_unit_test(ranges_leave_no_rows_idle),
      cmocka_unit_test(tiles_hold_whole_pooling_windows),
      cmocka_unit_test(every_plan_covers_its_layer_within_the_sm),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
