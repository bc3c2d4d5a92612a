// The tiles of the direct convolution kernel, and how its epilogue shares them. Needs no GPU.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "conv_steps.h"
#include "cuda/conv/direct.h"

static const GpuTraits T4 = {75, 40, 64 * 1024, 4 << 20, .always_specializes = false};

static DirectChoice choose(const Step *step, const GpuTraits *traits) {
  DirectChoice choice;
  choose_direct(step, traits, &choice);
  return choice;
}

static void small_calls_share_one_kernel_for_all_lengths(void **state) {
  (void)state;
  DirectChoice first = {0};
  ConvEpilogue first_epilogue, epilogue;
  for (int size = 5; size < 70; size++) {
    Step step = convolution((Layer){1 + size % 4, 1, 3, 16, size, 3, 1, size % 3, 1, 2, false});
    DirectChoice choice = choose(&step, &H100);
    conv_epilogue_init(&epilogue, &step, &choice.tile, choice.specialized);
    if (!first.tile.threads) first = choice, first_epilogue = epilogue;
    assert_memory_equal(&choice.plan, &first.plan, sizeof first.plan);
    assert_memory_equal(&epilogue, &first_epilogue, sizeof epilogue);
  }
}

static void large_layers_get_vectors_and_little_overlap(void **state) {
  (void)state;
  Step step = convolution((Layer){16, 64, 1, 1, 512, 3, 1, 1, 1, 2, false});
  DirectChoice choice = choose(&step, &H100);
  const DirectAxis *axes = choice.plan.axes;
  const int *size = choice.tile.size;
  assert_int_equal(choice.plan.copy_vector, 4);
  assert_true(axes[1].span * axes[2].span < 1.5 * size[CONV_HEIGHT] * size[CONV_WIDTH]);
  step.product.a.data += 4;
  assert_int_equal(choose(&step, &H100).plan.copy_vector, 1);
}

static void tiles_hold_whole_windows_and_channels(void **state) {
  (void)state;
  static const int64_t BOXES[][CONV_RANK] = {
      {1, 1, 2, 2, 2}, {1, 1, 3, 3, 3}, {1, 1, 1, 4, 4}, {1, 24, 1, 1, 1}};
  for (int i = 0; i < COUNT_OF(BOXES); i++) {
    Step step = reduced(convolution((Layer){32, 1, 3, 24, 62, 3, 1, 0, 1, 3, false}), BOXES[i]);
    DirectChoice choice = choose(&step, &H100);
    BoxParts parts;
    cut_boxes(&step, &choice.tile, &parts);
    assert_true(box_parts_are_whole(&step, &parts));
  }
}

static void a_window_too_large_for_shared_memory_is_refused(void **state) {
  (void)state;
  Step step = convolution((Layer){1, 4, 1, 1, 2000, 3, 1, 0, 400, 2, false});
  assert_true(choose(&step, &H100).microseconds == INFINITY);
}

// Every tap of every output must read the input that the window says, from inside the patch.
static void check_patch(const Step *step, const DirectPlan *plan, int axis) {
  const WindowAxis *window = &step->product.window.axes[axis];
  const DirectAxis *along = &plan->axes[axis];
  int64_t start = direct_patch_start(step, &plan->axes[axis], axis);
  for (int output = 0; output < along->lanes * along->pixels * along->phases; output++) {
    for (int tap = 0; tap < along->taps; tap++) {
      int64_t shift = tap * window->dilation - window->padding;
      if (along->transposed && (output - shift) % window->stride) continue;
      int64_t input =
          along->transposed ? (output - shift) / window->stride : output * window->stride + shift;
      assert_true(input >= start && input < start + along->span);
    }
  }
  if (axis == 2) assert_int_equal(start % plan->copy_vector, 0);
}

static void every_choice_is_sound(void **state) {
  (void)state;
  srandom(1);
  int taken = 0;
  for (int i = 0; i < 400; i++) {
    int axes = (int)draw(1, 3);
    Layer layer = {draw(1, 40),
                   i % 3 ? 1 : draw(1, 64),
                   draw(1, 12),
                   draw(1, 40),
                   draw(16, axes == 1 ? 9000 : 300 / axes / axes),
                   draw(1, 5),
                   draw(1, 3),
                   draw(0, 3),
                   draw(1, 3),
                   axes,
                   i % 2};
    const GpuTraits *traits = i % 5 ? &H100 : &T4;
    Step step = convolution(layer);
    DirectChoice choice = choose(&step, traits);
    if (choice.microseconds == INFINITY) continue;
    taken++;
    assert_in_range(choice.plan.shared_bytes, 1, traits->shared_per_block);
    assert_in_range(direct_workers(&choice.plan), 1, choice.tile.threads * choice.plan.rounds);
    for (int axis = 0; axis < WINDOW_AXES; axis++) check_patch(&step, &choice.plan, axis);
    ConvEpilogue epilogue;
    conv_epilogue_init(&epilogue, &step, &choice.tile, choice.specialized);
    const TileWalk *walk = &epilogue.walk;
    assert_int_equal(choice.tile.threads % (walk->teams * walk->lanes), 0);
    assert_int_equal(walk->tile.size[walk->loop] % walk->depth, 0);
    assert_int_equal(step.shape[CONV_WIDTH] % walk->vector, 0);
  }
  assert_true(taken > 390);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(small_calls_share_one_kernel_for_all_lengths),
      cmocka_unit_test(large_layers_get_vectors_and_little_overlap),
      cmocka_unit_test(tiles_hold_whole_windows_and_channels),
      cmocka_unit_test(a_window_too_large_for_shared_memory_is_refused),
      cmocka_unit_test(every_choice_is_sound),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
